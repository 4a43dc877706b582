"""The English that a bonus on attribute words can break: articles, and phrases with no noun.

The step graph's own rules see one word back. These need a state for each beam.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import END, Vocabulary

_STATES = FREE, _AFTER_A, _AFTER_ARTICLE, _NEEDS_NOUN = range(4)


class Grammar:
    def __init__(self, vocabulary: Vocabulary) -> None:
        find = vocabulary.find
        self._a, self._an = find(["a"]), find(["an"])
        self.next_state = np.full((len(_STATES), len(vocabulary.words)), FREE, np.int8)
        self.next_state[:, find(english.ARTICLES)] = _AFTER_ARTICLE
        self.next_state[:, self._a] = _AFTER_A
        self.next_state[_AFTER_A:, find(english.NEVER_NOUNS)] = _NEEDS_NOUN
        self.next_state[_NEEDS_NOUN, find(["and"])] = _NEEDS_NOUN
        self._takes_an = np.array([english.article(word) == "an" for word in vocabulary.words])
        self._takes_an &= bool(self._a and self._an)
        self._faults = np.zeros((2, *self.next_state.shape), bool)  # without and with mending
        self._faults[0, _AFTER_A] = self._takes_an
        closing = (english.LINKS | english.PREPOSITIONS | english.ARTICLES) - {"and", "or"}
        self._faults[:, _NEEDS_NOUN, [END, *find(closing)]] = True

    def has_article(self, tokens: set[int]) -> bool:
        return not tokens.isdisjoint(self._a + self._an)

    def faults(self, mending: bool) -> NDArray[np.bool_]:
        """[states, words]. "a orange" is none if it will be mended."""
        faults: NDArray[np.bool_] = self._faults[int(mending)]
        return faults

    def mended(self, tokens: NDArray[Any]) -> list[int]:
        said: list[int] = tokens.tolist()
        for place in self._takes_an[tokens[1:]].nonzero()[0]:
            if said[place] in self._a:
                said[place] = self._an[0]
        return said
