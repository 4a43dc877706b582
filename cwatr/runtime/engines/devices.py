"""Choose and open a backend. A device that was asked for never falls back to another."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from cwatr.runtime.engines.backend import Backend
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.gpu.requirements import require_cuda, require_gpu, require_tensorrt
from cwatr.runtime.errors import DeviceError, InaccurateError, UsageError
from cwatr.runtime.store.bundle import Bundle

if TYPE_CHECKING:
    from cwatr.runtime.engines.gpu.backend import Executor
    from cwatr.runtime.engines.gpu.engines import Engines
    from cwatr.runtime.engines.gpu.trt_executor import TensorRtExecutor

# In `auto`'s order of preference, each with its default precision first.
PRECISIONS_OF = {
    "tensorrt": ("fp16", "mixed", "fp32", "int8"),
    "cuda": ("fp16", "mixed", "fp32"),
    "cpu": ("int8", "fp32"),
}
DEVICES = ("auto", *PRECISIONS_OF)
PRECISIONS = PRECISIONS_OF["tensorrt"]


class Choice(NamedTuple):
    device: str
    precision: str
    reason: str


def check_device(device: str, precision: str | None) -> None:
    if device not in DEVICES:
        raise UsageError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    allowed = PRECISIONS_OF.get(device, PRECISIONS)
    if precision is not None and precision not in allowed:
        raise UsageError(f"precision on {device} is one of {', '.join(allowed)}, not {precision!r}")


def open_backend(
    bundle: Bundle, device: str, precision: str | None, threads: int
) -> tuple[Backend, Choice]:
    check_device(device, precision)
    if device != "auto":
        backend, chosen = _open(bundle, device, precision, threads, may_build=True)
        return backend, Choice(device, chosen, "as asked")

    candidates = [name for name, each in PRECISIONS_OF.items() if precision in (None, *each)]
    passed_over = []
    try:
        require_gpu()
    except DeviceError:
        if "cpu" not in candidates:
            raise
        candidates, passed_over = ["cpu"], ["no usable GPU; `cwatr doctor` says why"]
    for name in candidates:
        try:
            backend, chosen = _open(bundle, name, precision, threads, may_build=False)
        except DeviceError as error:
            if name == "cpu":  # the last resort
                raise
            passed_over.append(f"not {name}, as {error}")
        else:
            return backend, Choice(name, chosen, "; ".join(passed_over) or "its engines are built")
    raise DeviceError("; ".join(passed_over))


def engines_for(bundle: Bundle, precision: str) -> "Engines":
    gpu, tensorrt = require_tensorrt()
    if precision == "int8" and "int8" not in bundle.variants:
        raise DeviceError("INT8 on a GPU needs a calibrated bundle: run `cwatr calibrate`")
    from cwatr.runtime.engines.gpu.engines import Engines

    return Engines(bundle, precision, gpu, tensorrt)


def built_engines(
    bundle: Bundle, precision: str | None, batch_sizes: Sequence[int] = ()
) -> tuple["TensorRtExecutor", str]:
    """With their precision, which by default is fp16, or mixed where that computes wrongly."""
    if precision is None:
        with suppress(DeviceError):
            precision = _cached_engines(bundle, ("fp16", "mixed"))[1]
    if precision is None:
        try:
            return built_engines(bundle, "fp16", batch_sizes)
        except InaccurateError as error:
            print(f"cwatr: {error}\ncwatr: trying the precision mixed", file=sys.stderr)
            precision = "mixed"
    return engines_for(bundle, precision).load_or_build(batch_sizes), precision


def _cached_engines(bundle: Bundle, precisions: Sequence[str]) -> tuple["TensorRtExecutor", str]:
    errors = []
    for precision in precisions:
        try:
            return engines_for(bundle, precision).load(), precision
        except DeviceError as error:
            errors.append(error)
    raise errors[0]


def _open(
    bundle: Bundle, device: str, precision: str | None, threads: int, may_build: bool
) -> tuple[Backend, str]:
    chosen = precision or PRECISIONS_OF[device][0]
    if device == "cpu":
        return CpuBackend(
            bundle.graphs("int8-cpu" if chosen == "int8" else chosen), threads
        ), chosen
    # The GPU modules are imported only once what they need is known to be there.
    executor: Executor
    if device == "cuda":
        gpu = require_cuda()
        from cwatr.runtime.engines.gpu.ort_cuda import OrtCudaExecutor
        from cwatr.runtime.engines.gpu.verify import verify_once

        executor = ort = OrtCudaExecutor(bundle, chosen)
        verify_once(bundle, executor, chosen, f"{gpu}, {ort.version}")
    elif may_build:
        executor, chosen = built_engines(bundle, precision)
    else:
        executor, chosen = _cached_engines(bundle, [precision] if precision else PRECISIONS)
    from cwatr.runtime.engines.gpu.backend import GpuBackend

    return GpuBackend(bundle, executor), chosen
