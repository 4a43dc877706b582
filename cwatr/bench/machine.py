"""What a benchmark ran on, and whether the machine held back. Nothing here changes a setting."""

import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cwatr import __version__
from cwatr.bench import sensors
from cwatr.bench.sensors import number, read
from cwatr.runtime.engines.cores import usable_cores
from cwatr.runtime.engines.gpu import requirements

UNAVAILABLE = "unavailable"
_PACKAGES = ("numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "tensorrt", "cuda-bindings")
_NVML_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "power brake",
}


def describe() -> dict[str, Any]:
    processor = re.search(r"model name\s*: (.*)", read(Path("/proc/cpuinfo")) or "")
    versions = {name: version for name in _PACKAGES if (version := requirements.installed(name))}
    return {
        "board": read(sensors.SYS / "firmware/devicetree/base/model") or UNAVAILABLE,
        "processor": processor[1] if processor else platform.machine(),
        "cores": usable_cores(),
        "system": platform.platform(),
        "jetpack": requirements.jetpack() or UNAVAILABLE,
        "power_mode": _power_mode() or UNAVAILABLE,
        "versions": {"cwatr": __version__, "python": platform.python_version(), **versions},
    }


def _power_mode() -> str | None:
    if program := shutil.which("nvpmodel"):
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.run([program, "-q"], capture_output=True, text=True, timeout=10)
            if mode := re.search(r"NV Power Mode: *(.+)", answer.stdout):
                return mode[1].strip()
    return None


def state(gpu: tuple[Any, Any] | None) -> dict[str, Any]:
    """Clocks, temperatures and signs of throttling at this moment. `gpu` is from `nvml_gpu`."""
    root = sensors.SYS
    clocks, temperatures, throttling, events = {}, {}, [], dict[str, float]()
    for folder in sorted(root.glob("devices/system/cpu/cpufreq/policy*")):
        clocks[f"cpu{folder.name.removeprefix('policy')}"] = _range(folder, "scaling_{}_freq", 1e3)
    for folder in sorted(root.glob("class/devfreq/*")):  # a Jetson's GPU is among these
        clocks[folder.name] = _range(folder, "{}_freq", 1e6)
    for zone in sorted(root.glob("class/thermal/thermal_zone*")):
        if (millidegrees := number(zone / "temp")) is not None and millidegrees > -200_000:
            temperatures[read(zone / "type") or zone.name] = round(millidegrees / 1e3, 1)
    for device in sorted(root.glob("class/thermal/cooling_device*")):
        kind = read(device / "type") or ""
        if re.search("freq|throttle|Processor", kind) and number(device / "cur_state"):  # no fan
            throttling.append(kind)
    for pattern in (
        "class/hwmon/hwmon*/oc*_event_cnt",
        "devices/system/cpu/cpu0/thermal_throttle/*_count",
    ):
        events |= {file.name: number(file) or 0 for file in root.glob(pattern)}
    if quota := re.search(r"nr_throttled (\d+)", read(root / "fs/cgroup/cpu.stat") or ""):
        events["container quota"] = int(quota[1])
    if gpu:
        nvml, handle = gpu
        with suppress(nvml.NVMLError):
            clocks["gpu"] = {"cur": nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)}
            temperatures["gpu"] = nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU)
            active = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
            throttling += [f"GPU {why}" for bit, why in _NVML_REASONS.items() if active & bit]
    return {
        "clocks_mhz": {name: each for name, each in clocks.items() if each} or UNAVAILABLE,
        "temperatures_c": temperatures or UNAVAILABLE,
        "throttling": throttling,
        "events": events,
    }


def throttling(states: list[Mapping[str, Any]]) -> list[str] | str:
    """Its causes over a run; `UNAVAILABLE` if the machine tells nothing of its heat or clocks."""
    first, last = states[0], states[-1]
    causes = {cause for each in states for cause in each["throttling"]}
    causes |= {
        name for name, count in last["events"].items() if count > first["events"].get(name, count)
    }
    blind = last["clocks_mhz"] == last["temperatures_c"] == UNAVAILABLE
    return UNAVAILABLE if blind and not causes else sorted(causes)


def _range(folder: Path, name: str, per_megahertz: float) -> dict[str, int]:
    values = {side: number(folder / name.format(side)) for side in ("min", "cur", "max")}
    return {side: round(value / per_megahertz) for side, value in values.items() if value}
