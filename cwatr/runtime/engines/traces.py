"""Record what the graphs compute for a picture, and measure how far another form strays."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.engines.cpu import CpuBackend, CpuGraph, CpuRun
from cwatr.runtime.store.bundle import Bundle

# Outputs in the order of another, so that a near tie there reorders them.
RANKED = {
    **dict.fromkeys(("boxes", "labels", "regions"), "scores"),
    **dict.fromkeys(("names", "name_logits", "name_forms", "name_embeddings"), "tag_scores"),
    "candidates": "log_probs",
}
MASKED_BELOW = -1e3
_BEST_BOXES = 5


@dataclass(frozen=True)
class Call:
    graph: str
    inputs: Tensors
    outputs: Tensors


def record(bundle: Bundle, backend: CpuBackend, pixels: NDArray[np.uint8]) -> list[Call]:
    """Every run of a graph while one picture [side, side, 3] is really captioned."""
    calls = []

    def run(name: str, graph: CpuGraph, tensors: Tensors) -> Tensors:
        calls.append(Call(name, graph.inputs_from(tensors), graph(tensors)))
        return calls[-1].outputs

    taps = {name: partial(run, name, graph) for name, graph in backend.graphs.items()}
    search = Search(bundle.vocabulary, bundle.max_tokens)
    search(CpuRun(taps, pixels[None]), 1, Rules())
    return calls


def difference(expected: Tensors, found: Tensors) -> float:
    """The worst output's error, as a fraction of that output's size. NaN counts as infinite."""
    errors = []
    for name in expected.keys() - RANKED:
        kept = expected[name] > MASKED_BELOW
        wanted = expected[name][kept]
        errors.append(_rms(found[name][kept] - wanted) / max(_rms(wanted), 0.02))
    if "boxes" in expected:  # each of the best boxes must turn up somewhere, with its label
        boxes, labels = expected["boxes"][:, :_BEST_BOXES], expected["labels"][:, :_BEST_BOXES]
        apart = np.abs(boxes[:, :, None] - found["boxes"][:, None]).max(axis=-1)
        apart += labels[:, :, None] != found["labels"][:, None]
        errors.append(np.median(apart.min(axis=-1)))
    if "candidates" in expected:  # and so must the best word
        offered = expected["candidates"][..., :1] == found["candidates"]
        errors.append(1 - offered.any(axis=-1).mean())
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def _rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values, dtype=float).sum() / max(values.size, 1)))
