"""Share this machine's cores and GPUs among workers."""

import os

from cwatr.batch.pool import Place
from cwatr.batch.worker import Setup
from cwatr.runtime.engines.cores import usable_cores
from cwatr.runtime.engines.gpu.requirements import require_gpu
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.options import Options


def local_places(options: Options, workers: int | None, cores: int | None = None) -> list[Place]:
    """By default one worker for each GPU, or without any, one for each core."""
    cores = cores or usable_cores()
    if gpus := _gpus(options["device"]):
        count = workers or len(gpus)
        setup = Setup(options, decoders=max(1, cores // count - 1))
        return [Place(setup, {"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]}) for i in range(count)]
    threads = options.get("threads") or (max(1, min(cores // workers, 8)) if workers else 1)
    setup = Setup({**options, "device": "cpu", "threads": threads}, decoders=threads)
    return [Place(setup, {})] * (workers or max(1, cores // threads))


def _gpus(device: str | None) -> list[str]:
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
