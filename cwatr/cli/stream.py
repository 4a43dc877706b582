"""Caption a video file, a camera or a network stream, as JSON Lines or WebVTT."""

import argparse
import json
import sys

from cwatr.cli.options import add_options, load_captioner
from cwatr.robotics.subtitles import WebVtt
from cwatr.robotics.watching import RECONNECT_SECONDS, watch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        help="a file, a camera such as /dev/video0, rtsp://..., http://..., or - for stdin",
    )
    parser.add_argument("--format", choices=("jsonl", "vtt"), default="jsonl")
    parser.add_argument(
        "--interval",
        type=float,
        metavar="SECONDS",
        help="between captions (default: 1 for a file, else as fast as the model is)",
    )
    parser.add_argument("--live", action="store_true", help="drop frames rather than fall behind")
    parser.add_argument("--input-format", metavar="NAME", help="FFmpeg's, such as avfoundation")
    parser.add_argument(
        "--reconnect",
        type=float,
        default=RECONNECT_SECONDS,
        metavar="SECONDS",
        help="how long to try when a camera is lost; inf is for ever (default: %(default)g)",
    )
    parser.add_argument(
        "--no-steady", dest="steady", action="store_false", help="caption each frame on its own"
    )
    parser.add_argument(
        "--skip-unchanged", action="store_true", help="even then, reuse a still scene's result"
    )
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    from cwatr.robotics.source import Source

    source = Source(
        options.source,
        options.interval,
        live=options.live,
        input_format=options.input_format,
        reconnect=options.reconnect,
        notify=_say,
    )
    captioner = load_captioner(options)
    captioner.warm_up()
    subtitles = WebVtt(sys.stdout) if options.format == "vtt" else None
    updates = watch(captioner, source, steady=options.steady, skip_unchanged=options.skip_unchanged)
    has_failed = False
    try:
        for update in updates:
            if update.error:
                has_failed = True
                _say(f"at {update.stamp:.3f} s: {update.error}")
            if subtitles:
                subtitles.show(update.stamp, update.result.text if update.result else "")
            else:
                print(json.dumps({"time": round(update.stamp, 3)} | update.to_dict()), flush=True)
    finally:
        updates.close()
        if subtitles:
            subtitles.show(source.end, "")
    return 1 if has_failed or source.has_gaps else 0


def _say(message: str) -> None:
    print(f"cwatr: {message}", file=sys.stderr)
