"""Banned phrases that span tokens. A token that holds a whole one is hidden through its bias."""

from math import inf

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import Filter, Said


class Banned(Filter):
    def __init__(self, constraints: Constraints) -> None:
        self._words, self._rests = constraints.vocabulary.words, constraints.banned_after
        self._longest = max(map(len, self._rests))

    def cost(self, said: Said, token: int) -> float:
        recent = tuple(" ".join(self._words[each] for each in said[-self._longest :]).split())
        ends = (recent[start:] for start in range(len(recent)))
        rests = tuple(rest for end in ends for rest in self._rests.get(end, ()))
        return inf if f"{self._words[token]} ".startswith(rests) else 0.0
