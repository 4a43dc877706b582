"""A phrase in one token does not begin with the word before it: no "a black black rat"."""

import numpy as np

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Scores, Tokens
from cwatr.runtime.text.vocabulary import Vocabulary


class Stutter(Filter):
    """It keeps nothing of a search, so one serves all."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._first_word = np.full(len(vocabulary.words), -1)
        (phrases,) = (vocabulary.word_counts > 1).nonzero()
        firsts = (vocabulary.find(vocabulary.words[x].split()[:1]) for x in phrases.tolist())
        self._first_word[phrases] = [first[0] if first else -1 for first in firsts]

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        if np.count_nonzero(again := self._first_word.take(tokens) == history[..., -1:]):
            scores[again] -= FAULT
