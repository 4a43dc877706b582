"""Calibrate INT8 graphs for TensorRT on your own pictures."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from cwatr.calibration.settings import FEWEST_PICTURES, METHODS, Settings
from cwatr.cli.options import add_model, add_references, print_record, references_of
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.bundle import BUNDLE
from cwatr.runtime.store.registry import with_bundle

_NUMBERS = {
    "pictures": "the most to use, a quarter of them held out for the report",
    "float_share": "the most of each graph's layers to leave in float",
    "layer_error": "spare layers until a graph's relative error is this low",
    "min_agreement": "budget: percentage of words shared with the FP32 captions",
    "max_cider_loss": "budget, with references",
    "max_ap50_loss": "budget, with references",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="PICTURES", help="folders or files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new bundle")
    add_model(parser)
    parser.add_argument("--method", choices=METHODS, default=Settings.method)
    for name, meaning in _NUMBERS.items():
        default = getattr(Settings, name)
        flag, help_ = f"--{name.replace('_', '-')}", f"{meaning} (default: {default})"
        parser.add_argument(flag, type=type(default), default=default, metavar="N", help=help_)
    parser.add_argument(
        "--max-feature-error",
        type=float,
        metavar="N",
        help="budget: relative error of the backbone's features (default: 0.25 for base, else 0.1)",
    )
    add_references(parser)
    parser.add_argument("--json", action="store_true")


def run(options: argparse.Namespace) -> int:
    from cwatr.calibration.pipeline import BudgetError, calibrate
    from cwatr.runtime.store.staging import check_destination

    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    if settings.pictures < FEWEST_PICTURES or not 0 <= settings.float_share <= 1:
        raise UsageError(f"--pictures is {FEWEST_PICTURES} or more, and --float-share from 0 to 1")
    check_destination(options.out, BUNDLE)
    references = references_of(options)
    try:
        report = with_bundle(
            options.model,
            lambda bundle: calibrate(bundle, options.inputs, options.out, settings, references),
        )
    except BudgetError as error:
        print_record(error.report, options.json)
        raise
    print_record(report, options.json)
    print(f"cwatr: next: cwatr build --model {options.out} --precision int8", file=sys.stderr)
    return 0
