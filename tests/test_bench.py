"""`cwatr bench`, and its power sensors against mock boards."""

import json
import math
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest

from cwatr.bench import machine, runs, sensors, tegrastats
from cwatr.bench.energy import joules
from tests.shapes import write_shapes
from tests.tiny import RELEASED

# Each board's rails in milliwatts, and its total in watts.
BOARDS = {
    "Orin Nano": ({"VDD_IN": 7000, "VDD_CPU_GPU_CV": 2500, "VDD_SOC": 1500}, 7),
    "AGX Orin": (
        {
            "VDD_GPU_SOC": 9000,
            "VDD_CPU_CV": 2000,
            "VIN_SYS_5V0": 4500,
            "NC": 0,
            "VDDQ_VDD2_1V8AO": 500,
        },
        15.5,
    ),
    "Thor": ({"VDD_GPU": 20000, "VDD_CPU_SOC_MSS": 8000, "VIN_SYS_5V0": 6000, "VIN": 45000}, 45),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Files in a mock /sys; `bin/` is the only folder of programs."""
    monkeypatch.setattr(sensors, "SYS", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def write_files(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / folder / name).write_text(f"{text}\n")
            os.chmod(tmp_path / folder / name, 0o755)

    return write_files


def write_chips(write, rails):
    for index, (name, milliwatts) in enumerate(rails.items()):
        chip, channel = index // 3, index % 3 + 1
        if name == "VIN":
            write("bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5", power1_input=milliwatts * 1000)
        else:
            files = {
                f"in{channel}_label": name,
                f"in{channel}_input": 5000,
                f"curr{channel}_input": milliwatts // 5,
            }
            write(f"bus/i2c/drivers/ina3221/1-004{chip}/hwmon/hwmon{chip}", **files)


@pytest.mark.parametrize("board", BOARDS)
@pytest.mark.parametrize("source", ["INA", "tegrastats"])
def test_each_boards_total(write, board, source):
    rails, total = BOARDS[board]
    if source == "INA":
        write_chips(write, rails)
    else:
        line = "RAM 1/2MB (lfb 1x4MB) GR3D_FREQ 9%@[600] APE 174 gpu@41.5C/42C "
        line += " ".join(f"{name} {now}mW/{now // 2}mW/99999mW" for name, now in rails.items())
        write(
            "bin",
            tegrastats=f"#!/bin/sh\necho '{line}'\nexec /bin/sleep 60",
        )
    with sensors.power_sensor(on_gpu=False) as sensor:
        assert (sensor.name.split(":")[0], sensor.watts()) == (source, pytest.approx(total))


def test_a_part_does_not_pass_for_the_whole(write):
    write_chips(write, {"VDD_GPU_SOC": 9000, "VDD_CPU_CV": 2000})
    with sensors.power_sensor(on_gpu=False) as sensor:
        assert sensor is None
    assert sensors.total_watts(tegrastats.rails("VDD_GPU 5mW/5mW VIN_SYS_5V0 5mW/5mW")) is None


def test_nvml_reads_the_gpu_that_cuda_uses(write, monkeypatch, swap_module):
    class UnsupportedError(Exception):
        pass

    def power(address):
        if address not in watts:
            raise UnsupportedError
        return watts[address] * 1000

    watts = {"bus 7": 250}
    calls = {"nvmlInit": list, "nvmlShutdown": list, "nvmlDeviceGetHandleByPciBusId": str}
    nvml = SimpleNamespace(
        NVMLError=UnsupportedError, nvmlDeviceGetPowerUsage=power, __spec__=1, **calls
    )
    swap_module("pynvml", nvml)
    swap_module("cwatr.runtime.engines.gpu.cuda", SimpleNamespace(gpu_address=lambda: "bus 7"))
    with sensors.power_sensor(on_gpu=True) as sensor:
        assert sensor.watts() == 250
    watts.clear()  # as on Orin
    with sensors.power_sensor(on_gpu=True) as sensor:
        assert sensor is None


def test_a_known_trace_gives_its_joules():
    times = np.sort(np.random.default_rng(0).uniform(0, 10, 2000))
    trace = list(zip(times, 10 + 5 * np.sin(times), strict=True))
    assert joules(trace, 1, 8) == pytest.approx(70 + 5 * (math.cos(1) - math.cos(8)), rel=1e-4)
    assert joules(trace, 1, 20) is joules([], 1, 2) is None  # the sensor fell silent


def test_throttling_is_flagged_and_a_fan_is_not(write):
    assert machine.throttling([machine.state(None)]) == "unavailable"
    write("class/thermal/thermal_zone0", type="tj-thermal", temp=71500)
    write("class/thermal/thermal_zone1", type="cv0-thermal", temp=-256000)
    write("class/thermal/cooling_device0", type="pwm-fan", cur_state=3)
    write("class/devfreq/17000000.gpu", min_freq=306_000_000, cur_freq=918_000_000)
    write("class/hwmon/hwmon1", oc3_event_cnt=4)
    before = machine.state(None)
    assert before["temperatures_c"] == {"tj-thermal": 71.5}
    assert before["clocks_mhz"] == {"17000000.gpu": {"min": 306, "cur": 918}}
    assert machine.throttling([before, before]) == []
    write("class/thermal/cooling_device1", type="cpufreq-cpu0", cur_state=2)
    write("class/hwmon/hwmon1", oc3_event_cnt=9)
    assert machine.throttling([before, machine.state(None)]) == ["cpufreq-cpu0", "oc3_event_cnt"]


def test_a_report_on_a_mock_jetson(write, cli, bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "IDLE_SECONDS", 0.3)
    monkeypatch.setattr(runs, "LOADED_SECONDS", 0.5)
    write_chips(write, BOARDS["Orin Nano"][0])
    write("firmware/devicetree/base", model="Orin <b>Nano</b>\0")
    write("bin", nvpmodel='#!/bin/sh\n[ "$*" = -q ] && echo "NVPM WARN: x\nNV Power Mode: 15W\n0"')
    options = (
        "--count",
        4,
        "--tokens",
        9,
        "--rate",
        100,
        "--batch-sizes",
        16,
        "--model",
        bundle.folder,
    )
    status, out, _ = cli("bench", "--json", *options, "--references", *write_shapes(tmp_path, 3))
    report = json.loads(out)
    assert (status, report["machine"]["power_mode"], report["quality"]["pictures"]) == (0, "15W", 3)
    assert report["tokens_per_caption"]["samples"] == [9] * 4
    assert (len(report["latency_ms"]["samples"]), len(report["token_ms"]["samples"])) == (4, 36)
    assert all(stage["p50"] > 0 for stage in report["stages_ms"].values())
    assert report["power"]["watts"] == report["power"]["idle_watts"] == 7
    assert report["power"]["joules_per_caption"] > 0
    assert len(report["paced"]["age_ms"]["samples"]) + report["paced"]["dropped"] == 4

    slower = report | {"cold_start_ms": 3 * report["cold_start_ms"]}
    write("reports", **{"a.json": out, "b.json": json.dumps(slower)})
    files = sorted((tmp_path / "reports").iterdir())
    out = cli("bench", "--compare", *files, "--html", tmp_path / "page.html")[1]
    assert next(line for line in out.splitlines() if "cold start" in line).endswith("3.00")
    page = (tmp_path / "page.html").read_text()
    assert ("data:image/svg" in page, "<b>Nano" in page, "http" in page) == (True, False, False)
    files[1].write_text(json.dumps(report | {"format_version": 2}))
    assert "newer cwatr" in cli("bench", "--compare", *files)[2]


def test_a_missing_sensor_is_unavailable_not_zero(write, cli, bundle, tmp_path):
    models = ("--models", bundle.folder, RELEASED / "bundle")
    report = json.loads(
        cli("bench", "--json", "--count", 2, *models, "--html", tmp_path / "a.html")[1]
    )
    assert set(report["power"].values()) == {"unavailable"}
    assert (report["pictures"], len(report["other_runs"])) == (2, 1)
    page = (tmp_path / "a.html").read_text()
    assert ("unavailable" in page, "No sensor was found for power" in page) == (False, True)
    assert "2 captions of 2 pictures" in page
    assert not re.search(r"<tr><td>[^<]*<td>[\d.,]+<", page)  # a figure without its unit
