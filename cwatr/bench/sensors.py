"""Power sensors: a Jetson's INA chips or tegrastats, or a server GPU's NVML. All only read."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from cwatr.bench import tegrastats

SYS = Path("/sys")
# Rails that add up to the whole, for Orin Nano and NX, Thor, and AGX Orin. Any others lie inside.
_TOTALS = (("VDD_IN",), ("VIN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))


class Sensor(NamedTuple):
    name: str
    watts: Callable[[], float | None]


def total_rails(rails: Mapping[str, float]) -> tuple[str, ...]:
    """Empty if one is missing: a part must not pass for the whole."""
    return next((names for names in _TOTALS if rails.keys() >= set(names)), ())


def total_watts(rails: Mapping[str, float]) -> float | None:
    return sum(rails[name] for name in names) if (names := total_rails(rails)) else None


def read(path: Path) -> str | None:
    """A sensor's file can be absent, forbidden, or fail for a moment."""
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except (OSError, TypeError):  # some sysfs files answer EAGAIN, which Python takes for no data
        return None


def number(path: Path) -> float | None:
    with suppress(ValueError):
        return float(read(path) or "")
    return None


def ina_rails() -> dict[str, float]:
    """Watts by rail."""
    rails, drivers = {}, SYS / "bus/i2c/drivers"
    for chip in drivers.glob("ina3221/*/hwmon/hwmon*"):
        for channel in (1, 2, 3):
            name = read(chip / f"in{channel}_label")
            volts, amperes = (number(chip / f"{x}{channel}_input") for x in ("in", "curr"))
            if name and volts is not None and amperes is not None:
                rails[name] = volts * amperes / 1e6  # from millivolts and milliamperes
    for chip in drivers.glob("ina238/*/hwmon/hwmon*"):  # Thor's input
        if (microwatts := number(chip / "power1_input")) is not None:
            rails[read(chip / "label") or "VIN"] = microwatts / 1e6
    return rails


@contextmanager
def nvml_gpu() -> Iterator[tuple[Any, Any] | None]:
    """The library, and the GPU that CUDA calls the first: the two number them differently."""
    if not find_spec("pynvml"):
        yield None
        return
    import pynvml

    from cwatr.runtime.engines.gpu.cuda import gpu_address

    with ExitStack() as stack:
        found = None
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            stack.callback(pynvml.nvmlShutdown)
            found = pynvml, pynvml.nvmlDeviceGetHandleByPciBusId(gpu_address())
        yield found


@contextmanager
def power_sensor(on_gpu: bool) -> Iterator[Sensor | None]:
    """NVML sees the GPU alone, so it says nothing of a run on the CPU."""
    with ExitStack() as stack:
        if names := total_rails(ina_rails()):
            yield Sensor(f"INA: {' + '.join(names)}", lambda: total_watts(ina_rails()))
            return
        if program := shutil.which("tegrastats"):
            stats = stack.enter_context(closing(tegrastats.Tegrastats(program)))
            if names := total_rails(tegrastats.rails(stats.line)):
                name = f"tegrastats: {' + '.join(names)}"
                yield Sensor(name, lambda: total_watts(tegrastats.rails(stats.line)))
                return
        gpu = stack.enter_context(nvml_gpu()) if on_gpu else None

        def gpu_watts() -> float | None:
            if gpu:
                with suppress(gpu[0].NVMLError):
                    return float(gpu[0].nvmlDeviceGetPowerUsage(gpu[1])) / 1e3
            return None

        yield Sensor("NVML: the GPU alone", gpu_watts) if gpu_watts() is not None else None
