"""What the search asks of each of its rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Scores = NDArray[Any]

FAULT = 1e3  # the cost of bad English: finite, so that a beam with nothing else to say goes on


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_prob: float  # the mean over its tokens and the end token, without any bias


def occurs(candidates: NDArray[Any], history: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each candidate is in its beam's history."""
    # Time is the outer axis in memory, so NumPy reduces whole blocks and not many short rows.
    found: NDArray[np.bool_] = np.logical_or.reduce(
        history.transpose(2, 0, 1)[..., None] == candidates
    )
    return found


def indices(mask: NDArray[np.bool_]) -> Iterable[tuple[int, ...]]:
    """Where the mask is true, which at most steps is nowhere."""
    return zip(*(x.tolist() for x in mask.nonzero()), strict=True) if np.count_nonzero(mask) else ()


class Filter:
    """One rule, for the length of one search. It looks at candidates, never at all tokens."""

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        """Change the `scores` of the candidate `tokens`, both [pictures, beams, candidates].

        `history` [pictures, beams, so far] begins with the start token.
        """

    def advance(self, kept: Tokens) -> None:
        """Follow the candidates that go on. `kept` [pictures, beams] has their flat indices."""

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis | None:
        """Mend a finished caption, or discard it."""
        return hypothesis
