"""Report versions, which devices work, and what to install for the others."""

import argparse
import platform
from collections.abc import Callable

from cwatr import __version__
from cwatr.cli.options import print_record
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.gpu import requirements
from cwatr.runtime.engines.sessions import onnxruntime
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.registry import MODELS

_PACKAGES = ("numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "cuda-bindings", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def run(options: argparse.Namespace) -> int:
    """Exits with 1 if the installation is broken; having no GPU is no fault."""
    report = {"cwatr": __version__, "python": platform.python_version()}
    report["system"] = platform.platform()
    report |= {package: requirements.installed(package) or "not installed" for package in _PACKAGES}
    if jetpack := requirements.jetpack():
        report["jetson"] = jetpack
    report["cache"] = str(cache_folder())
    report |= {f"model {name}": model.summary for name, model in MODELS.items()}
    report["cpu"] = _status(lambda: f"{default_threads()} threads" if onnxruntime() else "")
    report["cuda"] = _status(requirements.require_cuda)
    report["tensorrt"] = _status(lambda: ", TensorRT ".join(requirements.require_tensorrt()))
    if requirements.onnxruntime_clash():
        clash = "onnxruntime and onnxruntime-gpu overwrite each other"
        report["problem"] = f"{clash}: {requirements.ONE_ONNXRUNTIME}"
    print_record(report, options.json)
    return int("problem" in report or not report["cpu"].startswith("found"))


def _status(probe: Callable[[], str]) -> str:
    try:
        return f"found: {probe()}"
    except DeviceError as error:
        return f"unavailable: {error}"
