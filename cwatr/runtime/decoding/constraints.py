"""Phrases that a caption must or must not have, as the search tracks them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.text.vocabulary import END

Phrases = Sequence[Sequence[int]]


def completes(history: NDArray[Any], words: NDArray[Any], phrase: Sequence[int]) -> NDArray[Any]:
    """Whether each candidate [count, beams, candidates] would finish the phrase."""
    before = history[..., 1 - len(phrase) :]
    if before.shape[-1] < len(phrase) - 1:
        return np.zeros(words.shape, bool)
    finishing: NDArray[Any] = (before == phrase[:-1]).all(-1)[..., None] & (words == phrase[-1])
    return finishing


class Progress:
    """How much of each required phrase each beam has said.

    Beams are shared among the levels of progress (Post and Vilar 2018), so that a required word
    waits for a place where it fits, yet is never crowded out.
    """

    def __init__(self, phrases: Phrases, count: int, beams: int) -> None:
        self._lengths = np.array([len(phrase) for phrase in phrases])
        self._tokens = np.full((len(phrases), self._lengths.max() + 1), END)
        for row, phrase in zip(self._tokens, phrases, strict=True):
            row[: len(phrase)] = phrase
        self._each = np.arange(len(phrases))
        self._said = np.zeros((count, beams, len(phrases)), np.int64)
        self._just_finished = np.zeros((count, beams), bool)

    def wanted(self) -> NDArray[np.int64]:
        """Each beam's next required token: of a phrase that it has begun, if any. Then END."""
        urgency = (self._said < self._lengths) * (1 + self._said)
        phrase = urgency.argmax(-1)
        said = np.take_along_axis(self._said, phrase[..., None], -1)[..., 0]
        tokens: NDArray[np.int64] = self._tokens[phrase, said]
        return tokens

    def choose(
        self, options: NDArray[Any], words: NDArray[Any], is_joined: NDArray[np.bool_]
    ) -> NDArray[np.int64]:
        """The next beams, as flat indices into `options` [count, beams, candidates]."""
        count, beams, _ = words.shape
        options[..., :-1][words[..., :-1] == words[..., -1:]] = -np.inf  # offered twice
        options[self._just_finished[..., None] & is_joined[words]] = -np.inf  # "cat" + "##er"
        before, offered = self._said[:, :, None], words[..., None]
        goes_on = offered == self._tokens[self._each, before]
        said = np.where(goes_on, before + 1, offered == self._tokens[:, 0])
        said = np.where(before == self._lengths, before, said)
        finished = ((said == self._lengths) & (before < self._lengths)).any(-1).reshape(count, -1)
        said, scores = said.reshape(count, -1, len(self._each)), options.reshape(count, -1)

        rows = np.arange(count)[:, None]
        order = np.argsort(-scores, axis=1, kind="stable")
        level = said.sum(-1)[rows, order]
        rank = np.tril(level[:, :, None] == level[:, None], -1).sum(-1)  # within its level
        turns = np.lexsort((-level, rank, np.isinf(scores[rows, order])))
        chosen: NDArray[np.int64] = order[rows, turns[:, :beams]]
        self._said, self._just_finished = said[rows, chosen], finished[rows, chosen]
        return chosen
