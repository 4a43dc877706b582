"""Time a captioner: stage by stage, paced like a camera, in batches, and from a cold start."""

import itertools
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.robotics import Stream, Update
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.errors import CwatrError
from cwatr.runtime.options import Options
from cwatr.runtime.pictures.reading import read_frame, read_upright

ENGINES = ("backbone", "detector", "attributes", "prefill", "step")
STAGES = ("decode", "preprocess", *ENGINES, "search")
_COLD = """
import json, sys
from cwatr import Captioner
captioner = Captioner.load(**json.loads(sys.argv[1]))
captioner.caption(sys.argv[2])
print(flush=True)
for path in sys.argv[3:]:
    captioner.caption(path)
try:  # getrusage would report the parent's peak
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
except OSError:
    pass
"""


def camera_frames(paths: Sequence[str | Path]) -> list[NDArray[np.uint8]]:
    """Decoded, at 640x480."""
    return [np.asarray(read_upright(path)[0].resize((640, 480))) for path in paths]


def summary(samples: Sequence[float]) -> dict[str, Any]:
    values = np.percentile(samples, [50, 90, 99]).round(3).tolist()
    shape = dict(zip(("p50", "p90", "p99"), values, strict=True))
    return shape | {
        "mean": round(float(np.mean(samples)), 3),
        "samples": np.round(samples, 3).tolist(),
    }


class Stopwatch:
    """Each lap runs from the end of the one before, so no time falls between two stages."""

    def __init__(self) -> None:
        self.laps: dict[str, list[float]] = defaultdict(list)
        self._last = time.perf_counter()

    def __call__(self, stage: str) -> None:
        now = time.perf_counter()
        self.laps[stage].append((now - self._last) * 1e3)
        self._last = now


def single_stream(
    captioner: Captioner, paths: Iterator[str], count: int, tokens: int | None
) -> dict[str, Any]:
    """Each file once as a caller runs it, and once with the stopwatch, which makes a GPU wait."""
    pipeline, side = pipeline_of(captioner), captioner.bundle.side
    request = pipeline.request()
    if tokens is not None:
        rules = replace(request.rules, exact_tokens=tokens)
        request = replace(request, rules=rules)
    latencies, steps, lengths = [], [], []
    stages: dict[str, list[float]] = defaultdict(list)
    for path in itertools.islice(paths, count):
        start = time.perf_counter()
        (result,) = pipeline.run([read_frame(path, side)], request)
        latencies.append((time.perf_counter() - start) * 1e3)
        lengths.append(len(captioner.bundle.vocabulary.encode(result.text.split())) + 1)
        watch = Stopwatch()
        pipeline.run([read_frame(path, side, watch)], request, watch)
        watch("search")
        steps += watch.laps["step"]
        for stage in STAGES:
            stages[stage].append(sum(watch.laps[stage]))
    totals = {stage: sum(samples) for stage, samples in stages.items()}
    outside = totals["search"] / sum(totals.values())
    return {
        "latency_ms": summary(latencies),
        "stages_ms": {stage: summary(samples) for stage, samples in stages.items()},
        "token_ms": summary(steps),
        "tokens_per_caption": summary(lengths),
        "stages_over_latency": round(sum(totals.values()) / sum(latencies), 3),
        "search_percent": round(100 * outside, 1),
    }


def paced(captioner: Captioner, paths: Sequence[str], rate: float, count: int) -> dict[str, Any]:
    """Decoded frames arrive at `rate` a second, whether the model keeps up or not."""
    frames = [np.asarray(read_upright(path)[0]) for path in paths[:8]]
    updates: list[Update] = []
    with Stream(captioner, updates.append, steady=False) as stream:
        start = time.perf_counter()
        for number, frame in zip(range(count), itertools.cycle(frames)):
            time.sleep(max(0, start + number / rate - time.perf_counter()))
            stream.submit(frame)
    if error := next((update.error for update in updates if update.error), None):
        raise error
    ages = summary([update.age * 1e3 for update in updates])
    return {"rate": rate, "frames": count, "dropped": stream.dropped, "age_ms": ages}


def batch_sweep(
    captioner: Captioner, paths: Iterator[str], sizes: Sequence[int]
) -> list[dict[str, Any]]:
    rows = []
    for size in sizes:
        times = []
        for _ in range(1 + max(2, 32 // size)):
            batch, start = list(itertools.islice(paths, size)), time.perf_counter()
            captioner.caption_batch(batch)
            times.append((time.perf_counter() - start) * 1e3)
        del times[0]  # it set this size up
        rate = round(size * 1e3 / float(np.median(times)), 2)
        rows.append({"size": size, "pictures_per_second": rate, "batch_ms": summary(times)})
    return rows


def cold_start(loading: Options, paths: Sequence[str]) -> tuple[float, float | None]:
    """A new process's milliseconds to its first caption, and its peak resident megabytes."""
    command = [sys.executable, "-c", _COLD, json.dumps(loading, default=str), *paths[:12]]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        process.stdout.readline()
        milliseconds, peak = (time.perf_counter() - start) * 1e3, process.stdout.read()
    if process.returncode:
        raise CwatrError(f"the cold start failed with status {process.returncode}")
    return round(milliseconds), round(int(peak) * 1024 / 1e6) if peak.strip() else None
