"""Train the copying decoder: the masked token loss, then self-critical training."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.open_model import OpenModel
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder import reinforce
from cwatr.training.decoder.captioning import (
    PART,
    RECOLOURED,
    WORDS_PER_EXAMPLE,
    recoloured_captions,
)
from cwatr.training.decoder.contexts import Contexts, all_examples, rows_of
from cwatr.training.decoder.open_examples import OpenExamples
from cwatr.training.decoder.packing import pack
from cwatr.training.decoder.reward import Aims, Reward
from cwatr.training.decoder.style import plainer
from cwatr.training.engine.devices import parts
from cwatr.training.engine.loop import Task

_SWAPPED, _SWAPPED_WHEN_REINFORCED = 0.17, 0.12
# How often the decoder sees names and boxes alone. With the features always there it would say
# the nearest word of its own, and never learn to copy.
_BLIND, _BLIND_WHEN_SWAPPED = 0.08, 0.3
_AIMS = Aims(
    colour=(0.25, -0.04),
    adjective=(0.18, 0.0),
    wrong_colour=-0.35,
    borrowed_weight=0.6,
    stock=-0.25,
)


def task(model: OpenModel, corpus: Corpus, contexts: Contexts) -> Task:
    decoder, vocabulary = model.decoder, corpus.vocabulary
    examples, weights = all_examples(corpus, contexts, decoder.config.max_tokens - 1)
    batches = OpenExamples(model, corpus, contexts, examples, weights, _SWAPPED)

    def losses(items: NDArray[np.int64], random: np.random.Generator) -> Iterator[Tensor]:
        batch = batches(items, random)
        given, examples = batch.context, batch.examples
        blind = torch.tensor([_BLIND_WHEN_SWAPPED if x.swapped else _BLIND for x in examples])
        given = given._replace(sighted=(torch.rand_like(blind) >= blind)[:, None, None])
        names = given.tags.names[:, : model.config.lexicon.copied].tolist()
        encoded = []
        said = recoloured_captions(examples, given.context, vocabulary, RECOLOURED, random)
        for row, captions in enumerate(said):
            tokens = (encode_copying(plainer(x, random), names[row], vocabulary) for x in captions)
            encoded.append([each[: decoder.config.max_tokens - 1] for each in tokens])
        borrowed = torch.tensor([example.borrowed for example in examples])
        by_length = np.argsort([sum(map(len, captions)) for captions in encoded], kind="stable")
        for part in parts(by_length, PART):
            packed = pack([encoded[row] for row in part])
            memory, bias = decoder.encode(rows_of(given, part), borrowed[part])
            scores = decoder.scores(decoder(memory, bias, packed.tokens, packed.seen), memory)
            log_probs = F.log_softmax(scores, dim=-1).flatten(0, 1)
            loss = -log_probs[packed.places, packed.target_columns(decoder, memory)].sum()
            yield loss / (len(items) * WORDS_PER_EXAMPLE)

    return Task(batches.weights, losses)


def self_critical_task(model: OpenModel, corpus: Corpus, contexts: Contexts) -> Task:
    examples, weights = reinforce.weighted_examples(model, corpus, contexts, _AIMS)
    batches = OpenExamples(model, corpus, contexts, examples, weights, _SWAPPED_WHEN_REINFORCED)
    reward = Reward(corpus, examples, _AIMS)
    return Task(batches.weights, reinforce.losses_of(model.decoder, corpus, batches, reward))


def encode_copying(words: Sequence[str], names: Sequence[int], vocabulary: Vocabulary) -> list[int]:
    """Tokens, with each of the context's `names` as one, however many words it has."""
    lexicon = vocabulary.lexicon
    phrases = [form for n in names for form in (lexicon[n].plural, lexicon[n].text) if " " in form]
    text = f" {' '.join(words)} "
    for phrase in sorted(phrases, key=len, reverse=True):
        text = text.replace(f" {phrase} ", f" {phrase.replace(' ', '_')} ")
    return vocabulary.encode(word.replace("_", " ") for word in text.split())
