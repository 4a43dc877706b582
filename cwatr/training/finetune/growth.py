"""Give a trained model more words, classes, tags and keywords."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.runtime.text.vocabulary import UNKNOWN, Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Example, own_examples
from cwatr.training.decoder.packing import pack

_NEW_PACE = 25.0  # what is new has far to go in the few steps that the rest can bear
_OLD_ROW_PACE = 0.1  # Adam would give a rare word's faint gradient full steps, and lose the word
_BLENDED_PICTURES = 256


@torch.no_grad()
def grow(old: Model, vocabulary: Vocabulary) -> tuple[Model, dict[str, Tensor]]:
    """A model for the larger vocabulary with the old weights, and each grown weight's pace."""
    group = old.tagger.group_weight.shape[2]
    queries = max(old.config.tagger.queries, math.ceil(len(vocabulary.tags) / group))
    model = Model(old.config.changed({"tagger": {"queries": queries, "group": group}}), vocabulary)
    for member in model.keywords.ensemble:
        member.head.linear.weight.zero_()  # a new keyword starts silent
    paces, trainable = {}, dict(model.named_parameters())
    for (name, new), known in zip(
        model.state_dict().items(), old.state_dict().values(), strict=True
    ):
        part = tuple(slice(size) for size in known.shape)
        has_rows = name in ("decoder.words", "decoder.word_bias", "tagger.bias")
        if has_rows or (new.shape != known.shape and name in trainable):
            paces[name] = torch.full_like(new, _NEW_PACE)
            paces[name][part] = _OLD_ROW_PACE if has_rows else 1
        new[part] = known
    is_new = torch.arange(queries * group).reshape(queries, 1, group) >= len(old.vocabulary.tags)
    paces["tagger.group_weight"] = torch.where(is_new, _NEW_PACE, _OLD_ROW_PACE)
    return model.eval(), paces


@torch.no_grad()
def start_new_words(old: Model, model: Model, corpus: Corpus) -> None:
    """A new word starts as a blend of what the old model would have said in its places."""
    before, decoder, known = old.decoder, model.decoder, len(old.vocabulary.words)
    assert isinstance(before, Decoder)
    assert isinstance(decoder, Decoder)
    examples = own_examples(corpus, decoder.config.max_tokens - 1)[0]
    blends = torch.zeros(len(decoder.words) - known, known)
    for example in examples[:: 1 + len(examples) // _BLENDED_PICTURES] if len(blends) else ():
        packed = pack([[*map(model.vocabulary.encode, example.captions)]])
        if (is_new := packed.targets >= known).any():
            tokens = packed.tokens.masked_fill(packed.tokens >= known, UNKNOWN)
            context = old.perceive(*corpus.load(np.array(example.pictures)))
            states = before(*before.encode(context), tokens, packed.seen)[0]
            places = packed.places[is_new]
            shares = before.next_word(states[places], tokens[0, places]).exp()
            blends.index_add_(0, packed.targets[is_new] - known, shares)
    (met,) = blends.sum(1).nonzero(as_tuple=True)
    blends = F.normalize(blends[met].square(), p=1)
    decoder.words[known + met] = blends @ before.words
    decoder.word_bias[known:] = -4  # it must earn its place, the more so if it is rare
    decoder.word_bias[known + met] += (
        blends @ before.word_bias + _usage(examples, model)[known + met]
    )


def _usage(examples: Sequence[Example], model: Model) -> Tensor:
    """From 0 for a word that few captions have, to 3 for one in a fifth of them or more."""
    captions = [model.vocabulary.encode(words) for each in examples for words in each.captions]
    tokens = torch.tensor([token for caption in captions for token in caption])
    return 3 * (tokens.bincount(minlength=len(model.vocabulary.words)) * 5 / len(captions)).clamp(
        max=1
    )
