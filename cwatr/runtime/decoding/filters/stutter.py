"""A phrase in one token does not begin with the word before it: no "a black black rat"."""

import numpy as np

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Scores, Tokens
from cwatr.runtime.text.vocabulary import Vocabulary


class Stutter(Filter):
    """It keeps nothing of a search, so one serves all."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        firsts = (vocabulary.find(x.split()[:1] if " " in x else ()) for x in vocabulary.words)
        self._first_word = np.array([first[0] if first else -1 for first in firsts])

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        scores -= FAULT * (self._first_word.take(tokens) == history[..., -1:])
