"""Time what users call, on small and large inputs. Run it on an otherwise idle Linux machine.

python benchmarks/interfaces.py {photos,inputs,loop,batch,million,stream}... --pictures FOLDER

$CWATR_MODEL chooses the model. `photos` and `loop` take about a minute each.
"""

import argparse
import itertools
import json
import select
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PIL import Image
from tabulate import tabulate

from cwatr import Captioner
from cwatr.batch.parts import Entry, write_entries
from cwatr.batch.storage import local_stamp
from cwatr.robotics import Stream
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.pictures.reading import read_frame

HEIC = {"quality": 50, "enc_params": {"preset": "ultrafast"}, "tile_size": 512}


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def cwatr(*arguments):
    """Runs the command: its output, its seconds, and the peak megabytes of it and its workers."""
    command = [sys.executable, "-m", "cwatr", *map(str, arguments)]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while not select.select([process.stdout], [], [], 0.25)[0]:  # it prints when it is done
            with suppress(psutil.Error):  # a worker has just ended
                peak = max(peak, sum(x.memory_info().rss for x in [process, *process.children()]))
        output = process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return output, time.perf_counter() - start, round(peak / 1e6)


def sized(photo, width, height):
    """With a sensor's grain, so that it compresses as a real photograph of that size."""
    grain = np.random.default_rng(0).integers(-4, 5, (height, width, 1), np.int16)
    return (np.asarray(photo.resize((width, height))) + grain).clip(0, 255).astype(np.uint8)


def photos(paths, scratch):
    """12 megapixels against VGA. Many cameras write restart markers, and phones write tiles."""
    captioner, photo = Captioner.load(device="cpu"), Image.open(paths[0]).convert("RGB")
    Image.fromarray(sized(photo, 640, 480)).save(scratch / "VGA.jpg", quality=90)
    large = Image.fromarray(sized(photo, 4000, 3000))
    layouts = {
        "12 MP.jpg": {"quality": 90},
        "12 MP with restart markers.jpg": {"quality": 90, "restart_marker_rows": 1},
        "12 MP progressive.jpg": {"quality": 90, "progressive": True},
        "12 MP.heic": HEIC,
    }
    for name, options in layouts.items():
        large.save(scratch / name, **options)
    files = [scratch / name for name in ("VGA.jpg", *layouts)]
    rounds = [[milliseconds(partial(captioner.caption, x)) for x in files] for _ in range(15)]
    yield "File", "MB", "Median (ms)", "Against VGA"
    for file, median in zip(files, medians := np.median(rounds, axis=0), strict=True):
        yield (
            file.name,
            round(file.stat().st_size / 1e6, 2),
            round(median),
            round(median / medians[0], 2),
        )


def inputs(paths, scratch):
    """One photograph at each size."""
    captioner, photo = Captioner.load(device="cpu"), Image.open(paths[0]).convert("RGB")

    def streamed(frame, **layout):
        live.submit(frame, **layout)
        live.wait()

    calls, live = {}, Stream(captioner, steady=False)
    sizes = {"96x72": (96, 72), "640x480": (640, 480), "12 MP": (4000, 3000), "48 MP": (8000, 6000)}
    for name, size in sizes.items():
        image = Image.fromarray(sized(photo, *size))
        quick = {"jpg": {"quality": 90}, "png": {"compress_level": 1}, "heic": HEIC}
        for suffix in quick if "MP" in name else ["jpg"]:
            image.save(file := scratch / f"{name}.{suffix}", **quick[suffix])
            calls[f"{name} {suffix}, {file.stat().st_size / 1e6:.2f} MB"] = partial(
                captioner.caption, file
            )
    frame, usual = sized(photo, 1920, 1080), scratch / "640x480.jpg"
    calls["1080p RGB array"] = partial(captioner.caption, frame)
    calls["1080p BGR array, turned round"] = partial(captioner.caption, frame[..., ::-1])
    for encoding, raw in (("yuyv", frame[..., :2].copy()), ("bayer_rggb8", frame[..., 0].copy())):
        calls[f"1080p {encoding}, streamed"] = partial(streamed, raw, encoding=encoding)
    for controls in (
        {"beams": 1},
        {"beams": 3},
        {"beams": 5},
        {"detail": "rich"},
        {"required": "blue"},
    ):
        calls[f"640x480 jpg, {controls}"] = partial(captioner.caption, usual, **controls)
    calls["640x480 jpg, detect"] = partial(captioner.detect, usual)
    command = [sys.executable, "-m", "cwatr", "caption", "--device", "cpu", usual]
    calls["640x480 jpg, a new `cwatr caption` process"] = partial(subprocess.check_output, command)
    rounds = np.median([[*map(milliseconds, calls.values())] for _ in range(7)], axis=0)
    live.close()
    yield "Input", "Median (ms)"
    yield from zip(calls, rounds.round(), strict=True)


