"""Visual-vocabulary pretraining (the CWATR paper's equations 1 to 6). It needs no captions."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from cwatr.models.context import Context, Masks
from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.runtime.text.vocabulary import MASK, PAD
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.engine.loop import Task

_MASKED_SHARE = 0.4  # BERT's 15% of a dozen words would leave most pictures nothing to match
_SURE_TAG = 0.55  # a less likely one is mostly noise, so it is never a target
_PART = 32


def matched_loss(log_probs: Tensor) -> Tensor:
    """[outputs, masked words] -> the mean loss under the assignment that minimises 1 - p."""
    outputs, words = linear_sum_assignment(1 - log_probs.detach().float().exp().cpu().numpy())
    return -log_probs[outputs, words].mean()


def predict_masks(
    decoder: Decoder, context: Context, tags: Tensor, attributes: Tensor
) -> list[Tensor]:
    """Hide these [B, slots]: log-probabilities [masks, words] for the tags, and the attributes."""
    masks = Masks(tags, attributes, decoder.words[MASK] + decoder.positions)
    states = decoder.read_context(*decoder.context(context, decoder.words, masks))
    hidden = [states[:, : tags.shape[1]][tags]]
    hidden.append(states[:, tags.shape[1] :][:, : attributes.shape[1]][attributes])
    return [decoder.logits(each).log_softmax(-1) for each in hidden]


def masked_token_loss(
    decoder: Decoder, context: Context, tags: Tensor, attributes: Tensor
) -> Tensor:
    """Summed over the pictures. Tags and attributes are matched apart, and then averaged."""
    spellings = (
        decoder.context.get_buffer("tag_words")[context.tags[tags]],
        decoder.context.get_buffer("attribute_words")[context.attributes[attributes]],
    )
    predictions = predict_masks(decoder, context, tags, attributes)
    total = predictions[0].sum() * 0
    for masked, log_probs, words in zip((tags, attributes), predictions, spellings, strict=True):
        # One mask stands for a name of several words, such as "hot dog", and predicts each.
        real = words != PAD
        names = (log_probs[:, words] * real).sum(-1) / real.sum(-1)
        start = 0
        for count in filter(None, masked.sum(1).tolist()):
            total = total + matched_loss(names[start : start + count, start : start + count])
            start += count
    return total / (2 if decoder.config.attributes else 1)


def task(model: Model, corpus: Corpus, contexts: Contexts) -> Task:
    decoder = model.decoder
    assert isinstance(decoder, Decoder)

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        for part in np.array_split(items, max(1, len(items) // _PART)):
            context = contexts[part]
            tags, attributes = (
                (torch.rand(sure.shape) < _MASKED_SHARE) & sure
                for sure in (context.tag_scores > _SURE_TAG, context.attribute_scores > 0)
            )
            attributes &= bool(decoder.config.attributes)
            yield masked_token_loss(decoder, context, tags, attributes) / len(items)

    return Task(corpus.rarity(corpus.pictures), losses)
