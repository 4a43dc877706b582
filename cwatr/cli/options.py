"""Options and output that several commands share."""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cwatr.runtime.captioner import Captioner
from cwatr.runtime.options import OPTIONS, Options, resolve


def add_options(parser: argparse.ArgumentParser, names: Iterable[str] = OPTIONS) -> None:
    """Flags for the arguments of `Captioner.load`."""
    group = parser.add_argument_group("model and captions")
    for name in names:
        option = OPTIONS[name]
        group.add_argument(
            option.flag or f"--{name.replace('_', '-')}",
            dest=name,
            action="append" if option.is_list else "store",
            type=option.type,
            default=option.default,
            metavar=option.metavar,
            help=option.help + (" (default: %(default)s)" if option.default else ""),
        )


def add_model(parser: argparse.ArgumentParser) -> None:
    add_options(parser, ["model"])


def options_of(options: argparse.Namespace) -> Options:
    """The arguments of `Captioner.load`, checked."""
    return resolve(Options, {name: getattr(options, name, None) for name in OPTIONS})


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


def load_captioner(options: argparse.Namespace) -> Captioner:
    captioner = Captioner.load(**options_of(options))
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
