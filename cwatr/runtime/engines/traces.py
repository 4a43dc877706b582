"""Record what the graphs compute for a picture, and measure how far another form strays."""

from collections.abc import Iterator, Sequence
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


def difference(bundle: Bundle, expected: Tensors, found: Tensors) -> float:
    """The worst output's error, as a fraction of that output's size. NaN counts as infinite."""
    if any(np.isnan(found[name]).any() for name in expected):
        return np.inf
    errors: list[float] = []
    if "features" in expected:
        errors += _tap_errors(bundle, expected["features"], found["features"])
    for name in expected.keys() - RANKED - {"features"}:
        kept = expected[name] > MASKED_BELOW
        errors.append(_error(expected[name][kept], found[name][kept]))
    if "boxes" in expected:  # each of the best boxes must turn up somewhere, with its label
        boxes, labels = expected["boxes"][:, :_BEST_BOXES], expected["labels"][:, :_BEST_BOXES]
        apart = np.abs(boxes[:, :, None] - found["boxes"][:, None]).max(axis=-1)
        apart += labels[:, :, None] != found["labels"][:, None]
        errors.append(np.median(apart.min(axis=-1)))
    if "candidates" in expected:  # and so must the best word
        offered = expected["candidates"][..., :1] == found["candidates"]
        errors.append(1 - offered.any(axis=-1).mean())
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def each_difference(bundle: Bundle, expected: Tensors, found: Tensors) -> list[float]:
    """The `difference` for each picture of a batch."""
    count = len(next(iter(expected.values())))
    return [
        difference(bundle, *({n: x[n][row : row + 1] for n in expected} for x in (expected, found)))
        for row in range(count)
    ]


def second_worst(errors: Sequence[float]) -> float:
    """Of several pictures. Rounding may tip a close choice in one, but a fault spoils more."""
    *_, second, worst = sorted(errors)
    return worst if worst == np.inf else second


def _tap_errors(bundle: Bundle, expected: NDArray[Any], found: NDArray[Any]) -> Iterator[float]:
    """Each layer's features are judged alone, or large ones would hide the error of small ones."""
    backbone = bundle.manifest["config"]["backbone"]
    taps, merge = backbone["taps"], backbone.get("merge")
    parts = (np.split(each, len(taps), axis=-1) for each in (expected, found))
    for tap, wanted, given in zip(taps, *parts, strict=True):
        if merge and tap > merge[0]:  # a patch between two tokens may join either, and then leaps
            errors = np.linalg.norm(given - wanted, axis=-1) / np.linalg.norm(wanted, axis=-1)
            yield from (errors[:, 0].max(), np.median(errors[:, 1:], axis=-1).max())
        else:
            yield _error(wanted, given)


def _error(expected: NDArray[Any], found: NDArray[Any]) -> float:
    return _rms(found - expected) / max(_rms(expected), 0.02)


def _rms(values: NDArray[Any]) -> float:
    return float(np.sqrt(np.square(values, dtype=float).sum() / max(values.size, 1)))
