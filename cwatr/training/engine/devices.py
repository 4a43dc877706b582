"""Where training runs: a GPU if there is one, and several processes under torchrun."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta

import numpy as np
import torch
import torch.distributed as distributed
from numpy.typing import NDArray
from torch import Tensor

_GPU_PART = 256


@contextmanager
def training_device() -> Iterator[None]:
    """Inside, new tensors and modules are made on this process's device."""
    with ExitStack() as stack:
        if has_gpu := torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            stack.enter_context(torch.device("cuda"))
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            # The others wait while the first extracts features.
            distributed.init_process_group("nccl" if has_gpu else "gloo", timeout=timedelta(1))
            stack.callback(distributed.destroy_process_group)
        torch.set_flush_denormal(True)  # tiny gradients would slow a CPU tenfold
        stack.callback(torch.set_flush_denormal, False)
        yield


def on_gpu() -> bool:
    return torch.get_default_device().type == "cuda"


def parts(items: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    """A CPU is fastest on parts of about `size`, which fit its cache. A GPU takes many more."""
    return np.array_split(items, max(1, len(items) // (_GPU_PART if on_gpu() else size)))


def in_bfloat16(on_cpu: bool) -> bool:
    """Where the device has it: emulated, it is slower than FP32."""
    if on_gpu():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return on_cpu and bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(on_cpu: bool = False) -> AbstractContextManager[object]:
    """In bfloat16, which needs no loss scaling. Devices from before it stay in FP32."""
    return torch.autocast(torch.get_default_device().type, torch.bfloat16, in_bfloat16(on_cpu))


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def processes() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


@contextmanager
def first_process_first() -> Iterator[None]:
    """The others enter when the first has left, and find what it has written."""
    if rank():
        distributed.barrier()
    yield
    if not rank() and processes() > 1:
        distributed.barrier()


@torch.no_grad()
def average(tensors: Iterable[Tensor]) -> None:
    """Over the processes, in place."""
    if processes() > 1 and (floats := [x for x in tensors if x.is_floating_point()]):
        flat = torch.cat([x.ravel() for x in floats])
        distributed.all_reduce(flat)
        for tensor, total in zip(floats, flat.split([x.numel() for x in floats]), strict=True):
            tensor.copy_(total.view_as(tensor) / processes())
