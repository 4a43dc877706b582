"""A benchmark's report as one HTML page, with its plots inside."""

import base64
import io
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from cwatr.bench.machine import UNAVAILABLE
from cwatr.bench.report import STAGE_NAMES, Run, header, number, sections, title, unmeasured

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body {font: 15px/1.5 system-ui, sans-serif; margin: 2em auto; max-width: 62em; padding: 0 1em}
h1 {font-size: 1.6em; margin-bottom: 0} img {width: 100%} small, .about {color: #555}
.cards {display: flex; flex-wrap: wrap; gap: 1em; margin: 1.5em 0}
.cards div {background: #f2f5f9; border-radius: 8px; flex: 1 1 12em; padding: .8em 1.2em}
.cards b {display: block; font-size: 2.2em; line-height: 1.2} .table {overflow-x: auto}
table {border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100%}
td, th {border-bottom: 1px solid #e4e4e4; padding: .25em .8em; text-align: right}
td:first-child, tbody th {text-align: left} tbody th {padding-top: 1.2em}
</style>"""
_METHOD = """One picture at a time is read from its file, decoded, resized and captioned, with its
objects and their attributes. Five captions warm the model up first. The stages come from a second
pass that waits after each of them, so on a GPU their sum is above the total."""


def page(runs: Sequence[Run]) -> str:
    machines = [run["machine"] for run in runs]
    heading = escape(f"cwatr on {' and '.join(dict.fromkeys(map(_hardware, runs)))}")
    software = dict.fromkeys(
        ", ".join([*(f"{name} {x}" for name, x in each["versions"].items()), each["system"]])
        for each in machines
    )
    plots = base64.b64encode(_plots(runs)).decode()
    return "\n".join(
        [
            f"{_HEAD}<title>{heading}</title><h1>{heading}</h1>",
            '<p class="about">Time from a picture file to its caption, by <code>cwatr bench</code>',
            f'<div class="cards">{"".join(map(_card, runs))}</div>',
            f'<img alt="Latency and its stages" src="data:image/svg+xml;base64,{plots}">',
            f'<div class="table">{_table(runs)}</div>',
            f"<h2>Method</h2><p>{_METHOD} {unmeasured(runs)}",
            *(f"<p><small>{escape(line)}</small>" for line in software),
        ]
    )


def _hardware(run: Run) -> str:
    board = run["machine"]["board"]
    return str(board if board != UNAVAILABLE else run["gpu"] or run["machine"]["processor"])


def _card(run: Run) -> str:
    median, slow = (escape(number(run["latency_ms"][name])) for name in ("p50", "p99"))
    return (
        f"<div>{escape(title(run))}<b>{median} ms</b>"
        f"<small>median; 99% within {slow} ms</small></div>"
    )


def _table(runs: Sequence[Run]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}" for cell in cells)

    names = header(runs)
    lines = [f"<table><thead>{row('th', names)}<tbody>"]
    for section, rows in sections(runs).items():
        lines += [f'<tr><th colspan="{len(names)}">{section}', *(row("td", x) for x in rows)]
    return "\n".join([*lines, "</table>"])


def _plots(runs: Sequence[Run]) -> bytes:
    swept = [run for run in runs if run.get("batches")]
    figure = Figure((10, 3.6), layout="constrained")
    spread, stages, *sweep = figure.subplots(1, 3 if swept else 2, squeeze=False)[0]
    names = [title(run).replace("$", r"\$") for run in runs]
    for run, name in zip(runs, names, strict=True):
        samples = np.sort(run["latency_ms"]["samples"])
        spread.step(
            samples, np.linspace(100 / len(samples), 100, len(samples)), where="post", label=name
        )
        if batches := run.get("batches"):
            sizes, rates = (
                [row[key] for row in batches] for key in ("size", "pictures_per_second")
            )
            sweep[0].plot(sizes, rates, "o-", label=name)
    spread.set(
        xlabel="File to caption (ms)", ylabel="Captions within that time (%)", xlim=(0, None)
    )
    spread.legend(loc="lower right", frameon=False)
    below = np.zeros(len(runs))
    for stage in runs[0]["stages_ms"]:
        means = [run["stages_ms"][stage]["mean"] for run in runs]
        stages.bar(range(len(runs)), means, 0.6, below, label=STAGE_NAMES.get(stage, stage))
        below += means
    labels = [name.replace(", ", "\n") for name in names]
    stages.set(ylabel="Mean time (ms)", xticks=range(len(runs)), xticklabels=labels)
    stages.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True, frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    for axes in sweep:
        axes.set(xlabel="Batch size", ylabel="Pictures a second", ylim=(0, None))
    data = io.BytesIO()
    figure.savefig(data, format="svg")
    return data.getvalue()
