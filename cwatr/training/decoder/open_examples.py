"""The copying decoder's training batches: real captions, and captions with a name swapped in."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cwatr.models.copying import OpenContext
from cwatr.models.open_model import OpenModel
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Batch, Contexts, Example
from cwatr.training.decoder.imagining import Imagination
from cwatr.training.decoder.swapping import Swapper


class OpenExamples:
    """The first items are the examples; the others are the lexicon's names, to be swapped in."""

    def __init__(
        self,
        model: OpenModel,
        corpus: Corpus,
        contexts: Contexts,
        examples: Sequence[Example],
        weights: NDArray[np.float64],
        swapped: float,
    ) -> None:
        """`swapped` is the share of draws that are swaps."""
        self._model, self._contexts, self._examples = model, contexts, examples
        self._table = model.tagger.table()
        self._swapper = Swapper(model, examples, contexts.stored.tags)
        self._imagination = Imagination(model, corpus, contexts.stored) if corpus.texts else None
        names = self._swapper.weights / max(self._swapper.weights.sum(), 1)
        self.weights = np.concatenate([weights, names * weights.sum() * swapped / (1 - swapped)])

    @torch.no_grad()
    def __call__(self, items: NDArray[np.int64], random: np.random.Generator) -> Batch[OpenContext]:
        count, lexicon = len(self._examples), self._model.vocabulary.lexicon
        swaps = {
            row: self._swapper.draw(item - count, random)
            for row, item in enumerate(items.tolist())
            if item >= count
        }
        examples = [
            swaps[row].example if row in swaps else self._examples[item]
            for row, item in enumerate(items.tolist())
        ]
        picks = zip(examples, random.random(len(examples)), strict=True)
        pictures = np.array([x.pictures[int(pick * len(x.pictures))] for x, pick in picks])
        context = self._contexts[self._contexts.views(pictures, random)]
        texts = {row: x.text for row, x in enumerate(examples) if x.text is not None}
        with torch.autocast(context.scene.device.type, enabled=False):
            if texts and self._imagination:
                rows = [*texts]
                self._imagination.move(context, rows, [*texts.values()], pictures[rows], random)
            if swaps:
                self._swapper.shift(context, swaps)
        given = self._model.with_tags(context, self._table)
        names = given.tags.names[:, : self._model.config.lexicon.copied].tolist()
        for row, swap in swaps.items():
            alike = (x for x in names[row] if lexicon[x].category == lexicon[swap.name].category)
            captions = self._swapper.captions(swap, next(alike, swap.name))
            examples[row] = replace(swap.example, captions=captions, swapped=True)
        return Batch(given, examples, pictures)
