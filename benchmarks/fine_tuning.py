"""Run the fine-tuning tutorial on a COCO class under a new name, and measure the outcome.

    python benchmarks/fine_tuning.py cat moggy --train FILE... --val FILE... --out NEW_FOLDER

The commands see only the 200 pictures, and start from an empty feature cache.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from cwatr import Captioner
from cwatr.data.sources import read_annotations
from cwatr.evaluation.report import predict, score
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.nouns import Nouns


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("label")
    parser.add_argument("word")
    for name in ("--train", "--val"):
        parser.add_argument(name, type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--from", dest="start", default="default")
    parser.add_argument("--no-boxes", action="store_true")
    options = parser.parse_args()
    label, word = options.label, options.word
    train, val = read_annotations(options.train), read_annotations(options.val)
    known = {w for sample in train for text in sample.captions for w in split_words(text)}
    nouns = Nouns([label], known)

    def renamed(text):
        words = split_words(text)
        for _, start, end in reversed(list(nouns.objects(words))):
            words[start:end] = [word + "s" * (nouns.singular(words[end - 1]) != words[end - 1])]
        return " ".join(words)

    def is_boxed(sample):
        return any(instance.label == label for instance in sample.instances)

    def shows(sample):
        naming = sum(word in renamed(text) for text in sample.captions)
        return is_boxed(sample) and 2 * naming > len(sample.captions)

    def says(sample):
        return not {word, f"{word}s"}.isdisjoint(sample.captions[0].split())

    pictures = list(filter(shows, train))
    pictures = [pictures[i] for i in np.random.default_rng(0).permutation(len(pictures))[:300]]
    (photos := options.out / "photos").mkdir(parents=True)
    captions, boxes = [("file_name", "caption")], [("file_name", "label", "x0", "y0", "x1", "y1")]
    for sample in pictures[:200]:
        shutil.copy(sample.path, photos)
        captions += [(sample.file_name, renamed(text)) for text in sample.captions]
        own = (i.box for i in sample.instances if i.label == label)
        boxes += [(sample.file_name, word, *np.multiply(box, sample.size * 2)) for box in own]
    for name, rows in (("captions", captions), ("boxes", boxes))[: 2 - options.no_boxes]:
        with (photos / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    start, environment = time.monotonic(), os.environ | {"CWATR_CACHE": "cache"}
    for command in (f"train photos --from {options.start} --out run", "export run --out bundle"):
        arguments = [sys.executable, "-m", "cwatr", *command.split()]
        subprocess.run(arguments, cwd=options.out, env=environment, check=True)
    report = {"minutes": round((time.monotonic() - start) / 60, 1), "captions": len(captions) - 1}

    tuned = Captioner.load(options.out / "bundle", min_object_score=0)
    said, held_out = predict(tuned, val), predict(tuned, pictures[200:])
    groups = {
        "val_pictures_of_it": [s for s, truth in zip(said, val, strict=True) if shows(truth)],
        "held_out_pictures_of_it": held_out,
        "val_pictures_without_it": [s for s, t in zip(said, val, strict=True) if not is_boxed(t)],
    }
    report |= {name: f"{sum(map(says, each))} of {len(each)}" for name, each in groups.items()}
    found = [any(i.label == word and i.score > 0.3 for i in s.instances) for s in held_out]
    report["held_out_with_its_box"] = f"{sum(found)} of {len(found)}"
    scores = score(said, val)
    # The references keep the old name, so every right use of the new one costs CIDEr.
    undone = [replace(s, captions=[s.captions[0].replace(word, label)]) for s in said]
    report["cider_with_the_old_name"] = score(undone, val)["cider"]
    print(json.dumps(report | {name: scores[name] for name in ("cider", "ap50")}, indent=1))


if __name__ == "__main__":
    main()
