"""Caption pictures."""

import argparse
import itertools
import json
import os
import sys
from dataclasses import replace
from pathlib import Path

from cwatr.cli.options import add_options, load_captioner
from cwatr.runtime.errors import PictureError, UsageError
from cwatr.runtime.output.drawing import draw
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.folders import expand

_STDIN, _MAX_PIPED = "-", 1 << 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a picture, a folder, or - for stdin"
    )
    parser.add_argument("--json", action="store_true", help="one JSON record per picture")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="write annotated copies here")
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.inputs.count(_STDIN) > 1:
        raise UsageError("standard input holds one picture: give - once")
    captioner = load_captioner(options)
    piped = sys.stdin.buffer.read(_MAX_PIPED + 1) if _STDIN in options.inputs else b""
    if len(piped) > _MAX_PIPED:
        raise PictureError(_STDIN, f"more than {_MAX_PIPED >> 20} MB on standard input")
    inputs = expand(piped if name == _STDIN else name for name in options.inputs)
    if options.draw:
        inputs = iter(list(inputs))  # listed first, or drawings in an input folder would be inputs
        options.draw.mkdir(parents=True, exist_ok=True)
    named = len(options.inputs) > 1 or os.path.isdir(options.inputs[0])
    failures = 0
    inputs, given = itertools.tee(inputs)
    for outcome, picture in zip(captioner.caption_each(inputs), given, strict=True):
        if picture is piped:
            outcome = _from_stdin(outcome)
        if isinstance(outcome, PictureError):
            failures += 1
            print(f"cwatr: {outcome}", file=sys.stderr)
            if options.json:
                print(json.dumps({"source": outcome.source, "error": str(outcome)}), flush=True)
            continue
        if outcome.reason:
            print(f"cwatr: {outcome.source}: no caption ({outcome.reason})", file=sys.stderr)
        texts = [caption.text for caption in outcome.captions] or [""]
        lines = "\n".join(f"{outcome.source}: {text}" if named else text for text in texts)
        print(json.dumps(outcome.to_dict()) if options.json else lines, flush=True)
        if options.draw:
            try:
                file = picture if isinstance(picture, bytes) else str(outcome.source)
                _write_drawing(file, outcome, options.draw)
            except (OSError, PictureError) as error:
                failures += 1
                print(f"cwatr: cannot draw {outcome.source}: {error}", file=sys.stderr)
    return 1 if failures else 0


def _from_stdin(outcome: Result | PictureError) -> Result | PictureError:
    if isinstance(outcome, PictureError):
        return PictureError(_STDIN, outcome.cause)
    return replace(outcome, source=_STDIN)


def _write_drawing(picture: str | bytes, result: Result, folder: Path) -> None:
    """As NAME.captioned.jpg, or NAME-2.captioned.jpg and so on: no file is ever replaced."""
    stem = Path(picture).stem if isinstance(picture, str) else "stdin"
    image = draw(picture, result)
    for number in itertools.count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        try:
            with (folder / f"{name}.captioned.jpg").open("xb") as file:
                image.save(file, "JPEG", quality=90)
        except FileExistsError:
            continue
        return