def loop(paths, scratch, seconds=20):
    """`cwatr batch` on the pictures that a loop gets through in that time."""
    captioner, count = Captioner.load(device="cpu"), 0
    captioner.warm_up()
    start = time.perf_counter()
    while count < len(paths) and time.perf_counter() < start + seconds:
        captioner.caption(paths[count])
        count += 1
    looped = time.perf_counter() - start

    def job(count):
        (listed := scratch / f"{count}.txt").write_text("\n".join(paths[:count]))
        return cwatr("batch", listed, "--out", scratch / str(count), "--device", "cpu")[1]

    one, whole = job(1), job(count)
    rates = {
        "A `caption` loop": count / looped,
        "`cwatr batch`": count / whole,
        "`cwatr batch`, less a job of one picture": (count - 1) / (whole - one),
    }
    yield "Interface", "Pictures", "Pictures a second", "Against the loop"
    for name, rate in rates.items():
        yield name, count, round(rate, 1), round(rate * looped / count, 2)


def batch(paths, scratch):
    captioner, some = Captioner.load(device="cpu"), paths[:: len(paths) // 200][:200]
    yield "Interface", "Pictures", "Seconds", "Pictures a second", "Peak MB"

    def row(name, call, pictures):
        seconds = milliseconds(lambda: call(pictures)) / 1e3
        return name, len(pictures), round(seconds, 1), round(len(pictures) / seconds, 1), ""

    captioner.caption_batch(paths[:12])
    yield row("A `caption` loop", lambda each: [*map(captioner.caption, each)], some)
    yield row("`caption_batch`", captioner.caption_batch, some)
    decoded = [read_frame(path, captioner.bundle.side).pixels for path in some]
    yield row("`caption_batch`, already decoded and resized", captioner.caption_batch, decoded)
    for job, chosen in enumerate((paths[:1], some, paths)):
        (scratch / "list.txt").write_text("\n".join(chosen))
        out, seconds, peak = cwatr(
            "batch", scratch / "list.txt", "--out", scratch / str(job), "--json"
        )
        count = json.loads(out)["captioned"]
        yield (
            "`cwatr batch`, whole process",
            count,
            round(seconds, 1),
            round(count / seconds, 1),
            peak,
        )


def million(paths, scratch):
    """Resume a finished job. Its parts are stand-ins: resuming reads only their indexes."""
    yield "Finished inputs", "Seconds to resume", "Peak MB"
    for count in (100_000, 1_000_000):
        out, names = scratch / str(count), [f"{scratch}/{n // 1000}/{n}.jpg" for n in range(count)]
        cwatr("batch", paths[0], "--out", out)
        for start in range(0, count, 10_000):
            files = [*map(Path, names[start : start + 10_000])]
            for file in files:
                file.parent.mkdir(exist_ok=True)
                file.touch()
            (part := out / f"part-{start}.jsonl").touch()
            stamps = {str(file): local_stamp(str(file)) for file in files}
            write_entries(part, [Entry(x, "", stamps[x], 24 * "0", 8 * "0") for x in stamps])
        (scratch / "list.txt").write_text("\n".join(names))
        summary, seconds, peak = cwatr("batch", scratch / "list.txt", "--out", out, "--json")
        yield json.loads(summary)["already_done"], round(seconds, 1), peak


def stream(paths, _, frames=10_000):
    """A source four times as fast as the model."""
    captioner = Captioner.load(device="cpu")
    arrays = [np.asarray(Image.open(path).convert("RGB").resize((640, 480))) for path in paths[:30]]
    latency = statistics.median(milliseconds(partial(captioner.caption, x)) for x in arrays)
    ages, memory, start = [], [], time.perf_counter()
    with Stream(captioner, lambda update: ages.append(update.age * 1e3), steady=False) as live:
        for number, frame in zip(range(frames), itertools.cycle(arrays)):
            time.sleep(max(0, start + number * latency / 4e3 - time.perf_counter()))
            live.submit(frame)
            if number in (frames // 10, frames // 2, frames - 1):
                memory.append(round(psutil.Process().memory_info().rss / 1e6))
    yield "Model (ms)", "Frames", "Dropped", "Age p50, p99, max (ms)", "MB after 10%, 50%, all"
    yield round(latency), frames, live.dropped, np.percentile(ages, [50, 99, 100]).round(), memory


def main():
    tables = {table.__name__: table for table in (photos, inputs, loop, batch, million, stream)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--pictures", type=Path, required=True, help="200 or more")
    parser.add_argument("--count", type=int, default=2000, help="the most that a batch takes")
    options = parser.parse_args()
    paths = list(expand([options.pictures.absolute()]))
    paths = paths[:: max(1, len(paths) // options.count)][: options.count]
    for name in options.tables:
        with tempfile.TemporaryDirectory() as scratch:
            rows = tables[name](paths, Path(scratch))
            print(tabulate(rows, "firstrow", "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
