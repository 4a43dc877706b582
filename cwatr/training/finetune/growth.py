"""Give a trained model more words, classes, tags and keywords."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.models.open_model import OpenModel
from cwatr.runtime.text import english
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.vocabulary import UNKNOWN, Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Example, own_examples
from cwatr.training.decoder.packing import pack

_NEW_PACE = 25.0  # what is new has far to go in the few steps that the rest can bear
_OLD_ROW_PACE = 0.1  # Adam would give a rare word's faint gradient full steps, and lose the word
_BLENDED_PICTURES = 256
_BELOW_OBJECTNESS = 3.0  # in logits: few objects are of a new class


@torch.no_grad()
def grow(old: Model, vocabulary: Vocabulary) -> tuple[Model, dict[str, Tensor]]:
    """A model for the larger vocabulary with the old weights, and each grown weight's pace."""
    group = old.tagger.get_parameter("group_weight").shape[2]
    queries = max(old.config.tagger.queries, math.ceil(len(vocabulary.tags) / group))
    model = Model(old.config.changed({"tagger": {"queries": queries, "group": group}}), vocabulary)
    for member in model.keywords.ensemble:
        member.head.linear.weight.zero_()  # a new keyword starts silent
    paces = _inherit(old, model)
    is_new = torch.arange(queries * group).reshape(queries, 1, group) >= len(old.vocabulary.tags)
    paces["tagger.group_weight"] = torch.where(is_new, _NEW_PACE, _OLD_ROW_PACE)
    fresh = fresh_words(old.vocabulary, vocabulary)
    paces["decoder.words"][fresh] = paces["decoder.word_bias"][fresh] = _NEW_PACE
    return model.eval(), paces


@torch.no_grad()
def grow_open(old: OpenModel, vocabulary: Vocabulary) -> tuple[OpenModel, dict[str, Tensor]]:
    """The same with a lexicon. A new class starts from the logit for an object of any kind."""
    model, known = OpenModel(old.config, vocabulary), len(old.vocabulary.classes)
    paces = _inherit(old, model)
    for name, pace in paces.items():  # the class heads, whose last row is that logit's
        rows = model.get_parameter(name)
        rows[known + 1 :] = rows[known]
        pace[known], pace[-1] = _NEW_PACE, 1
    model.detector.class_head.bias[known:-1] -= _BELOW_OBJECTNESS
    return model.eval(), paces


def _inherit(old: Model, model: Model) -> dict[str, Tensor]:
    """Copy each old weight to the start of the new one, and give the paces."""
    paces, trainable = {}, dict(model.named_parameters())
    for (name, new), known in zip(
        model.state_dict().items(), old.state_dict().values(), strict=True
    ):
        part = tuple(slice(size) for size in known.shape)
        has_rows = name in ("decoder.words", "decoder.word_bias", "tagger.bias")
        has_rows &= not old.vocabulary.lexicon
        if has_rows or (new.shape != known.shape and name in trainable):
            paces[name] = torch.full_like(new, _NEW_PACE)
            paces[name][part] = _OLD_ROW_PACE if has_rows else 1
        new[part] = known
    return paces


def fresh_words(old: Vocabulary, new: Vocabulary) -> Tensor:
    """[words]: those that are new, and those of the new names that the old model hardly knew.

    A word that a handful of its captions had, as "forklift", has a row that says little but
    "never". Held back like a well-known word's, it would stay unsaid.
    """

    def words_of(*names: str) -> set[str]:
        words = {word for name in names for word in english.split_words(name)}
        return words | {form for word in words for form in forms_of(word)}

    usual = words_of(*old.classes, *old.tags, *old.attributes, *old.keywords) | english.STOP_WORDS
    is_fresh = torch.arange(len(new.words)) >= len(old.words)
    is_fresh[new.find(words_of(*new.classes, *new.tags, *new.keywords) - usual)] = True
    return is_fresh


@torch.no_grad()
def start_new_words(old: Model, model: Model, corpus: Corpus) -> None:
    """A fresh word starts as a blend of what the old model would have said in its places."""
    before, decoder, known = old.decoder, model.decoder, len(old.vocabulary.words)
    assert isinstance(before, Decoder)
    assert isinstance(decoder, Decoder)
    examples = own_examples(corpus, decoder.config.max_tokens - 1)[0]
    fresh = fresh_words(old.vocabulary, model.vocabulary)
    (tokens_of,) = fresh.nonzero(as_tuple=True)
    blends, rows = torch.zeros(len(tokens_of), known), fresh.cumsum(0) - 1
    for example in examples[:: 1 + len(examples) // _BLENDED_PICTURES] if fresh.any() else ():
        packed = pack([[*map(model.vocabulary.encode, example.captions)]])
        if (is_new := fresh[packed.targets]).any():
            tokens = packed.tokens.masked_fill(packed.tokens >= known, UNKNOWN)
            context = old.perceive(*corpus.load(np.array(example.pictures)))
            states = before(*before.encode(context), tokens, packed.seen)[0]
            places = packed.places[is_new]
            shares = before.next_word(states[places], tokens[0, places]).exp()
            blends.index_add_(0, rows[packed.targets[is_new]], shares)
    (met,) = blends.sum(1).nonzero(as_tuple=True)
    blends, met = F.normalize(blends[met].square(), p=1), tokens_of[met]
    decoder.words[met] = blends @ before.words
    decoder.word_bias[known:] = -4  # it must earn its place, the more so if it is rare
    decoder.word_bias[met] = blends @ before.word_bias + _usage(examples, model)[met] - 4


def _usage(examples: Sequence[Example], model: Model) -> Tensor:
    """From 0 for a word that few captions have, to 3 for one in a fifth of them or more."""
    captions = [model.vocabulary.encode(words) for each in examples for words in each.captions]
    tokens = torch.tensor([token for caption in captions for token in caption])
    return 3 * (tokens.bincount(minlength=len(model.vocabulary.words)) * 5 / len(captions)).clamp(
        max=1
    )
