"""Time export, calibration, evaluation and training, each on a small and a large input.

    python benchmarks/tools.py {commands,training}... --train FILE... --val FILE...

Run it on an otherwise idle Linux machine.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from interfaces import cwatr
from tabulate import tabulate

from cwatr.data.sources import read_annotations
from cwatr.models.config import ModelConfig
from cwatr.runtime.store.registry import MODELS
from cwatr.training import pipeline
from cwatr.training.data.features import FeatureCache
from cwatr.training.engine import loop
from cwatr.training.recipe import SCHEDULES

STEPS = 10


def commands(samples, val, scratch):
    def row(name, *arguments):
        output, seconds, peak = cwatr(*arguments)
        print(output.decode(), file=sys.stderr)
        return name, round(seconds, 1), peak

    yield "Command", "Seconds", "Peak MB"
    with patch.dict(os.environ, CWATR_CACHE=str(scratch / "cache")):
        yield row("`caption`, the first run after the download", "caption", samples[0].path)
    yield row("`export` of the default model", "export", "--out", scratch / "default")
    yield row(
        "`export` of a checkpoint",
        "export",
        MODELS["small"].checkpoint,
        "--out",
        scratch / "traced",
    )
    (pictures := scratch / "pictures").mkdir()
    for sample in samples[:: 1 + len(samples) // 200]:
        shutil.copy(sample.path, pictures)
    calibrate = ["calibrate", pictures, "--out", scratch / "int8"]
    yield row("`calibrate` on 16 pictures", *calibrate, "--pictures", 16)
    yield row("`calibrate` on 192, with references", *calibrate, "--references", *val)
    yield row("`evaluate` of the model", "evaluate", "--no-java", "--references", *val)
    for count in (500, 5000):  # a picture's first caption stands in for a model's
        chosen = list(enumerate([s for s in samples if len(s.captions) >= 5][:count]))
        rows = [[{"image_id": n, "caption": text} for text in s.captions] for n, s in chosen]
        images = [{"id": n, "file_name": sample.file_name} for n, sample in chosen]
        content = {"images": images, "annotations": [row for each in rows for row in each]}
        (references := scratch / "references.json").write_text(json.dumps(content))
        (results := scratch / "results.json").write_text(json.dumps([each[0] for each in rows]))
        options = ["--no-java", "--references", references, "--results", results]
        yield row(f"`evaluate` of {len(chosen)} results", "evaluate", *options)


def training(samples, _, scratch):
    """Milliseconds for a picture's features and for a step of each stage, from an empty cache."""
    schedules = {
        name: replace(each, epochs=min(each.epochs, 1e-6), min_steps=STEPS)
        for name, each in SCHEDULES.items()
    }
    times, add = {}, FeatureCache.add

    def timed_add(cache, pictures, paths):
        start, rows = time.perf_counter(), add(cache, pictures, paths)
        times["features"] = (time.perf_counter() - start) / len(rows)
        return rows

    def timed_fit(module, prepare, schedule, **options):
        task, start = prepare(), time.perf_counter()
        loop.fit(module, lambda: task, schedule, **options)
        times[options["file"].stem] = (time.perf_counter() - start) / STEPS

    yield "Pictures", "features", *(name for name, each in schedules.items() if each.epochs)
    for count in (200, 2000):
        chosen, out = samples[:: max(1, len(samples) // count)][:count], scratch / str(count)
        options = {"config": ModelConfig(), "schedules": schedules, "seed": 0}
        with patch.object(FeatureCache, "add", timed_add), patch.object(pipeline, "fit", timed_fit):
            pipeline.train(chosen, out, features=out / "features", **options)
        yield len(chosen), *(round(seconds * 1e3) for seconds in times.values())


def main():
    tables = {table.__name__: table for table in (commands, training)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    for name in ("--train", "--val"):
        parser.add_argument(name, type=Path, nargs="+", required=True, metavar="FILE")
    options = parser.parse_args()
    samples = [sample for sample in read_annotations(options.train) if sample.path]
    for name in options.tables:
        with tempfile.TemporaryDirectory() as scratch:
            rows = tables[name](samples, options.val, Path(scratch))
            print(tabulate(rows, "firstrow", "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
