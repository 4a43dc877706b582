"""Options and output that several commands share."""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cwatr.runtime.captioner import Captioner
from cwatr.runtime.decoding.detail import DEFAULT_DETAIL, DETAILS
from cwatr.runtime.engines.devices import DEVICES, PRECISIONS
from cwatr.runtime.output.results import MIN_OBJECT_SCORE


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="DIR", help="a bundle (default: built in)")


def add_runtime(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--device", choices=DEVICES, default="auto")
    parser.add_argument("--precision", choices=PRECISIONS, help="default: int8 on a CPU, else fp16")
    parser.add_argument("--beams", type=int, help="1 is greedy (default: 2, or 5 for SCN-LSTM)")
    parser.add_argument(
        "--detail", choices=DETAILS, default=DEFAULT_DETAIL, help="how many attributes to name"
    )
    parser.add_argument("--threads", type=int, help="CPU threads (default: the cores, up to 8)")


def add_controls(parser: argparse.ArgumentParser) -> None:
    for flag, name, meaning in (("--require", "required", "must"), ("--ban", "banned", "must not")):
        parser.add_argument(
            flag,
            dest=name,
            action="append",
            default=[],
            metavar="WORD",
            help=f"a word or phrase that the caption {meaning} have; may be repeated",
        )
    parser.add_argument("--max-words", type=int, metavar="N")
    parser.add_argument("--n-best", type=int, default=1, metavar="N", help="captions to give")
    parser.add_argument(
        "--min-object-score",
        type=float,
        default=MIN_OBJECT_SCORE,
        metavar="SCORE",
        help="leave out less confident objects (default: %(default)s)",
    )


def controls_of(options: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(options, name) for name in ("required", "banned", "max_words", "n_best")}


def loading_of(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `Captioner.load` that the command has."""
    names = ("model", "device", "precision", "beams", "detail", "min_object_score", "threads")
    return {name: getattr(options, name) for name in names if name in options}


def add_references(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--references",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        required=required,
        metavar="FILE",
        help="captions, boxes or both, in a format that `cwatr train` reads",
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="their pictures' folder")
    parser.add_argument("--split", default="test", help="of a Karpathy file (default: test)")


def references_of(options: argparse.Namespace) -> list[Any]:
    from cwatr.data.sources import read_annotations

    return read_annotations(options.references, options.images, [options.split])


def load_captioner(options: argparse.Namespace, **changes: Any) -> Captioner:
    captioner = Captioner.load(**loading_of(options) | changes)
    if options.device == "auto":
        print(
            f"cwatr: {captioner.device}, {captioner.precision} ({captioner.reason})",
            file=sys.stderr,
        )
    return captioner


def print_record(record: Mapping[str, object], as_json: bool) -> None:
    """In a table, NAME_low and NAME_high stand beside NAME."""
    if as_json:
        print(json.dumps(record))
        return
    names = [name for name in record if not name.endswith(("_low", "_high"))]
    width = max(map(len, names))
    for name in names:
        bounds = [record.get(f"{name}_{side}") for side in ("low", "high")]
        interval = "" if None in bounds else "  ({} to {})".format(*bounds)
        print(f"{name:<{width}}  {record[name]}{interval}")
