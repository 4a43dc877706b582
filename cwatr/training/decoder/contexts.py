"""The decoder's training examples: captions behind the context that the heads predict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.data.phrases import clean_caption, mentions
from cwatr.data.samples import Sample
from cwatr.models.context import Context
from cwatr.models.model import Model
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.corpus import Corpus

_LENDERS = 4  # pictures that a sample without one may borrow from


@dataclass(frozen=True)
class Example:
    captions: list[list[str]]
    pictures: Sequence[int]  # its own, or those that resemble it
    borrowed: bool
    colours: dict[str, str]  # if borrowed: the colour that the captions give to each class


class Contexts:
    """Every picture's predicted context, with the features in FP16 to halve the memory."""

    @torch.no_grad()
    def __init__(self, model: Model, corpus: Corpus) -> None:
        count = len(corpus.pictures)
        self.fields: list[Tensor] = []
        for batch in corpus.sweep(np.arange(count), "contexts"):
            context = model.perceive(*corpus.load(batch))
            self.fields = self.fields or [
                torch.empty(count, *x.shape[1:], dtype=torch.half if x.ndim == 3 else x.dtype)
                for x in context
            ]
            for field, values in zip(self.fields, context, strict=True):
                field[batch[0] : batch[-1] + 1] = values

    def __getitem__(self, pictures: Sequence[int] | NDArray[np.int64]) -> Context:
        rows = torch.as_tensor(pictures)
        return Context(
            *(x[rows].float() if x.is_floating_point() else x[rows] for x in self.fields)
        )


def own_examples(corpus: Corpus, max_words: int) -> tuple[list[Example], NDArray[np.float64]]:
    """The captioned pictures, and how often to draw each."""
    captions = [usable_captions(sample, corpus.vocabulary, max_words) for sample in corpus.pictures]
    kept = np.flatnonzero([bool(each) for each in captions])
    examples = [Example(captions[i], [i], borrowed=False, colours={}) for i in kept.tolist()]
    return examples, corpus.rarity(corpus.pictures)[kept]


def borrowed_examples(
    corpus: Corpus, contexts: Contexts, max_words: int
) -> tuple[list[Example], NDArray[np.float64]]:
    """Samples without a picture take the context of pictures with like boxes and tags."""
    cleaned = ((text, usable_captions(text, corpus.vocabulary, max_words)) for text in corpus.texts)
    usable = [(text, captions) for text, captions in cleaned if captions]
    texts = [text for text, _ in usable]
    if not texts:
        return [], np.empty(0)
    stored = Context(*(field[: len(corpus.pictures)] for field in contexts.fields))
    tags = torch.zeros(len(corpus.pictures), len(corpus.vocabulary.tags))
    tags.scatter_(1, stored.tags, stored.tag_scores**2)
    rareness = -tags.mean(0).clamp(min=1e-4).log()

    def profile(samples: Sequence[Sample], tags: Tensor) -> Tensor:
        sizes = torch.as_tensor(corpus.class_areas(samples)) ** 0.4
        return torch.cat([0.7 * F.normalize(sizes), F.normalize(tags * rareness)], dim=1)

    offered, wanted = profile(corpus.pictures, tags), profile(texts, corpus.tags(texts).float())
    count = min(_LENDERS, len(offered))
    lenders = torch.cat([(part @ offered.T).topk(count).indices for part in wanted.split(512)])
    examples = []
    for (_, captions), pictures in zip(usable, lenders.tolist(), strict=True):
        colours = {
            label: name
            for words in captions
            for label, names in mentions(words, corpus.nouns).items()
            for name in sorted(names)
            if english.is_colour(name.split()[-1])
        }
        examples.append(Example(captions, pictures, borrowed=True, colours=colours))
    # They are for what the pictures lack, so those of common things are drawn less.
    return examples, (corpus.rarity(texts) - 0.8).clip(max=1.5)


def usable_captions(sample: Sample, vocabulary: Vocabulary, max_words: int) -> list[list[str]]:
    cleaned = map(clean_caption, sample.captions)
    return [words for words in cleaned if 0 < len(vocabulary.encode(words)) <= max_words]
