"""A benchmark's report as one HTML page, with its plots inside."""

import base64
import io
import json
from collections.abc import Sequence
from html import escape

import numpy as np
from matplotlib.figure import Figure

from cwatr.bench.report import Run, table, title

_HEAD = """<!doctype html><meta charset="utf-8"><title>cwatr bench</title><style>
body {font: 15px system-ui; margin: 2em auto; max-width: 70em} img {width: 100%}
td, th {padding: .15em 1em; text-align: left} tr:nth-child(even) {background: #f3f3f3}
</style><h1>cwatr bench</h1>"""


def page(runs: Sequence[Run]) -> str:
    plots = base64.b64encode(_plots(runs)).decode()
    details = [
        {name: run[name] for name in ("machine", "clocks_mhz", "temperatures_c")} for run in runs
    ]
    return "\n".join(
        [
            _HEAD,
            f'<img alt="Latency and its stages" src="data:image/svg+xml;base64,{plots}">',
            table(runs, "html"),  # tabulate escapes the cells
            f"<h2>Machine</h2><pre>{escape(json.dumps(details, indent=1))}</pre>",
        ]
    )


def _plots(runs: Sequence[Run]) -> bytes:
    swept = [run for run in runs if run.get("batches")]
    figure = Figure((12, 4), layout="constrained")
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
    spread.legend()
    below = np.zeros(len(runs))
    for stage in runs[0]["stages_ms"]:
        means = [run["stages_ms"][stage]["mean"] for run in runs]
        stages.bar(range(len(runs)), means, 0.6, below, label=stage)
        below += means
    stages.set(ylabel="Mean time (ms)", xticks=range(len(runs)), xticklabels=names)
    stages.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
    for axes in sweep:
        axes.set(xlabel="Batch size", ylabel="Pictures a second", ylim=(0, None))
    data = io.BytesIO()
    figure.savefig(data, format="svg")
    return data.getvalue()
