"""How steady a stream is, how soon it follows a change, and what it costs.

    python -m benchmarks.steady scenes changes cost --pictures FOLDER [--model M] [--count 8]
    python -m benchmarks.steady videos --videos FILE... [--rate 4]

"Alone" is the model's own result for each frame. No frame is dropped, so only `cost` needs an
idle machine.
"""

import argparse
import time
from collections import Counter
from itertools import chain, islice, pairwise, takewhile
from pathlib import Path

import numpy as np
from PIL import Image
from tabulate import tabulate

from cwatr import Captioner
from cwatr.robotics import Stream
from cwatr.robotics.source import Source
from tests.scenes import hunting, noisy, shaking, with_newcomer

CAMERAS = {"Noise": noisy, "Shaking": shaking, "Auto-exposure": hunting}
FRAMES = 40
CAT = Path(__file__).parents[1] / "cwatr/bench/photos/cat.jpg"


def updates_for(captioner, frames, **options):
    with Stream(captioner, **options) as stream:
        return [stream.submit(frame) or stream.wait() for frame in frames]


def photos_of(options):
    paths = sorted(options.pictures.glob("*.jpg"))[options.skip :][: options.count]
    return [Image.open(path).convert("RGB").resize((640, 480)) for path in paths]


def caption_changes(results):
    return sum(a.text != b.text for a, b in pairwise(results))


def label_changes(results):
    """The events that comparing each result's labels with the last one's would give."""
    counts = [Counter(found.label for found in result.objects) for result in results]
    return sum(((a - b) + (b - a)).total() for a, b in pairwise(counts))


def compared(captioner, frames):
    """Caption changes alone and steady, then events alone and steady."""
    alone, steady = list(map(captioner.caption, frames)), updates_for(captioner, frames)
    events = sum(len(update.appeared + update.gone) for update in steady[1:])
    results = [update.result for update in steady]
    return caption_changes(alone), caption_changes(results), label_changes(alone), events


def scenes(captioner, options):
    """Each cell is the mean over the scenes, and the worst."""
    yield f"In {FRAMES} frames", "Caption changes alone", "Steady", "Events alone", "Steady"
    for name, camera in CAMERAS.items():
        photos = enumerate(photos_of(options))
        counts = np.array([compared(captioner, [*camera(x, FRAMES, seed)]) for seed, x in photos])
        yield name, *(f"{column.mean():.1f}, {column.max()}" for column in counts.T)


def after_cut(captioner, camera, before, after):
    """Results until the caption is one that the model alone gives the new scene."""
    frames = [*camera(after, 4)]
    updates = updates_for(captioner, chain(camera(before, 2), frames))[2:]
    texts = set()
    for count, (frame, update) in enumerate(zip(frames, updates, strict=True), 1):
        texts.add(captioner.caption(frame).text)
        if update.result.text in texts:
            return count
    return np.inf


def after_entry(captioner, camera, scene, _):
    """Results until a pasted-in cat has appeared. None if the model alone misses it."""
    both = with_newcomer(scene, Image.open(CAT))
    frames = [*camera(scene, 2), *islice(camera(both, 6), 2, None)]
    if not any(map(is_the_cat, captioner.detect(frames[2]).objects)):
        return None
    for count, update in enumerate(updates_for(captioner, frames)[2:], 1):
        if any(map(is_the_cat, update.appeared)):
            return count
    return np.inf


def is_the_cat(found):
    return found.label.endswith(("cat", "kitten", "tabby")) and min(found.box[:2]) > 150


def changes(captioner, options):
    """How many cases took how many results."""
    yield "Change", "Camera", "1 result", "2", "3", "More"
    photos = photos_of(options)
    pairs = [*pairwise([*photos, photos[0]])]
    for change, delay in (("A cut", after_cut), ("An object enters", after_entry)):
        for name, camera in CAMERAS.items():
            delays = Counter(min(x, 4) for pair in pairs if (x := delay(captioner, camera, *pair)))
            yield change, name, *(delays[count] for count in (1, 2, 3, 4))


def processor_ms(call, *arguments):
    start = time.process_time()
    call(*arguments)
    return (time.process_time() - start) * 1e3


def cost(captioner, options):
    """The stream's time includes its first frame."""
    yield "Processor ms a frame", "`caption`", "Steady stream", "Share"
    for name, camera in CAMERAS.items():
        alone, steady = [], []
        for frames in ([*camera(photo, FRAMES)] for photo in photos_of(options)):
            alone += [processor_ms(captioner.caption, frame) for frame in frames[::10]]
            steady += [processor_ms(updates_for, captioner, frames) / FRAMES]
        alone, steady = np.mean(alone), np.mean(steady)
        yield name, round(alone, 1), round(steady, 1), f"{steady / alone:.0%}"


def videos(captioner, options):
    yield "Video", "Frames", "Caption changes alone", "Steady", "Events alone", "Steady"
    for path in options.videos:
        source = Source(str(path), 1 / options.rate)
        frames = [x.picture for x in takewhile(lambda x: x.seconds < options.seconds, source)]
        yield path.stem, len(frames), *compared(captioner, frames)


def main():
    tables = {table.__name__: table for table in (scenes, changes, cost, videos)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--model")
    parser.add_argument("--pictures", type=Path, help="a folder of JPEG files")
    parser.add_argument("--count", type=int, default=8, help="of those pictures")
    parser.add_argument("--skip", type=int, default=0, help="pictures before them")
    parser.add_argument("--videos", type=Path, nargs="+", default=[])
    parser.add_argument("--rate", type=float, default=4, help="frames a second of a video")
    parser.add_argument("--seconds", type=float, default=25, help="from the start of each video")
    options = parser.parse_args()
    if not options.pictures and options.tables != ["videos"]:
        parser.error("these tables need --pictures")
    with Captioner.load(options.model, threads=1) as captioner:
        captioner.warm_up()
        for name in options.tables:
            table = tables[name](captioner, options)
            print(tabulate(list(table), "firstrow", "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
