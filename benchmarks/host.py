"""The host's share of a GPU caption: `python benchmarks/host.py PICTURES [--model M] [--device D]`.

From decoded 640x480 frames to results, against a backend that returns recorded outputs at once.
On a GPU the frames really go up and are resized. On the CPU a copy of each stands for that.
"""

import argparse
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from statistics import median

import numpy as np

from cwatr import Captioner
from cwatr.bench.timing import camera_frames
from cwatr.runtime.captioner import pipeline_of
from cwatr.runtime.pictures.blank import block_means
from cwatr.runtime.pictures.folders import expand


class Recording:
    """A backend and its run. It keeps what the real one first computes, and then repeats that."""

    def __init__(self, backend):
        self._backend, self._real, self._steps, self.resizer = backend, None, [], backend.resizer
        self._staged = {}

    @contextmanager
    def run(self, pixels, *options):
        self._taken = 0
        if self._steps:
            self._stage({"pixels": pixels})
            yield self
            return
        with self._backend.run(pixels, *options) as self._real:
            self.perception = dict(self._real.perception)
            yield self
        self._real = None

    def prefill(self):
        pass

    def step(self, inputs):
        if self._real:
            self._steps.append([each.copy() for each in self._real.step(inputs)])
        self._stage(inputs)
        self._taken += 1
        return [each.copy() for each in self._steps[self._taken - 1]]

    def _stage(self, inputs):
        """As a GPU backend copies them to pinned memory."""
        for name, values in inputs.items():
            if name not in self._staged:
                self._staged[name] = np.array(values)
            if name == "pixels":
                np.stack(values, out=self._staged[name])
            else:
                self._staged[name][...] = values


def milliseconds_a_picture(pipeline, arrays, repeats=9):
    real, request, times = pipeline.backend, pipeline.request(), []
    frames = [replace(x, block_means=block_means(x.pixels)) for x in map(pipeline.read, arrays)]
    pipeline.backend, uploaded = Recording(real), np.empty_like(arrays[0])
    for _ in range(1 + repeats):
        start = time.perf_counter() if real.resizer else time.thread_time()
        if real.resizer:
            frames = pipeline.resize(arrays)
        else:
            for array in arrays:
                uploaded[...] = array
        pipeline.run(frames, request)
        times.append((time.perf_counter() if real.resizer else time.thread_time()) - start)
    pipeline.backend = real
    return 1e3 * median(times[1:]) / len(arrays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures")
    parser.add_argument("--model")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    pipeline = pipeline_of(Captioner.load(options.model, device=options.device))
    arrays = camera_frames([*islice(expand([options.pictures]), 32)])
    alone = median(milliseconds_a_picture(pipeline, [array]) for array in arrays[:16])
    print(f"batch 1: {alone:.2f} ms")
    print(f"batch {len(arrays)}: {milliseconds_a_picture(pipeline, arrays):.3f} ms a picture")


if __name__ == "__main__":
    main()
