"""Share this machine's cores and GPUs among workers."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cwatr.batch.worker import Setup
from cwatr.runtime.engines.gpu.requirements import require_gpu
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.options import Options

_CORES_PER_GPU_WORKER, _MOST_PER_GPU = 4, 4


class Place(NamedTuple):
    """Where one worker runs."""

    setup: Setup
    environment: Mapping[str, str]


def workers_per_gpu(cores: int) -> int:
    """For a GPU with that many cores. One Python process cannot keep a GPU busy."""
    return max(1, min(cores, max(2, cores // _CORES_PER_GPU_WORKER), _MOST_PER_GPU))


def gpu_places(options: Options, gpus: Sequence[str], count: int | None, cores: int) -> list[Place]:
    count = count or len(gpus) * workers_per_gpu(cores // len(gpus))
    setup = Setup(options, decoders=max(1, cores // count))
    return [Place(setup, {"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]}) for i in range(count)]


def cpu_places(options: Options, count: int | None, cores: int) -> list[Place]:
    """By default a worker for each core, which beats all cores on one picture."""
    threads = options.get("threads") or (max(1, min(cores // count, 8)) if count else 1)
    setup = Setup({**options, "device": "cpu", "threads": threads}, decoders=threads)
    return [Place(setup, {})] * (count or max(1, cores // threads))


def visible_gpus(device: str | None) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Whether the model runs on them is not yet known."""
    if device == "cpu":
        return []
    try:
        require_gpu()
    except DeviceError:
        if device == "auto":
            return []
        raise
    from cwatr.runtime.engines.gpu.cuda import gpu_count

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[: gpu_count()] if visible else [*map(str, range(gpu_count()))]
