"""Self-critical training: sample captions, and favour those with the higher reward."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.context import Context
from cwatr.models.cwatr import Decoder, Transformer
from cwatr.models.decoding import C
from cwatr.models.model import Model
from cwatr.runtime.text.vocabulary import END, PAD, START
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Batch, Contexts, Example, all_examples, rows_of
from cwatr.training.decoder.packing import pack
from cwatr.training.decoder.reward import Aims, Reward, mapped
from cwatr.training.engine.devices import parts
from cwatr.training.engine.loop import Task

_SAMPLES = 5
_PART = 12
_TEMPERATURE = 0.9
# A bonus for unlikely samples, or they soon become alike and teach nothing. Without its cap,
# twenty random words would earn as much as a good caption.
_ENTROPY, _MOST_NATS = 0.005, 20.0

# From pictures to the rows of the contexts that stand for them.
View = Callable[[NDArray[np.int64], np.random.Generator], NDArray[np.int64]]


_FIRST_AIMS = Aims()


def task(
    model: Model,
    corpus: Corpus,
    contexts: Contexts,
    aims: Aims = _FIRST_AIMS,
    view: View = lambda pictures, _: pictures,
) -> Task:
    assert isinstance(model.decoder, Decoder)
    examples, weights = weighted_examples(model, corpus, contexts, aims)

    def batches(items: NDArray[np.int64], random: np.random.Generator) -> Batch[Context]:
        pictures = np.array([random.choice(examples[item].pictures) for item in items])
        return Batch(contexts[view(pictures, random)], [examples[i] for i in items], pictures)

    return Task(weights, losses_of(model.decoder, corpus, batches, Reward(corpus, examples, aims)))


def weighted_examples(
    model: Model, corpus: Corpus, contexts: Contexts, aims: Aims
) -> tuple[list[Example], NDArray[np.float64]]:
    """One reference makes a noisy reward, so pictures with several are drawn more."""
    longest = model.config.decoder.max_tokens - 1
    examples, weights = all_examples(corpus, contexts, longest, aims.borrowed_weight)
    counts = np.array([len(example.captions) for example in examples])
    return examples, weights * (counts / counts.mean()).clip(max=3) ** 1.2


def losses_of(
    decoder: Transformer[C],
    corpus: Corpus,
    batches: Callable[[NDArray[np.int64], np.random.Generator], Batch[C]],
    reward: Reward,
) -> Callable[[NDArray[np.int64], np.random.Generator], Iterator[Tensor]]:
    score = mapped(reward)

    def losses(items: NDArray[np.int64], random: np.random.Generator) -> Iterator[Tensor]:
        decoder.eval()  # dropout would make the scored model differ from the one that sampled
        batch = batches(items, random)
        drawn = sample_captions(decoder, batch.context, _SAMPLES)
        by_size = np.argsort([sum(map(len, set(row))) for row in drawn], kind="stable")
        for part in parts(by_size, _PART):
            said = [[corpus.vocabulary.decode(x).split() for x in drawn[row]] for row in part]
            scored = score(said, [batch.examples[i] for i in part], batch.pictures[part].tolist())
            packed = pack([drawn[row] for row in part])
            memory, bias = decoder.encode(rows_of(batch.context, part))
            states = decoder(memory, bias, packed.tokens, packed.seen)
            # Exactly the distribution that was sampled. Any other has words that are never drawn,
            # and the loss would fall without end by moving a bad caption's share to those.
            allowed = decoder.scores(states, memory) + decoder.rules(packed.tokens, memory)
            log_probs = (allowed.float() / _TEMPERATURE).log_softmax(-1).flatten(0, 1)
            # A caption cut at the length limit may have an end that the rules forbid.
            each = log_probs[packed.places, packed.target_columns(decoder, memory)].clamp(min=-30)
            totals = each.new_zeros(len(part) * _SAMPLES).index_add(0, packed.captions, each)
            totals = totals.reshape(-1, _SAMPLES)
            surprise = -totals.detach().clamp(min=-_MOST_NATS)
            rewards = totals.new_tensor([*scored]) + _ENTROPY * surprise
            advantages = rewards - rewards.mean(1, keepdim=True)
            yield -(advantages * totals).sum() / (len(items) * _SAMPLES)

    return losses


@torch.no_grad()
def sample_captions(decoder: Transformer[C], context: C, count: int) -> list[list[tuple[int, ...]]]:
    """Each picture's samples, without their end tokens."""
    steps = decoder.config.max_tokens - 1
    state = decoder.prefill(context, count)
    drawn = torch.full((len(state[0]), count, steps), PAD)
    rows = torch.arange(len(drawn))
    tokens = torch.full_like(drawn[..., 0], START)
    for position in torch.arange(steps):
        parents = torch.arange(count).expand_as(tokens)
        log_probs, state = decoder.advance(tokens, parents, position[None], state)
        shares = (log_probs.float() / _TEMPERATURE).softmax(-1).cumsum(-1)
        picks = torch.searchsorted(shares, torch.rand_like(shares[..., :1]) * shares[..., -1:])
        over = (tokens == END) | (tokens == PAD)
        tokens = decoder.tokens_of(picks[..., 0], state).masked_fill(over, PAD)
        drawn[rows, :, position] = tokens
        going = (tokens > END).any(1)
        if not going.any():
            break
        if not going.all():
            rows, tokens, state = rows[going], tokens[going], [each[going] for each in state]
    return [[tuple(t for t in tokens if t > END) for tokens in row] for row in drawn.tolist()]
