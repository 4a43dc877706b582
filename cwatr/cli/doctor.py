"""Report versions, which devices work, and what to install for the others; or test them all."""

import argparse
import json
import platform
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cwatr import __version__
from cwatr.cli.options import add_model, print_record
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.devices import PRECISIONS_OF, check_device
from cwatr.runtime.engines.gpu import requirements
from cwatr.runtime.engines.sessions import onnxruntime
from cwatr.runtime.errors import DeviceError, UsageError
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import write_atomically
from cwatr.runtime.store.registry import MODELS, with_bundle

FORMAT, FORMAT_VERSION = "cwatr-doctor", 1
_PACKAGES = ("numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "cuda-bindings", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true")
    add("--test", action="store_true", help="check and time each usable backend and precision")
    add("--backends", nargs="+", metavar="DEVICE:PRECISION", help="test only these, and the CPU")
    out = Path("cwatr-doctor.json")
    add("--out", type=Path, default=out, metavar="FILE", help=f"the test's report (default: {out})")
    add_model(parser)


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
    if options.test:
        return _test(report, options)
    print_record(report, options.json)
    return int("problem" in report or not report["cpu"].startswith("found"))


def _test(installation: Mapping[str, str], options: argparse.Namespace) -> int:
    from cwatr.bench import machine
    from cwatr.bench.selftest import check_each

    if options.out.suffix != ".json":
        raise UsageError("the report's name must end in .json")
    backends = _backends(installation, options)
    tests: list[dict[str, Any]] = []
    report = {"format": FORMAT, "format_version": FORMAT_VERSION, "installation": installation}
    report |= {"machine": machine.describe(), "tests": tests}

    def save() -> str:
        text = json.dumps(report, indent=1).replace(json.dumps(f"{Path.home()}/")[1:-1], "~/")
        write_atomically(options.out, text.encode())
        return text

    save()  # also after each test, as a failing driver can take the machine with it
    out = sys.stderr if options.json else sys.stdout
    print(*(f"{device}: {installation[device]}" for device in PRECISIONS_OF), sep="\n", file=out)
    if any(backend.startswith("tensorrt") for backend in backends):
        print("Engines that are missing take minutes to build.", file=out, flush=True)
    for record in check_each(options.model, backends):
        tests.append(record)
        print(_summary(record), file=out, flush=True)
        save()
    print(save() if options.json else f"The report is in {options.out}")
    return int("problem" in installation or any(record["faults"] for record in tests))


def _backends(installation: Mapping[str, str], options: argparse.Namespace) -> list[str]:
    is_calibrated = with_bundle(options.model, lambda bundle: "int8" in bundle.variants)
    for backend in options.backends or ():
        device, _, precision = backend.partition(":")
        check_device(device, precision or None)
        if device == "auto" or not precision:
            raise UsageError(f"a backend is written like cuda:fp16, not {backend!r}")
    return options.backends or [
        f"{device}:{precision}"
        for device in reversed(PRECISIONS_OF)
        for precision in PRECISIONS_OF[device]
        if installation[device].startswith("found")
        and (is_calibrated or (device, precision) != ("tensorrt", "int8"))
    ]


def _summary(record: Mapping[str, Any]) -> str:
    if record["faults"]:
        return f"{record['backend']:<15} FAILED: {'; '.join(record['faults'])}"
    agreement = f"{record['agreement']:.0%} of words agree" if "agreement" in record else ""
    return (
        f"{record['backend']:<15} ok {record['batch_1_ms']:>8.1f} ms a frame"
        f" {record['batch_32_per_second']:>7.0f} a second in batches of 32   {agreement}"
    ).rstrip()


def _status(probe: Callable[[], str]) -> str:
    try:
        return f"found: {probe()}"
    except DeviceError as error:
        return f"unavailable: {error}"
