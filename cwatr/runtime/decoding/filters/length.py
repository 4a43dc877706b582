"""The limit on words, where a token may be several words or part of one."""

from collections.abc import Sequence
from math import inf

from cwatr.runtime.decoding.filters.base import Filter, Said


class Length(Filter):
    def __init__(self, word_counts: Sequence[int], max_words: int) -> None:
        self._word_count, self._max_words = word_counts.__getitem__, max_words

    def cost(self, said: Said, token: int) -> float:
        return inf if self.room(said, token) < 0 else 0.0

    def room(self, said: Said, token: int) -> int:
        """The words that may still follow."""
        return self._max_words - sum(map(self._word_count, said)) - self._word_count(token)
