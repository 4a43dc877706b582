"""Required phrases, by dynamic beam allocation (Post and Vilar 2018).

Beams are shared among the levels of progress, so that a required word waits for a place where it
fits, yet is never crowded out.
"""

import numpy as np

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import Filter, Scores, Tokens
from cwatr.runtime.decoding.filters.length import Length


class Required(Filter):
    def __init__(self, constraints: Constraints, length: Length, shape: tuple[int, int]) -> None:
        self._constraints, self._length = constraints, length
        self._phrases = np.arange(len(constraints.required))
        self._lengths = np.array([len(phrase) for phrase in constraints.required])
        self._progress = np.zeros((*shape, len(self._phrases)), np.int64)  # words said of each
        self._just_finished = np.zeros(shape, bool)

    def forced(self) -> Tokens:
        """Each beam's next required token: of a phrase that it has begun, if any. Then END."""
        urgency = (self._progress < self._lengths) * (1 + self._progress)
        phrase = urgency.argmax(-1)
        progress = np.take_along_axis(self._progress, phrase[..., None], -1)[..., 0]
        tokens: Tokens = self._constraints.next_token[phrase, progress]
        return tokens

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        tables, before = self._constraints, self._progress[:, :, None]
        self._after = tables.progress[self._phrases, before, tables.column[tokens][..., None]]
        self._finishing = ((self._after == self._lengths) & (before < self._lengths)).any(-1)
        words_needed = tables.words_needed[self._phrases, self._after].sum(-1)
        scores[words_needed > self._length.room(history, tokens)] = -np.inf
        scores[..., :-1][tokens[..., :-1] == tokens[..., -1:]] = -np.inf  # offered twice
        if tables.vocabulary.has_pieces:  # a required "cat" must not become "cat" + "##er"
            joined = tables.vocabulary.word_counts[tokens] == 0
            scores[..., :-1][(self._just_finished[..., None] & joined)[..., :-1]] = -np.inf

    def rank(self, scores: Scores) -> Tokens:
        """Order `scores` [pictures, beams * candidates] so that the levels take turns."""
        pictures = np.arange(len(scores))[:, None]
        order = np.argsort(-scores, axis=1, kind="stable")
        level = self._after.sum(-1).reshape(scores.shape)[pictures, order]
        within_level = np.tril(level[:, :, None] == level[:, None], -1).sum(-1)
        turns = np.lexsort((-level, within_level, np.isinf(scores[pictures, order])))
        ranked: Tokens = order[pictures, turns]
        return ranked

    def advance(self, kept: Tokens) -> None:
        self._progress = self._after.reshape(-1, len(self._phrases))[kept]
        self._just_finished = self._finishing.take(kept)
