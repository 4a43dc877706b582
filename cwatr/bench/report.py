"""A benchmark's report: its stored form, and its tables."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from cwatr.bench import machine
from cwatr.data.text import read_json
from cwatr.runtime.errors import DataError

FORMAT, FORMAT_VERSION = "cwatr-bench", 1
Run = Mapping[str, Any]
_HEAD = ("format", "format_version", "other_runs")
_PERCENTILES = ("p50", "p90", "p99")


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
        rows(runs)
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(f"{file} is not a report of `cwatr bench --json` ({error!r})") from error
    return runs


def title(run: Run) -> str:
    return " ".join(filter(None, [run.get("file"), run["device"], run["precision"]]))


def rows(runs: Sequence[Run]) -> list[list[Any]]:
    """A header, then a row for each figure. Two runs also get their ratio."""
    columns = [dict(_figures(run)) for run in runs]
    table: list[list[Any]] = [["", *map(title, runs), *["second / first"] * (len(runs) == 2)]]
    for name in dict.fromkeys(name for column in columns for name in column):
        values = [column.get(name, "") for column in columns]
        if len(runs) == 2:
            first, second = values
            comparable = first and all(isinstance(x, int | float) for x in values)
            values.append(f"{second / first:.2f}" if comparable else "")
        table.append([name, *(round(x, 2) if isinstance(x, float) else x for x in values)])
    return table


def table(runs: Sequence[Run], style: str = "simple") -> str:
    return tabulate(rows(runs), "firstrow", style, disable_numparse=True)


def _figures(run: Run) -> Iterator[tuple[str, Any]]:
    def spread(values: Mapping[str, float]) -> str:
        return " / ".join(f"{values[name]:.2f}" for name in _PERCENTILES)

    for name in _PERCENTILES:
        yield f"file to caption, {name} (ms)", run["latency_ms"][name]
    for name in ("cider", "ap50"):
        if name in run.get("quality", ()):
            yield name, run["quality"][name]
    for stage, values in (*run["stages_ms"].items(), ("each token", run["token_ms"])):
        yield f"  {'all steps' if stage == 'step' else stage}, p50 / p90 / p99", spread(values)
    yield "stages over file to caption", run["stages_over_latency"]
    yield "tokens per caption", run["tokens_per_caption"]["mean"]
    yield "cold start (ms)", run["cold_start_ms"]
    yield "peak resident memory (MB)", run["peak_resident_mb"]
    if paced := run.get("paced"):
        yield f"frame age at {paced['rate']:g} Hz, p50 / p90 / p99", spread(paced["age_ms"])
        yield f"frames dropped of {paced['frames']}", paced["dropped"]
    for batch in run.get("batches", ()):
        yield f"pictures a second in batches of {batch['size']}", batch["pictures_per_second"]
    yield from ((name.replace("_", " "), value) for name, value in run["power"].items())
    causes, heat = run["throttling"], run["temperatures_c"]
    yield "throttling", causes if isinstance(causes, str) else ", ".join(causes) or "none"
    yield "hottest sensor (C)", heat if isinstance(heat, str) else max(heat.values())
    for name in ("gpu", "threads", "beams", "detail", "fixed_tokens", "pictures", "model"):
        if run[name] is not None:
            yield name.replace("_", " "), str(run[name])
    for name in ("board", "processor", "jetpack", "power_mode"):
        yield name.replace("_", " "), run["machine"][name]
