"""Results as the runtime gives them, from a PyTorch model and cached features: no export needed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from cwatr.models.model import Model
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines.backend import PERCEPTION_OUTPUTS, Tensors
from cwatr.runtime.output.builder import ResultBuilder
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request
from cwatr.runtime.tuning import DEFAULT_DETAIL, Tuning
from cwatr.training.data.features import FeatureCache

_REQUEST = Request(Rules(), DEFAULT_DETAIL, min_score=0, min_object_score=0)
_BATCH = 16


@torch.no_grad()
def infer(
    model: Model, tuning: Mapping[str, Any], cache: FeatureCache, rows: Sequence[int]
) -> list[Result]:
    """With default settings, but with every box."""
    vocabulary, constants = model.eval().vocabulary, Tuning.of({"tuning": tuning})
    search = Search(vocabulary, model.config.decoder.max_tokens)
    bias, build = WordBias(vocabulary, constants), ResultBuilder(vocabulary, constants)
    results = []
    for start in tqdm(range(0, len(rows), _BATCH), desc="captions", disable=len(rows) <= _BATCH):
        batch = np.array(rows[start : start + _BATCH])
        pixels = cache.pixels(batch)
        context, perception = _perceive(model, cache.features(batch), pixels)
        run, count = TorchRun(model.decoder, context, _REQUEST.rules.beams), len(batch)
        found = search(run, count, _REQUEST.rules, bias(perception, count, _REQUEST.detail))
        frames = [Frame(x, (len(x), len(x)), None) for x in pixels.cpu().numpy()]
        results += build(perception, frames, found, _REQUEST)
    return results


def _perceive(model: Model, features: Tensor, pixels: Tensor) -> tuple[Any, Tensors]:
    """The decoder's context, and what the runtime reads of the heads' outputs."""
    found = model.run_detector(features, pixels, *model.detector_inputs().values())
    outputs = dict(zip(model.detector_outputs, found, strict=True))
    scores = model.attributes(outputs["regions"], pixels, outputs["boxes"], outputs["labels"])
    outputs["attribute_scores"] = scores
    perception = {x: outputs[x].cpu().numpy() for x in PERCEPTION_OUTPUTS if x in outputs}
    return model.decoder_context(found, scores), perception


class TorchRun:
    """A PyTorch decoder, as the search sees it."""

    def __init__(self, decoder: Any, context: object, beams: int) -> None:
        self._decoder, self._inputs = decoder, dict[str, Tensor]()
        self._state = decoder.prefill(context, beams)

    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        self._inputs |= {name: torch.tensor(x) for name, x in inputs.items()}
        names = ("tokens", "parents", "position", "logit_bias", "forced")
        log_probs, tokens, *self._state = self._decoder.step(
            *(self._inputs[name] for name in names), *self._state
        )
        return log_probs.cpu().numpy(), tokens.cpu().numpy()
