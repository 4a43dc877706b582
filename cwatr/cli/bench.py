"""Measure latency, memory and energy on this machine, or compare saved reports."""

import argparse
import json
import math
import os
from pathlib import Path

from cwatr.bench import PHOTOS
from cwatr.cli.options import add_options, add_references, options_of, references_of
from cwatr.runtime.errors import PictureError, UsageError
from cwatr.runtime.options import Options, check_count
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.store.files import write_atomically
from cwatr.runtime.store.registry import DEFAULT_MODEL, MODELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pictures", nargs="*", metavar="PICTURES", help="default: four photographs in the package")
    add("--count", type=int, default=100, metavar="N", help="captions to time (default: 100)")
    add("--tokens", type=int, metavar="N", help="decode exactly this many, the end included")
    add("--rate", type=float, metavar="HZ", help="also feed a stream at a camera's rate")
    add("--batch-sizes", type=int, nargs="+", default=[], metavar="N", help="also time batches")
    add("--backends", nargs="+", metavar="DEVICE:PRECISION", help="such as cpu:int8 tensorrt:fp16")
    add("--models", nargs="+", metavar="MODEL", help="a column for each (default for --html: all)")
    add("--json", action="store_true", help="print the whole report, with every sample")
    add("--html", type=Path, metavar="FILE", help="also write a page with plots")
    add("--compare", type=Path, nargs="+", metavar="FILE", help="show saved --json reports instead")
    add_references(parser)
    add_options(parser, "model device precision threads beams detail min_score".split())


def run(options: argparse.Namespace) -> int:
    from cwatr.bench import report

    if options.html:
        from cwatr.bench.page import page  # before the measuring, in case its extra is missing

        if options.html.suffix.lower() not in (".html", ".htm"):
            raise UsageError("the page's name must end in .html")
    if options.compare:
        runs = [
            {**r, "file": file.stem} for file in options.compare for r in report.read_runs(file)
        ]
        whole = report.as_report(runs)
    else:
        whole = report.as_report(_measure(options))
    print(json.dumps(whole) if options.json else report.table(report.runs_of(whole)))
    if options.html:
        write_atomically(options.html, page(report.runs_of(whole)).encode(errors="replace"))
    return 0


def _measure(options: argparse.Namespace) -> list[dict[str, object]]:
    from cwatr.bench.runs import Plan, measure
    from cwatr.runtime.engines.devices import check_device

    if options.rate is not None and not 0 < options.rate < math.inf:
        raise UsageError("--rate must be above 0")
    sizes = [check_count("a batch size", size, 10**4) for size in options.batch_sizes]
    plan = Plan(check_count("--count", options.count, 10**6), options.tokens, options.rate, sizes)
    references, paths = references_of(options), []
    for found in expand(options.pictures or [PHOTOS]):
        if isinstance(found, PictureError):
            raise found
        paths.append(str(found))
    loadings: list[Options] = []
    for backend in options.backends or [f"{options.device}:{options.precision or ''}"]:
        device, _, precision = backend.partition(":")
        check_device(device, precision or None)
        chosen: Options = {**options_of(options), "device": device, "precision": precision or None}
        loadings += [{**chosen, "model": model} for model in _models(options)]
    return [measure(loading, paths, plan, references) for loading in loadings]


def _models(options: argparse.Namespace) -> list[str | None]:
    if options.models and options.model:
        raise UsageError("give --model or --models, not both")
    if options.html and not (options.models or options.model or os.environ.get("CWATR_MODEL")):
        return [*dict.fromkeys([DEFAULT_MODEL, *MODELS])]
    return options.models or [options.model]
