"""The limit on words, where a token may be several words or part of one."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Filter, Scores, Tokens


class Length(Filter):
    def __init__(self, word_counts: NDArray[np.int64], max_words: int) -> None:
        self._word_counts, self._max_words = word_counts, max_words

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        scores[self.room(history, tokens) < 0] = -np.inf

    def room(self, history: Tokens, tokens: Tokens) -> NDArray[np.int64]:
        """The words that may still follow each candidate."""
        said = np.add.reduce(self._word_counts.take(history), axis=-1, keepdims=True)
        room: NDArray[np.int64] = self._max_words - said - self._word_counts.take(tokens)
        return room
