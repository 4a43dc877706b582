"""Banned phrases that span tokens. A token that holds a whole one is hidden through its bias."""

import numpy as np

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import Filter, Scores, Tokens


class Banned(Filter):
    def __init__(self, constraints: Constraints) -> None:
        self._words, self._rests = constraints.vocabulary.words, constraints.banned_after
        self._longest = max(map(len, self._rests))

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        for picture, beams in enumerate(history[..., -self._longest :].tolist()):
            for beam, recent in enumerate(beams):
                said = tuple(" ".join(self._words[token] for token in recent).split())
                ends = (said[start:] for start in range(len(said)))
                if rests := tuple(rest for end in ends for rest in self._rests.get(end, ())):
                    offered = (f"{self._words[t]} " for t in tokens[picture, beam].tolist())
                    scores[picture, beam, [text.startswith(rests) for text in offered]] = -np.inf
