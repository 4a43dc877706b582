"""Whether a GPU backend can run here, and what to install if not. Safe to import anywhere."""

import importlib
import re

from cwatr.runtime.engines.sessions import TEGRA_RELEASE, onnxruntime
from cwatr.runtime.errors import DeviceError

BATCH_SIZES = (1, 8, 32)
CUDA_PROVIDER = "CUDAExecutionProvider"
CUDA_REMEDY = (
    "onnxruntime-gpu needs cuDNN 9 and CUDA 13 (CUDA 12 up to its version 1.26), "
    "which cwatr's [gpu] and [gpu-cu12] extras install"
)
ONE_ONNXRUNTIME = (
    "run `pip uninstall onnxruntime onnxruntime-gpu`, then install cwatr with one of its "
    "[cpu] and [gpu] extras"
)
_JETPACK = {35: "5, too old: install 6.1 or later", 36: "6", 38: "7", 39: "7"}


def installed(package: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version  # slow, and rarely needed

    try:
        return version(package)
    except PackageNotFoundError:
        return None


def onnxruntime_clash() -> bool:
    """The two share a folder, so the later one silently replaces the other's providers."""
    return bool(installed("onnxruntime") and installed("onnxruntime-gpu"))


def jetson_release() -> tuple[int, int] | None:
    """Jetson Linux's version, such as (36, 4), or None on other machines."""
    text = TEGRA_RELEASE.read_text(errors="replace") if TEGRA_RELEASE.exists() else ""
    found = re.search(r"R(\d+).*REVISION: (\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def jetpack() -> str | None:
    if release := jetson_release():
        return (
            f"Jetson Linux {release[0]}.{release[1]}, JetPack {_JETPACK.get(release[0], 'unknown')}"
        )
    return None


def require_gpu() -> str:
    """The GPU's name."""
    try:
        from cwatr.runtime.engines.gpu.cuda import gpu_name
    except ImportError as error:
        extra = "[jetson]" if jetson_release() else "[gpu] or [tensorrt]"
        raise DeviceError(f"cuda-bindings is missing: install cwatr's {extra} extra") from error
    try:
        return gpu_name()
    except RuntimeError as error:  # ours, or the bindings' own when a library is absent
        raise DeviceError(
            f"no usable NVIDIA GPU ({error}): check the driver and CUDA_VISIBLE_DEVICES; "
            "a driver for CUDA 12 needs cwatr's [gpu-cu12] or [tensorrt-cu12] extra"
        ) from error


def require_cuda() -> str:
    """The GPU's name, if ONNX Runtime has a CUDA provider for it."""
    gpu = require_gpu()
    if CUDA_PROVIDER not in onnxruntime().get_available_providers():
        cause = "onnxruntime was installed over onnxruntime-gpu"
        cause = cause if onnxruntime_clash() else "this ONNX Runtime is a CPU build"
        remedy = "use the device tensorrt" if jetson_release() else ONE_ONNXRUNTIME
        raise DeviceError(f"{cause}: {remedy}")
    return gpu


def require_tensorrt() -> tuple[str, str]:
    """The GPU's name and TensorRT's version. The GPU comes first: without one TensorRT crashes."""
    gpu, jetson = require_gpu(), jetson_release()
    try:
        found = str(importlib.import_module("tensorrt").__version__)
    except (ImportError, OSError) as error:
        remedy = "install cwatr's [tensorrt] extra"
        if jetson:
            remedy = "JetPack has it, so make the virtual environment with --system-site-packages"
        raise DeviceError(f"cannot import TensorRT ({error}): {remedy}") from error
    if tuple(map(int, found.split(".")[:2])) < (10, 3):
        remedy = "JetPack 6.1 or later" if jetson else "it with `pip install -U tensorrt`"
        raise DeviceError(f"TensorRT {found} is older than 10.3: install {remedy}")
    return gpu, found
