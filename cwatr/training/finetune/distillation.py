"""Fine-tuning keeps what a model knew by distilling the old one on rehearsed scenes."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.context import Context
from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.training.decoder.packing import pack
from cwatr.training.decoder.reinforce import sample_captions
from cwatr.training.engine.loop import Task
from cwatr.training.finetune.rehearsal import Rehearsal
from cwatr.training.heads.keywords import keyword_loss

_REHEARSED_PER_ITEM = {"detector": 1, "tagger": 1, "keywords": 1, "decoder": 2}
_PART = 8

Distil = Callable[[NDArray[np.int64], np.random.Generator], Tensor]


class Distillation:
    def __init__(
        self, old: Model, model: Model, paces: dict[str, Tensor], memory: Rehearsal
    ) -> None:
        self._old, self._model, self._paces, self._memory = old, model, paces, memory

    def rehearsed(self, stage: str, task: Task) -> Task:
        """The task, with a loss that holds the stage's part to the old model's outputs."""
        distil = self._decoder() if stage == "decoder" else getattr(self, f"_{stage}")

        def losses(items: NDArray[np.int64], random: np.random.Generator) -> Iterator[Tensor]:
            self._model.keywords.eval()  # its batch statistics are those of the first data
            yield from task.losses(items, random)
            count = len(items) * _REHEARSED_PER_ITEM[stage]
            scenes = random.integers(len(self._memory), size=count)
            for part in np.array_split(scenes, max(1, count // _PART)):
                yield distil(part, random) / len(items)

        paces = [
            (self._model.get_parameter(name), pace)
            for name, pace in self._paces.items()
            if name.startswith(f"{stage}.")
        ]
        return replace(task, losses=losses, paces=paces)

    def _features(
        self, scenes: NDArray[np.int64], random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        features, pixels = self._memory.load(scenes, random)
        return self._model.standardize(features), pixels

    def _detector(self, scenes: NDArray[np.int64], random: np.random.Generator) -> Tensor:
        inputs = self._features(scenes, random)
        with torch.no_grad():
            old_logits, old_boxes = self._old.detector.dense(*inputs)
        logits, boxes = self._model.detector.dense(*inputs)
        if self._old.vocabulary.lexicon:  # its last logit is no class's, and new ones go last here
            known = old_logits.shape[-1] - 1
            logits = torch.cat([logits[..., :known], logits[..., -1:], logits[..., known:-1]], -1)
        sure = old_logits.amax(-1, keepdim=True).sigmoid()
        sizes = (old_boxes[..., 2:] - old_boxes[..., :2]).repeat(1, 1, 2)
        return (_kept(logits, old_logits) + (sure * (boxes - old_boxes).abs() / sizes).sum()) / 6

    def _tagger(self, scenes: NDArray[np.int64], random: np.random.Generator) -> Tensor:
        features, _ = self._features(scenes, random)
        with torch.no_grad():
            old = self._old.tagger(features)
        return _kept(self._model.tagger(features), old)

    def _keywords(self, scenes: NDArray[np.int64], random: np.random.Generator) -> Tensor:
        summaries = self._features(scenes, random)[0][:, :1]
        with torch.no_grad():
            old = self._old.keywords(summaries)
        raw = self._model.keywords.raw(summaries)
        return keyword_loss(raw, _widened(old, raw), self._model.keywords.binary) * len(scenes)

    @torch.no_grad()
    def _decoder(self) -> Distil:
        """Each decoder reads its own heads' context, and both read the old one's captions."""
        old, new = self._old.decoder, self._model.decoder
        assert isinstance(old, Decoder)
        assert isinstance(new, Decoder)
        random, perceived, captions = np.random.default_rng(0), [], []
        torch.manual_seed(0)
        for part in np.array_split(np.arange(len(self._memory)), 1 + len(self._memory) // 24):
            inputs = self._memory.load(part, random)
            perceived.append([*self._old.perceive(*inputs), *self._model.perceive(*inputs)])
            captions += sample_captions(old, Context(*perceived[-1][: len(Context._fields)]), 2)
        fields = [torch.cat(each) for each in zip(*perceived, strict=True)]

        @torch.enable_grad()
        def distil(scenes: NDArray[np.int64], _: np.random.Generator) -> Tensor:
            chosen, half = [x[torch.as_tensor(scenes)] for x in fields], len(Context._fields)
            packed = pack([captions[scene] for scene in scenes])

            def logits(decoder: Decoder, context: Context) -> Tensor:
                states = decoder(*decoder.encode(context), packed.tokens, packed.seen)
                return decoder.logits(states.flatten(0, 1)[packed.places.unique()])

            with torch.no_grad():
                wanted = logits(old, Context(*chosen[:half])).softmax(-1)
            said = logits(new, Context(*chosen[half:]))
            return F.cross_entropy(said, _widened(wanted, said), reduction="sum") / 12

        return distil


def _widened(old: Tensor, new: Tensor) -> Tensor:
    """The old model's probabilities, with 0 for what is new."""
    return F.pad(old, (0, new.shape[-1] - old.shape[-1]))


def _kept(logits: Tensor, old_logits: Tensor) -> Tensor:
    wanted = _widened(old_logits.sigmoid(), logits)
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
