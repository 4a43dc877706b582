"""Check a bundle's graphs against the PyTorch model that they came from."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cwatr.export.graphs import walk
from cwatr.models.config import ModelConfig
from cwatr.models.model import Model
from cwatr.runtime.engines.backend import NEXT, Tensors
from cwatr.runtime.engines.cpu import CpuGraph
from cwatr.runtime.engines.traces import RANKED, each_difference, second_worst
from cwatr.runtime.errors import ModelError
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import Bundle

# Relative errors. On the photographs, `small` has 0.002 in FP16, and in INT8 0.03 in its heads.
TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "int8-cpu": 0.08}
# Twelve pretrained layers compound INT8's rounding: 0.15 in DINOv2, 0.24 in SigLIP, 0.22 in BERT.
_INT8_DEEP = {"dinov2": 0.25, "resnet": 0.25, "siglip": 0.35, "bert": 0.35}
_INT8_LEXICON = 0.2  # a softmax over close names magnifies it
_FP16_MERGED = 0.08  # keeping one patch in place of another moves all tokens by up to 0.04
_PHOTOS = Path(__file__).parents[1] / "bench" / "photos"


def check_parity(model: Model, bundle: Bundle) -> dict[str, dict[str, float]]:
    """Each graph's error in each precision, on PyTorch's own inputs. Raises if one is too large."""
    files = {variant: bundle.graphs(variant) for variant in TOLERANCES}
    errors: dict[str, dict[str, float]] = {}
    # Four, so not the batch size of the trace. INT8's error depends on pictures being real.
    pixels = [read_frame(photo, bundle.side).pixels for photo in sorted(_PHOTOS.glob("*.jpg"))]
    for graph in walk(model, torch.from_numpy(np.stack(pixels))):
        inputs = {name: value.numpy() for name, value in graph.inputs.items()}
        expected = {name.removeprefix(NEXT): x.numpy() for name, x in graph.outputs.items()}
        for variant in TOLERANCES:
            found = CpuGraph(files[variant][graph.name], threads=1)(inputs)
            error = second_worst(each_difference(bundle, expected, found))
            if variant == "fp32":
                error = max(error, _ranked_error(expected, found))
            if not error <= (tolerance := _tolerance(graph.name, variant, model.config)):
                raise ModelError(
                    f"the {graph.name} graph in {variant} differs from PyTorch by {error:.2g} "
                    f"(at most {tolerance}), so no bundle was written"
                )
            errors.setdefault(graph.name, {})[variant] = error
    return errors


def _tolerance(graph: str, variant: str, config: ModelConfig) -> float:
    if (graph, variant) == ("backbone", "fp16") and config.backbone.merge:
        return _FP16_MERGED
    if variant == "int8-cpu":
        if graph == "backbone":
            return _INT8_DEEP[config.backbone.kind]
        if graph in ("prefill", "step") and config.decoder.bert:
            return _INT8_DEEP["bert"]
        if graph == "detector" and config.lexicon.names:
            return _INT8_LEXICON
    return TOLERANCES[variant]


def _ranked_error(expected: Tensors, found: Tensors) -> float:
    """In FP32 the order must hold too, wherever the scores are clearly apart."""
    errors = [0.0]
    for name in expected.keys() & RANKED.keys():
        clear = _untied(expected[RANKED[name]])
        wanted, given = expected[name][clear], found[name][clear]
        if wanted.dtype.kind == "f":  # each channel against its own size, which may be hundreds
            wrong = np.abs(given - wanted) / np.abs(wanted).max(axis=0, initial=1)
        else:
            wrong = given != wanted
        errors.append(float(wrong.max(initial=0)))
    return max(errors)


def _untied(scores: NDArray[Any]) -> NDArray[np.bool_]:
    gaps = np.abs(scores[..., None] - scores[..., None, :])
    clear: NDArray[np.bool_] = (gaps <= 1e-3 * np.abs(scores[..., None])).sum(axis=-1) == 1
    clear[..., -2:] = False  # these may tie with what was cut off
    return clear
