"""Caption a video file, a camera or an RTSP stream, as JSON Lines or WebVTT."""

import argparse
import json
import math
import sys
from collections.abc import Iterator

from cwatr.cli.options import add_options, load_captioner
from cwatr.runtime.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", help="a file, a camera such as /dev/video0, rtsp://..., or - for stdin"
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
        "--no-steady", dest="steady", action="store_false", help="caption each frame on its own"
    )
    parser.add_argument(
        "--skip-unchanged", action="store_true", help="even then, reuse a still scene's result"
    )
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    from cwatr.robotics import Stream, Update
    from cwatr.robotics.sampling import LONGEST_DAMAGE, arriving, showing
    from cwatr.robotics.subtitles import WebVtt
    from cwatr.robotics.video import Timed, is_live, upright_picture, video_frames

    live = options.live or is_live(options.source, options.input_format)
    interval = float(not live) if options.interval is None else options.interval
    if not 0 <= interval < math.inf:
        raise UsageError("--interval is 0 or more seconds")
    captioner = load_captioner(options)
    captioner.warm_up()
    subtitles = WebVtt(sys.stdout) if options.format == "vtt" else None
    failures, broken, end = 0, [], 0.0

    def write(update: Update) -> None:
        nonlocal failures
        if update.error:
            failures += 1
            print(f"cwatr: at {update.stamp:.3f} s: {update.error}", file=sys.stderr)
        record = {"time": round(update.stamp, 3)} | update.to_dict()
        try:
            if subtitles:
                subtitles.show(update.stamp, record.get("text", ""))
            else:
                print(json.dumps(record), flush=True)
        except OSError as error:  # the stream would log it and go on for ever
            broken.append(error)

    def report_damage(start: float, stop: float) -> None:
        nonlocal failures
        failures += stop - start > LONGEST_DAMAGE
        print(f"cwatr: damaged frames from {start:.3f} to {stop:.3f} s; going on", file=sys.stderr)

    def frames() -> Iterator[Timed]:
        nonlocal end
        for timed in video_frames(options.source, options.input_format, report_damage):
            if broken:
                return
            end = timed.end
            yield timed

    choose = arriving if live or not interval else showing
    try:
        with Stream(
            captioner, write, steady=options.steady, skip_unchanged=options.skip_unchanged
        ) as stream:
            for seconds, frame in choose(frames(), interval):
                if broken:
                    break
                if not live and stream.submitted:
                    stream.wait()  # for the frame before, so that none is dropped
                stream.submit(upright_picture(frame), seconds)
    finally:
        if subtitles:
            subtitles.show(end, "")
    if broken:
        raise broken[0]
    return 1 if failures else 0
