"""Fine-tune on half of a set of boxes, as the tutorial does, and score on the other half.

    python benchmarks/fine_tuning.py things_forklift.json --from small \
        --val captions_val.json instances_val.json --out NEW_FOLDER

The commands see a YOLO folder without captions, and start from an empty feature cache. The exported
model is scored, in INT8. `--val` has everyday pictures, to show what the model forgets.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from cwatr import Captioner
from cwatr.data.sources import read_annotations
from cwatr.evaluation.detection import average_precision
from cwatr.evaluation.report import predict, score
from cwatr.training.finetune.subjects import find_subjects

FEWEST_BOXES = 20  # in the whole set, for a class to be scored


def write_yolo(folder, halves, labels):
    for split, samples in halves.items():
        for part in ("images", "labels"):
            (folder / split / part).mkdir(parents=True)
        for sample in samples:
            shutil.copy(sample.path, folder / split / "images")
            lines = []
            for instance in sample.instances:
                low, high = np.reshape(instance.box, (2, 2)).clip(0, 1)
                values = [labels.index(instance.label), *(low + high) / 2, *high - low]
                lines.append(" ".join(map(str, values)) + "\n")
            (folder / split / "labels" / f"{sample.path.stem}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"train: train/images\nval: val/images\nnames: {labels}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("boxes", type=Path)
    parser.add_argument("--from", dest="start", default="small")
    parser.add_argument("--val", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    samples, val = read_annotations([options.boxes]), read_annotations(options.val)
    counts = Counter(instance.label for sample in samples for instance in sample.instances)
    unseen = samples[1::2]
    write_yolo(options.out / "things", {"train": samples[::2], "val": unseen}, sorted(counts))

    start, environment = time.monotonic(), os.environ | {"CWATR_CACHE": "cache"}
    for command in (f"train things --from {options.start} --out run", "export run --out bundle"):
        arguments = [sys.executable, "-m", "cwatr", *command.split()]
        subprocess.run(arguments, cwd=options.out, env=environment, check=True)
    report = {
        "minutes": round((time.monotonic() - start) / 60, 1),
        "cpu_minutes": round(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / 60, 1),
    }

    old, new = (
        Captioner.load(model, device="cpu", min_object_score=0)
        for model in (options.start, options.out / "bundle")
    )
    subjects = find_subjects(samples, old.bundle.vocabulary)

    def says(prediction, subjects):
        return any(subject.is_said(prediction.captions[0]) for subject in subjects)

    truth = [[x for x in each.instances if counts[x.label] >= FEWEST_BOXES] for each in unseen]
    shown = [[x for x in subjects if x.is_shown(sample)] for sample in unseen]
    for name, captioner in (("before", old), ("after", new)):
        said, everyday = predict(captioner, unseen), predict(captioner, val)
        scores = score(everyday, val)
        report[name] = {
            "ap50": round(100 * average_precision([x.instances for x in said], truth)[1], 1),
            "named": f"{sum(map(says, said, shown))} of {sum(map(bool, shown))}",
            "val_false_alarms": f"{sum(says(x, subjects) for x in everyday)} of {len(val)}",
            "val_cider": scores["cider"],
            "val_ap50": scores["ap50"],
        }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
