"""A benchmark's report: its stored form, and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate

from cwatr.bench import machine
from cwatr.bench.machine import UNAVAILABLE
from cwatr.data.text import read_json
from cwatr.runtime.errors import DataError

FORMAT, FORMAT_VERSION = "cwatr-bench", 1
Run = Mapping[str, Any]
_HEAD = ("format", "format_version", "other_runs")
_PERCENTILES = {"p50": "median", "p90": "90th percentile", "p99": "99th percentile"}
STAGE_NAMES = {
    "decode": "reading the file",
    "preprocess": "resizing",
    "backbone": "backbone",
    "detector": "objects and tags",
    "attributes": "attributes",
    "prefill": "decoder's context",
    "step": "decoder's steps",
    "search": "search and result",
}
_SPEED, _STAGES, _SETUP = "Speed", "Stages: median / 99th percentile", "Setup"
_POWER = {
    "idle_watts": ("power at rest", "W"),
    "watts": ("power while captioning", "W"),
    "joules_per_caption": ("energy for a caption", "J"),
    "joules_above_idle": ("of that, above rest", "J"),
    "sensor": ("power sensor", ""),
}


class Figure(NamedTuple):
    section: str
    name: str
    value: Any
    unit: str = ""

    def __str__(self) -> str:
        return f"{number(self.value)} {self.unit}".rstrip()


def as_report(runs: Sequence[Run]) -> dict[str, Any]:
    """The first run's figures stand at the top level."""
    described = [{"machine": machine.describe(), **run} for run in runs]
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **described[0],
        "other_runs": described[1:],
    }


def runs_of(report: Mapping[str, Any]) -> list[Run]:
    return [{k: v for k, v in report.items() if k not in _HEAD}, *report["other_runs"]]


def read_runs(file: Path) -> list[Run]:
    report = read_json(file)
    try:
        if report["format"] == FORMAT and report["format_version"] > FORMAT_VERSION:
            raise DataError(f"{file} was written by a newer cwatr: upgrade")
        runs = runs_of(report)
        sections(runs)
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(f"{file} is not a report of `cwatr bench --json` ({error!r})") from error
    return runs


def title(run: Run) -> str:
    backend = f"{run['device']} {run['precision']}"
    return ", ".join(filter(None, [run.get("file"), run.get("model_name"), backend]))


def number(value: Any) -> str:
    """To about three digits."""
    if isinstance(value, tuple):
        return " / ".join(map(number, value))
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 + (abs(value) < 10)}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def header(runs: Sequence[Run]) -> list[str]:
    return ["", *map(title, runs), *["second / first"] * (len(runs) == 2)]


def sections(runs: Sequence[Run]) -> dict[str, list[list[str]]]:
    """A row for each figure that some run has. Two runs also get their ratio."""
    columns = [
        {x[:2]: x for x in _figures(run) if x.value not in (None, UNAVAILABLE)} for run in runs
    ]
    found: dict[str, list[list[str]]] = {}
    for section, name in dict.fromkeys(key for column in columns for key in column):
        figures = [column.get((section, name)) for column in columns]
        row = [name, *("" if x is None else str(x) for x in figures)]
        if len(runs) == 2:
            row.append("" if section == _SETUP else _ratio(*figures))
        found.setdefault(section, []).append(row)
    return found


def _ratio(first: Figure | None, second: Figure | None) -> str:
    a, b = (x and x.value for x in (first, second))
    return f"{b / a:.2f}" if isinstance(a, int | float) and isinstance(b, int | float) and a else ""


def unmeasured(runs: Sequence[Run]) -> str:
    """A sentence on the sensors that no run had, or nothing."""
    readings = {
        "power": [run["power"]["watts"] for run in runs],
        "temperature": [run["temperatures_c"] for run in runs],
    }
    missing = [name for name, each in readings.items() if all(x == UNAVAILABLE for x in each)]
    return f"No sensor was found for {' or '.join(missing)}." if missing else ""


def table(runs: Sequence[Run]) -> str:
    rows = [row for section, body in sections(runs).items() for row in ([section.upper()], *body)]
    text = tabulate(rows, header(runs), disable_numparse=True)
    return f"{text}\n{unmeasured(runs)}".rstrip()


def _figures(run: Run) -> Iterator[Figure]:
    def spread(values: Mapping[str, float]) -> tuple[float, float]:
        return values["p50"], values["p99"]

    for key, name in _PERCENTILES.items():
        yield Figure(_SPEED, f"file to caption, {name}", run["latency_ms"][key], "ms")
    for batch in run.get("batches", ()):
        yield Figure(
            _SPEED, f"batches of {batch['size']}", batch["pictures_per_second"], "pictures/s"
        )
    if paced := run.get("paced"):
        camera = f"camera at {paced['rate']:g} Hz"
        yield Figure(_SPEED, f"{camera}, median age of a caption", paced["age_ms"]["p50"], "ms")
        yield Figure(_SPEED, f"{camera}, dropped", paced["dropped"], f"of {paced['frames']} frames")
    yield Figure(_SPEED, "cold start to first caption", run["cold_start_ms"] / 1e3, "s")
    for key, name in (("cider", "captions, CIDEr"), ("ap50", "boxes, AP50")):
        yield Figure("Quality", name, run.get("quality", {}).get(key), "points")
    for stage, values in run["stages_ms"].items():
        yield Figure(_STAGES, STAGE_NAMES.get(stage, stage), spread(values), "ms")
    yield Figure(_STAGES, "one step", spread(run["token_ms"]), "ms")
    yield Figure("Resources", "peak memory on the host", run["peak_resident_mb"], "MB")
    for key, (name, unit) in _POWER.items():
        yield Figure("Resources", name, run["power"][key], unit)
    causes, heat = run["throttling"], run["temperatures_c"]
    if not isinstance(heat, str):
        yield Figure("Resources", "hottest sensor", max(heat.values()), "C")
    if not isinstance(causes, str):
        yield Figure("Resources", "throttling", ", ".join(causes) or "none")
    yield from (Figure(_SETUP, *each) for each in _setup(run))


def _setup(run: Run) -> Iterator[tuple[str, Any, str]]:
    described, timed = run["machine"], len(run["latency_ms"]["samples"])
    yield "timed", timed, f"captions of {min(run['pictures'], timed):,} pictures"
    fixed = ", fixed" if run["fixed_tokens"] else ""
    yield "mean caption length", run["tokens_per_caption"]["mean"], f"tokens{fixed}"
    yield "search", run["beams"], f"beams, {run['detail']} detail"
    yield "GPU", run["gpu"], ""
    yield "processor", described["processor"], ""
    yield "CPU use", run["threads"], f"threads on {described['cores']} cores"
    for key, name in (("board", "board"), ("jetpack", "JetPack"), ("power_mode", "power mode")):
        yield name, described[key], ""
    yield "weights", run["model"], ""
