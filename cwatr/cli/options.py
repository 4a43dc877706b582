"""Options and output that several commands share."""

import argparse
import csv
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cwatr.data.text import read_text
from cwatr.runtime.captioner import Captioner
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS, Options, resolve


def add_options(parser: argparse.ArgumentParser, names: Iterable[str] = OPTIONS) -> None:
    """Flags for the arguments of `Captioner.load`."""
    group = parser.add_argument_group("model and captions")
    for name in names:
        option = OPTIONS[name]
        flag = option.flag or f"--{name.replace('_', '-')}"
        if option.type is bool:
            group.add_argument(flag, dest=name, action="store_true", help=option.help)
            continue
        group.add_argument(
            flag,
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
    given = {name: getattr(options, name, None) for name in OPTIONS}
    given["names"] = [name for text in given["names"] or () for name in _names_in(text)]
    return resolve(Options, given)


def _names_in(text: str) -> list[str]:
    """@FILE stands for that file's lines, apart from those that begin with #."""
    if not text.startswith("@"):
        return [text]
    lines = read_text(Path(text[1:]).expanduser()).splitlines()
    cells = csv.reader(line for line in lines if not line.lstrip().startswith("#"))
    if not (names := [cell for row in cells for cell in row if cell.strip()]):
        raise UsageError(f"{text[1:]} holds no names")
    return names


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
    parser.add_argument("--split", default="test", help="of data that has splits (default: test)")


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
