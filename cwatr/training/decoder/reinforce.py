"""Self-critical training: sample captions, and favour those with the higher reward."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cwatr.evaluation.captions import Cider
from cwatr.evaluation.chair import Chair
from cwatr.evaluation.language import attribute_words, repeats_phrase
from cwatr.models.context import Context
from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.runtime.text.english import GROUP_OF
from cwatr.runtime.text.vocabulary import END, PAD, SPECIAL_WORDS, START
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Contexts, Example, borrowed_examples, own_examples
from cwatr.training.decoder.packing import pack
from cwatr.training.engine.loop import Task

_SAMPLES = 5
_PART = 12
_TEMPERATURE = 0.9
# A bonus for unlikely samples, or they soon become alike and teach nothing. Without its cap,
# twenty random words would earn as much as a good caption.
_ENTROPY, _MOST_NATS = 0.005, 20.0
_ABSENT_OBJECT, _REPEAT = -0.25, -0.3
_STOP = SPECIAL_WORDS[END]  # scored as a word, or "with a" would be a cheap way to end

# From pictures to the rows of the contexts that stand for them.
View = Callable[[NDArray[np.int64], np.random.Generator], NDArray[np.int64]]


@dataclass(frozen=True)
class Aims:
    # For an attribute that a reference names, and for one that none does. CIDEr alone would teach
    # it to name none, as most references leave them out.
    colour: tuple[float, float] = (0.2, -0.03)
    adjective: tuple[float, float] = (0.12, 0.0)
    borrowed_weight: float = 0.4


_FIRST_AIMS = Aims()


class Reward:
    def __init__(self, corpus: Corpus, examples: Sequence[Example], aims: Aims) -> None:
        # A lone caption would make every n-gram look rarer than it is among several.
        most = max(len(example.captions) for example in examples)
        self._cider = Cider(
            [_references(e) for e in examples if 2 * len(e.captions) > min(most, 5)]
        )
        self._chair, self._pictures = Chair(corpus.vocabulary.classes), corpus.pictures
        self._aims = aims

    def __call__(self, drawn: list[list[str]], example: Example, picture: int) -> list[float]:
        rewards = self._cider.scores([[*words, _STOP] for words in drawn], _references(example))
        true = {name for words in example.captions for name in attribute_words(words)}
        sample = self._pictures[picture]
        present = self._chair.present(sample)
        present.update(label for words in example.captions for label in self._chair.named(words))
        for index, words in enumerate(drawn):
            for name in sorted(set(attribute_words(words))):
                if GROUP_OF[name] != "action":
                    is_colour = GROUP_OF[name] == "colour"
                    right, other = self._aims.colour if is_colour else self._aims.adjective
                    rewards[index] += right if name in true else other
            absent = sample.boxed and not present.issuperset(self._chair.named(words))
            rewards[index] += _ABSENT_OBJECT * absent + _REPEAT * repeats_phrase(words)
        return rewards


def task(
    model: Model,
    corpus: Corpus,
    contexts: Contexts,
    aims: Aims = _FIRST_AIMS,
    view: View = lambda pictures, _: pictures,
) -> Task:
    decoder, vocabulary = model.decoder, corpus.vocabulary
    assert isinstance(decoder, Decoder)
    own, own_weights = own_examples(corpus, decoder.config.max_tokens - 1)
    borrowed, borrowed_weights = borrowed_examples(corpus, contexts, decoder.config.max_tokens - 1)
    examples = own + borrowed
    reward = Reward(corpus, examples, aims)

    def losses(items: NDArray[np.int64], random: np.random.Generator) -> Iterator[Tensor]:
        decoder.eval()  # dropout would make the scored model differ from the one that sampled
        pictures = np.array([random.choice(examples[item].pictures) for item in items])
        views = view(pictures, random)
        drawn = sample_captions(decoder, contexts[views], _SAMPLES)
        by_size = np.argsort([sum(map(len, set(row))) for row in drawn], kind="stable")
        for part in np.array_split(by_size, max(1, len(items) // _PART)):
            context = contexts[views[part]]
            packed = pack([drawn[row] for row in part])
            states = decoder(*decoder.encode(context), packed.tokens, packed.seen).flatten(0, 1)
            places, place_of = packed.places.unique(return_inverse=True)
            # Exactly the distribution that was sampled. Any other has words that are never drawn,
            # and the loss would fall without end by moving a bad caption's share to those.
            allowed = decoder.next_word(states[places], packed.tokens.ravel()[places])
            log_probs = (allowed.float() / _TEMPERATURE).log_softmax(-1)
            totals = log_probs.new_zeros(len(part) * _SAMPLES)
            # A caption cut at the length limit may have an end that the rules forbid.
            each = log_probs[place_of, packed.targets].clamp(min=-30)
            totals = totals.index_add(0, packed.captions, each)
            totals = totals.reshape(-1, _SAMPLES)
            said = [[vocabulary.decode(tokens).split() for tokens in drawn[row]] for row in part]
            scored = [*map(reward, said, [examples[i] for i in items[part]], pictures[part])]
            rewards = totals.new_tensor(scored) - _ENTROPY * totals.detach().clamp(min=-_MOST_NATS)
            advantages = rewards - rewards.mean(1, keepdim=True)
            yield -(advantages * totals).sum() / (len(items) * _SAMPLES)

    # One reference makes a noisy reward, so pictures with several are drawn more.
    counts = np.array([len(example.captions) for example in examples])
    weights = np.concatenate([own_weights, borrowed_weights * aims.borrowed_weight])
    return Task(weights * (counts / counts.mean()).clip(max=3) ** 1.2, losses)


def _references(example: Example) -> list[list[str]]:
    return [[*words, _STOP] for words in example.captions]


@torch.no_grad()
def sample_captions(decoder: Decoder, context: Context, count: int) -> list[list[tuple[int, ...]]]:
    """Each picture's samples, without their end tokens."""
    steps = decoder.config.max_tokens - 1
    drawn = torch.full((len(context.tags), count, steps), PAD)
    rows = torch.arange(len(drawn))
    tokens = torch.full_like(drawn[..., 0], START)
    state = decoder.prefill(context, count)
    for position in torch.arange(steps):
        parents = torch.arange(count).expand_as(tokens)
        log_probs, state = decoder.advance(tokens, parents, position[None], state)
        shares = (log_probs.float() / _TEMPERATURE).softmax(-1).cumsum(-1)
        picks = torch.searchsorted(shares, torch.rand_like(shares[..., :1]) * shares[..., -1:])
        tokens = picks[..., 0].masked_fill((tokens == END) | (tokens == PAD), PAD)
        drawn[rows, :, position] = tokens
        going = (tokens > END).any(1)
        if not going.any():
            break
        if not going.all():
            rows, tokens, state = rows[going], tokens[going], [each[going] for each in state]
    return [[tuple(t for t in tokens if t > END) for tokens in row] for row in drawn.tolist()]
