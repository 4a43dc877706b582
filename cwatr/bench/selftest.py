"""`cwatr doctor --test`: does each backend compute what the CPU does, in flat memory, and how fast.

Each backend runs in a process of its own, so that even a crash hides no other.
"""

import json
import math
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from cwatr.bench import PHOTOS
from cwatr.bench.sensors import read
from cwatr.bench.timing import camera_frames
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.errors import CwatrError
from cwatr.runtime.output.results import Result

REFERENCE = "cpu:fp32"
# The share of words that captions have in common with the reference's. A close call may flip.
LEAST_AGREEMENT = {"fp32": 0.9, "mixed": 0.8, "fp16": 0.8, "int8": 0.5}
MOST_GROWTH_MB = 64  # a GPU's figure covers other programs too, and on a Jetson all memory
SECONDS = 2.0  # for each timing
_BATCH, _TIMEOUT, _LOG_LINES = 32, 3600, 40  # building engines on a small Jetson is slow
_CHILD = "import sys; sys.path[:] = sys.argv[1:]; from cwatr.bench.selftest import main; main()"

Record = dict[str, Any]


def check_each(model: str | None, backends: Sequence[str]) -> Iterator[Record]:
    """A record for the reference and then for each DEVICE:PRECISION, with a list of `faults`."""
    expected = None
    for backend in dict.fromkeys([REFERENCE, *backends]):
        record = {"backend": backend, **_in_child([model, backend, expected])}
        if backend == REFERENCE:
            expected = record.get("captions")
        yield record


def _in_child(task: Sequence[object]) -> Record:
    try:
        child = subprocess.run(
            [sys.executable, "-c", _CHILD, *sys.path],
            input=json.dumps(task),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"faults": [f"it did not finish in {_TIMEOUT} seconds"]}
    log = child.stderr.splitlines()[-_LOG_LINES:]
    if child.returncode:
        return {"faults": [f"its process ended with status {child.returncode}"], "log": log}
    return {**json.loads(child.stdout.splitlines()[-1]), "log": log}


def main() -> None:
    print(json.dumps(check(*json.load(sys.stdin))))


def check(model: str | None, backend: str, expected: Sequence[str] | None) -> Record:
    record: Record = {"faults": []}
    device, precision = backend.split(":")
    try:
        with Captioner.load(model, device=device, precision=precision) as captioner:
            for fields in _measure(captioner, expected):
                record |= fields
    except CwatrError as error:
        record["faults"].append(str(error))
    record["faults"] += _faults(record, precision)
    return record


def _measure(captioner: Captioner, expected: Sequence[str] | None) -> Iterator[Record]:
    frames = camera_frames(sorted(PHOTOS.glob("*.jpg")))
    frames += [np.ascontiguousarray(frame[:, ::-1]) for frame in frames]
    batch, on_gpu = frames * (_BATCH // len(frames)), captioner.device != "cpu"
    results = [*map(captioner.caption, frames)]
    yield {"model": captioner.bundle.identity, "captions": [result.text for result in results]}
    results += captioner.caption_batch(batch)[: len(frames)]
    yield {"finite": all(map(_is_finite, results))}
    if expected:
        pairs = [(result.text, expected[i % len(frames)]) for i, result in enumerate(results)]
        yield {"agreement": round(mean(_shared_words(*pair) for pair in pairs), 3)}

    before = _megabytes(on_gpu)
    each = _seconds_each(captioner, [[frame] for frame in frames])
    yield {"batch_1_ms": round(1e3 * each, 2)}
    yield {"batch_32_per_second": round(_BATCH / _seconds_each(captioner, [batch]), 1)}
    yield {"growth_mb": {x: round(y - before[x], 1) for x, y in _megabytes(on_gpu).items()}}
    if on_gpu:
        from cwatr.runtime.engines.gpu.backend import GpuBackend
        from cwatr.runtime.engines.gpu.verify import verify

        backend = pipeline_of(captioner).backend
        assert isinstance(backend, GpuBackend)
        errors = verify(captioner.bundle, backend.executor, captioner.precision)
        yield {"graph_errors": {graph: float(f"{x:.2g}") for graph, x in errors.items()}}


def _faults(record: Mapping[str, Any], precision: str) -> Iterator[str]:
    if not record.get("finite", True):
        yield "its results hold NaN or infinity"
    if record.get("agreement", 1) < LEAST_AGREEMENT[precision]:
        yield f"its captions share only {record['agreement']:.0%} of their words with the CPU's"
    for where, growth in record.get("growth_mb", {}).items():
        if growth > MOST_GROWTH_MB:
            yield f"{where} memory grew by {growth:.0f} MB"


def _seconds_each(captioner: Captioner, batches: Sequence[Sequence[Any]]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < len(batches):
        batch, start = batches[len(times) % len(batches)], time.perf_counter()
        _ = captioner.caption(batch[0]) if len(batch) == 1 else captioner.caption_batch(batch)
        times.append(time.perf_counter() - start)
    return median(times)


def _is_finite(result: Result) -> bool:
    numbers = (x for found in result.objects for x in (found.score, *found.box))
    return all(map(math.isfinite, [result.score, *numbers]))


def _shared_words(first: str, second: str) -> float:
    a, b = Counter(first.split()), Counter(second.split())
    return 2 * (a & b).total() / ((a + b).total() or 1)


def _megabytes(on_gpu: bool) -> dict[str, float]:
    resident = re.search(r"VmRSS:\s*(\d+)", read(Path("/proc/self/status")) or "")
    used = {"host": int(resident[1]) * 1024 / 1e6} if resident else {}
    if on_gpu:
        from cwatr.runtime.engines.gpu.cuda import used_memory

        used["GPU"] = used_memory() / 1e6
    return used
