"""The decoder's training examples: captions behind the context that the heads predict."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Generic

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cwatr.data.phrases import clean_caption, mentions
from cwatr.data.samples import Sample
from cwatr.models.context import Context
from cwatr.models.decoding import C
from cwatr.models.model import Model
from cwatr.models.open_model import OpenModel
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.augmentation import Views
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.tfidf import Documents
from cwatr.training.engine.devices import mixed_precision

_LENDERS = 4  # pictures that a sample without one may borrow from
_VIEWS = 4  # of a picture, itself included
_ZOOM = 0.8, 1.0  # a smaller view would often lose what the captions name


@dataclass(frozen=True)
class Example:
    captions: list[list[str]]
    pictures: Sequence[int]  # its own, or those that resemble it
    borrowed: bool
    colours: dict[str, str]  # if borrowed: the colour that the captions give to each class
    swapped: bool = False  # a name has taken the place of one of its own
    text: int | None = None  # its place in `Corpus.texts`, if its context is imagined


@dataclass(frozen=True)
class Batch(Generic[C]):
    context: C
    examples: list[Example]
    pictures: NDArray[np.int64]


def rows_of(context: C, rows: NDArray[np.int64]) -> C:
    """Of every tensor in a context, however it is nested."""
    index = torch.as_tensor(rows)
    chosen: C = tree_map_only(Tensor, lambda x: x[index], context)
    return chosen


class Contexts:
    """Every picture's predicted context, with the features in FP16 to halve the memory."""

    @torch.no_grad()
    def __init__(self, model: Model, corpus: Corpus, augmented: bool = False) -> None:
        """`augmented` adds rows for other views, after those of the pictures themselves."""
        count, views = len(corpus.pictures), _VIEWS if augmented else 1
        self._view_starts = count * np.arange(views)
        self.fields: list[Tensor] = []
        table = [model.tagger.table()] if isinstance(model, OpenModel) else []
        for start in self._view_starts:
            torch.manual_seed(start)
            for batch in corpus.sweep(np.arange(count), "contexts"):
                loaded = corpus.load(batch, Views.random(len(batch), *_ZOOM) if start else None)
                with mixed_precision(on_cpu=True) if table else nullcontext():
                    context = model.perceive(*loaded, *table)
                self.fields = self.fields or [
                    torch.empty(views * count, *x.shape[1:], dtype=_stored_type(x)) for x in context
                ]
                for field, values in zip(self.fields, context, strict=True):
                    field[start + batch[0] : start + batch[-1] + 1] = values

    def views(self, pictures: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        """A row for each picture."""
        return pictures + random.choice(self._view_starts, len(pictures))

    @property
    def stored(self) -> Context:
        return Context(*self.fields)

    def __getitem__(self, pictures: Sequence[int] | NDArray[np.int64]) -> Context:
        rows = torch.as_tensor(pictures)
        return Context(
            *(x[rows].float() if x.is_floating_point() else x[rows] for x in self.fields)
        )


def _stored_type(values: Tensor) -> torch.dtype:
    if not values.is_floating_point():
        return values.dtype
    return torch.half if values.ndim == 3 else torch.float


def all_examples(
    corpus: Corpus, contexts: Contexts, max_words: int, borrowed_weight: float = 1.0
) -> tuple[list[Example], NDArray[np.float64]]:
    """With and without a picture of their own, and how often to draw each."""
    own, own_weights = own_examples(corpus, max_words)
    borrowed, borrowed_weights = borrowed_examples(corpus, contexts, max_words)
    return own + borrowed, np.concatenate([own_weights, borrowed_weights * borrowed_weight])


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
    cleaned = (usable_captions(text, corpus.vocabulary, max_words) for text in corpus.texts)
    usable = [(place, captions) for place, captions in enumerate(cleaned) if captions]
    texts = [corpus.texts[place] for place, _ in usable]
    if not texts:
        return [], np.empty(0)
    stored = Context(*(field[: len(corpus.pictures)] for field in contexts.fields))
    seen, said = (_keywords if corpus.vocabulary.lexicon else _tags)(corpus, stored, texts)

    def profile(samples: Sequence[Sample], words: Tensor) -> Tensor:
        sizes = torch.as_tensor(corpus.class_areas(samples)) ** 0.4
        return torch.cat([0.7 * F.normalize(sizes), F.normalize(words)], dim=1)

    offered, wanted = profile(corpus.pictures, seen), profile(texts, said)
    count = min(_LENDERS, len(offered))
    lenders = torch.cat([(part @ offered.T).topk(count).indices for part in wanted.split(512)])
    examples = []
    for (place, captions), pictures in zip(usable, lenders.tolist(), strict=True):
        colours = {
            label: name
            for words in captions
            for label, names in mentions(words, corpus.nouns).items()
            for name in sorted(names)
            if english.is_colour(name.split()[-1])
        }
        text = place if corpus.vocabulary.lexicon else None
        examples.append(Example(captions, pictures, borrowed=True, colours=colours, text=text))
    # They are for what the pictures lack, so those of common things are drawn less.
    return examples, (corpus.rarity(texts) - 0.8).clip(max=1.5)


def _tags(corpus: Corpus, stored: Context, texts: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """The tags that each picture has and that each text names, with rare ones counting more."""
    tags = torch.zeros(len(corpus.pictures), len(corpus.vocabulary.tags))
    tags.scatter_(1, stored.tags, stored.tag_scores**2)
    rareness = -tags.mean(0).clamp(min=1e-4).log()
    return tags * rareness, corpus.tags(texts).float() * rareness


def _keywords(corpus: Corpus, stored: Context, texts: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """The same with keywords, as a lexicon's names are seldom those that captions use."""
    documents, words = (
        Documents([text.captions for text in texts], stem=True),
        corpus.vocabulary.keywords,
    )
    scores = documents.scores(words, [*map(documents.idf, words)])
    return stored.keyword_scores, torch.as_tensor(scores.toarray()).float()


def usable_captions(sample: Sample, vocabulary: Vocabulary, max_words: int) -> list[list[str]]:
    cleaned = map(clean_caption, sample.captions)
    return [words for words in cleaned if 0 < len(vocabulary.encode(words)) <= max_words]
