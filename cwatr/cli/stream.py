"""Caption a video file, a camera or an RTSP stream, as JSON Lines or WebVTT."""

import argparse
import json
import math
import sys

from cwatr.cli.options import add_options, load_captioner
from cwatr.runtime.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", help="a file, a camera such as /dev/video0, or rtsp://...")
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
        "--skip-unchanged", action="store_true", help="reuse a still scene's result"
    )
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    from cwatr.robotics import Stream, Update
    from cwatr.robotics.subtitles import WebVtt
    from cwatr.robotics.video import is_live, upright_pixels, video_frames

    live = options.live or is_live(options.source) or bool(options.input_format)
    interval = float(not live) if options.interval is None else options.interval
    if not 0 <= interval < math.inf:
        raise UsageError("--interval is 0 or more seconds")
    captioner = load_captioner(options)
    captioner.warm_up()
    subtitles = WebVtt(sys.stdout) if options.format == "vtt" else None
    failures, broken = 0, []

    def write(update: Update) -> None:
        nonlocal failures
        if update.error:
            failures += 1
            print(f"cwatr: at {update.stamp:.3f} s: {update.error}", file=sys.stderr)
        record = update.result.to_dict() if update.result else {"error": str(update.error)}
        record.pop("source", None)
        timing = {"time": round(update.stamp, 3), "age": round(update.age, 4)}
        timing |= {"dropped": update.dropped, "unchanged": update.unchanged}
        try:
            if subtitles:
                subtitles.show(update.stamp, record.get("text", ""))
            else:
                print(json.dumps(timing | record), flush=True)
        except OSError as error:  # the stream would log it and go on for ever
            broken.append(error)

    due = end = 0.0
    try:
        with Stream(captioner, write, skip_unchanged=options.skip_unchanged) as stream:
            for seconds, frame in video_frames(options.source, options.input_format):
                end = seconds + float((frame.duration or 0) * (frame.time_base or 0))
                if broken:
                    break
                if seconds + 1e-6 >= due or seconds < due - 2 * interval:  # or its clock restarted
                    due = (math.floor(seconds / interval + 1e-6) + 1) * interval if interval else 0
                    if not live and stream.submitted:
                        stream.wait()  # for the frame before, so that none is dropped
                    stream.submit(upright_pixels(frame), seconds)
    finally:
        if subtitles:
            subtitles.show(end, "")
    if broken:
        raise broken[0]
    return 1 if failures else 0
