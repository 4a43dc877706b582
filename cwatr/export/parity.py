"""Check a bundle's graphs against the PyTorch model that they came from."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cwatr.export.graphs import walk
from cwatr.models.model import Model
from cwatr.runtime.engines.backend import NEXT, Tensors
from cwatr.runtime.engines.cpu import CpuGraph
from cwatr.runtime.engines.traces import RANKED, difference
from cwatr.runtime.errors import ModelError
from cwatr.runtime.pictures.reading import probe_pictures
from cwatr.runtime.store.bundle import Bundle

TOLERANCES = {"fp32": 1e-3, "fp16": 0.1, "int8-cpu": 0.5}


def check_parity(model: Model, bundle: Bundle) -> dict[str, dict[str, float]]:
    """Each graph's error in each precision, on PyTorch's own inputs. Raises if one is too large."""
    files = {variant: bundle.graphs(variant) for variant in TOLERANCES}
    errors: dict[str, dict[str, float]] = {}
    # Three pictures, because the graphs were traced with two.
    for graph in walk(model, torch.from_numpy(probe_pictures(3, bundle.side))):
        inputs = {name: value.numpy() for name, value in graph.inputs.items()}
        expected = {name.removeprefix(NEXT): x.numpy() for name, x in graph.outputs.items()}
        for variant, tolerance in TOLERANCES.items():
            found = CpuGraph(files[variant][graph.name], threads=1)(inputs)
            error = difference(expected, found)
            if variant == "fp32":
                error = max(error, _ranked_error(expected, found))
            if not error <= tolerance:
                raise ModelError(
                    f"the {graph.name} graph in {variant} differs from PyTorch by {error:.2g} "
                    f"(at most {tolerance}), so no bundle was written"
                )
            errors.setdefault(graph.name, {})[variant] = error
    return errors


def _ranked_error(expected: Tensors, found: Tensors) -> float:
    """In FP32 the order must hold too, wherever the scores are clearly apart."""
    errors = [0.0]
    for name in expected.keys() & RANKED.keys():
        clear = _untied(expected[RANKED[name]])
        # A channel that a ResNet seldom wakes is standardised to hundreds.
        size = max(1, np.abs(expected[name]).max()) if name == "regions" else 1
        errors.append(np.abs(found[name] - expected[name])[clear].max(initial=0) / size)
    return float(max(errors))


def _untied(scores: NDArray[Any]) -> NDArray[np.bool_]:
    gaps = np.abs(scores[..., None] - scores[..., None, :])
    clear: NDArray[np.bool_] = (gaps <= 1e-3 * np.abs(scores[..., None])).sum(axis=-1) == 1
    clear[..., -2:] = False  # these may tie with what was cut off
    return clear
