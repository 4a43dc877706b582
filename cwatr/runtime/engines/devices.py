"""Choose and open a backend. A device that was asked for never falls back to another."""

from typing import TYPE_CHECKING, NamedTuple

from cwatr.runtime.engines.backend import Backend
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.gpu.requirements import require_cuda, require_gpu, require_tensorrt
from cwatr.runtime.errors import DeviceError, UsageError
from cwatr.runtime.store.bundle import Bundle

if TYPE_CHECKING:
    from cwatr.runtime.engines.gpu.engines import Engines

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
        precision = precision or PRECISIONS_OF[device][0]
        backend = _open(bundle, device, precision, threads, may_build=True)
        return backend, Choice(device, precision, "as asked")

    candidates = [name for name, each in PRECISIONS_OF.items() if precision in (None, *each)]
    passed_over = []
    try:
        require_gpu()
    except DeviceError:
        if "cpu" not in candidates:
            raise
        candidates, passed_over = ["cpu"], ["no usable GPU; `cwatr doctor` says why"]
    for name in candidates:
        chosen = precision or PRECISIONS_OF[name][0]
        try:
            backend = _open(bundle, name, chosen, threads, may_build=False)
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


def _open(bundle: Bundle, device: str, precision: str, threads: int, may_build: bool) -> Backend:
    if device == "cpu":
        return CpuBackend(bundle.graphs("int8-cpu" if precision == "int8" else precision), threads)
    # The GPU modules are imported only once what they need is known to be there.
    if device == "cuda":
        require_cuda()
        from cwatr.runtime.engines.gpu.backend import GpuBackend
        from cwatr.runtime.engines.gpu.ort_cuda import OrtCudaExecutor

        return GpuBackend(bundle, OrtCudaExecutor(bundle, precision))
    engines = engines_for(bundle, precision)
    from cwatr.runtime.engines.gpu.backend import GpuBackend

    return GpuBackend(bundle, engines.load_or_build() if may_build else engines.load())
