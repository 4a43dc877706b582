"""Train the decoder with the masked token loss (the paper's equation 7), at every position."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.context import Context
from cwatr.models.cwatr import Decoder
from cwatr.models.layers import HIDDEN
from cwatr.models.model import Model
from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Contexts, Example, all_examples
from cwatr.training.decoder.packing import pack
from cwatr.training.engine.devices import parts
from cwatr.training.engine.loop import Task

PART = 12  # examples of like length per backward pass, so that little is padding
_MAX_PACKED = 6  # captions behind one context; attention grows with the square
RECOLOURED = 0.35
_TAG_DROPOUT = 0.1
WORDS_PER_EXAMPLE = 25.0  # the loss's scale


def task(model: Model, corpus: Corpus, contexts: Contexts, known_words: bool = False) -> Task:
    """`known_words`: the decoder can already say words that these captions lack."""
    decoder, max_words = model.decoder, model.config.decoder.max_tokens - 1
    assert isinstance(decoder, Decoder)
    recoloured = RECOLOURED if decoder.config.attributes else 0
    examples, weights = all_examples(corpus, contexts, max_words)
    unsaid = _unsaid(examples, corpus.vocabulary) * (not known_words)
    lengths = np.array([sum(map(len, example.captions)) for example in examples])

    def losses(items: NDArray[np.int64], random: np.random.Generator) -> Iterator[Tensor]:
        items = items[np.argsort(lengths[items], kind="stable")]
        for part in parts(items, PART):
            batch = [examples[item] for item in part]
            context = contexts[[random.choice(example.pictures) for example in batch]]
            context.tag_scores.mul_(torch.rand_like(context.tag_scores) > _TAG_DROPOUT)
            captions = recoloured_captions(batch, context, corpus.vocabulary, recoloured, random)
            packed = pack([[*map(corpus.vocabulary.encode, each)] for each in captions])
            is_borrowed = torch.tensor([example.borrowed for example in batch])
            states = decoder(*decoder.encode(context, is_borrowed), packed.tokens, packed.seen)
            logits = decoder.logits(states.flatten(0, 1)[packed.places]) + unsaid
            loss = F.cross_entropy(logits, packed.targets, reduction="sum")
            yield loss / (len(items) * WORDS_PER_EXAMPLE)

    return Task(weights, losses)


def _unsaid(examples: Sequence[Example], vocabulary: Vocabulary) -> Tensor:
    """A bias that takes the names of novel objects out of the loss.

    As no caption has them, they would be wrong everywhere, and the decoder would unlearn them.
    """
    said = {word for example in examples for words in example.captions for word in words}
    names = {word for name in (*vocabulary.classes, *vocabulary.tags) for word in split_words(name)}
    bias = torch.zeros(len(vocabulary.words))
    bias[sorted(set(vocabulary.find(names)) - set(vocabulary.encode(said)))] = HIDDEN
    return bias


def recoloured_captions(
    examples: Sequence[Example],
    context: Context,
    vocabulary: Vocabulary,
    recoloured: float,
    random: np.random.Generator,
) -> list[list[list[str]]]:
    """Each example's captions. Colours may change, in them and in `context`, to match.

    Region features hint at colour too. Recolouring both the attribute and the caption at times
    teaches the decoder to take its colours from the attributes.
    """
    slots, scores = context.attributes.tolist(), context.attribute_scores.tolist()
    rows = zip(examples, slots, scores, context.labels.tolist(), strict=True)
    captions = [_recoloured(*row, vocabulary, recoloured, random) for row in rows]
    context.attributes.copy_(torch.tensor(slots))
    context.attribute_scores.copy_(torch.tensor(scores))
    return captions


def _recoloured(
    example: Example,
    slots: list[int],
    scores: list[float],
    labels: Sequence[int],
    vocabulary: Vocabulary,
    recoloured: float,
    random: np.random.Generator,
) -> list[list[str]]:
    names, classes = vocabulary.attributes, vocabulary.classes
    captions = example.captions
    if len(captions) > _MAX_PACKED:
        captions = [captions[i] for i in random.permutation(len(captions))[:_MAX_PACKED]]
    wanted = dict(example.colours)
    for slot, label in enumerate(labels[: len(slots)]):
        if label < len(classes) and (name := wanted.pop(classes[label], None)) in names:
            slots[slot], scores[slot] = names.index(name), random.uniform(0.4, 1)
    if random.random() >= recoloured:
        return captions

    given = [names[a] if s else "" for a, s in zip(slots, scores, strict=True)]
    said = {english.attribute_of(word) for words in captions for word in words}
    for slot, name in enumerate(given):
        prefix, _, old = name.rpartition(" ")
        if old in english.COLOURS and old in said:
            new = str(random.choice(english.COLOURS))
            changed = f"{prefix} {new}".strip()
            if changed in names and changed not in given and new not in said:
                slots[slot] = names.index(changed)
                return [_replaced(words, old, new) for words in captions]
    return captions


def _replaced(words: list[str], old: str, new: str) -> list[str]:
    result = list(words)
    for index, word in enumerate(words):
        if english.attribute_of(word) == old:
            result[index] = new
            if index and words[index - 1] in ("a", "an"):
                result[index - 1] = english.article(new)
    return result
