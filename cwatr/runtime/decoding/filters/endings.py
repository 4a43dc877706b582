"""A noun phrase gets its noun: no "a table with a black and white".

The step graph, which sees one word back, already keeps a caption from ending in "with" or "a".
"""

import numpy as np

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Scores, Tokens
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import END, Vocabulary

_STATES = _FREE, _AFTER_A, _AFTER_THE, _NEEDS_NOUN = range(4)


class PhraseStates:
    """A state machine over tokens. Both tables are [states, words]."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        find = vocabulary.find
        self.next = np.full((len(_STATES), len(vocabulary.words)), _FREE)
        self.next[:, find(["a", "an"])] = _AFTER_A
        self.next[:, find(["the"])] = _AFTER_THE
        self.next[_AFTER_A:, find(english.NEVER_NOUNS)] = _NEEDS_NOUN
        self.next[_AFTER_THE, find(english.NOUNS_AFTER_THE)] = _FREE
        self.next[_NEEDS_NOUN, find(["and"])] = _NEEDS_NOUN
        closing = (english.LINKS | english.PREPOSITIONS | english.ARTICLES) - {"and", "or"}
        self.cost = np.zeros(self.next.shape, np.float32)
        self.cost[_NEEDS_NOUN, [END, *find(closing)]] = FAULT


class Endings(Filter):
    def __init__(self, machine: PhraseStates, shape: tuple[int, int]) -> None:
        self._machine, self._states = machine, np.full(shape, _FREE)
        self._width = machine.next.shape[1]

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        transitions = self._states[..., None] * self._width + tokens
        scores -= self._machine.cost.take(transitions)
        self._next_states = self._machine.next.take(transitions)

    def advance(self, kept: Tokens) -> None:
        self._states = self._next_states.take(kept)
