"""What the search asks of each of its rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int64]
Scores = NDArray[Any]
Kept = tuple[Tokens, Tokens, Tokens]  # indexes [pictures, beams, candidates] to the next beams

FAULT = 1e3  # the cost of bad English: finite, so that a beam with nothing else to say goes on


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_prob: float  # the mean over its tokens and the end token, without any bias


class Filter:
    """One rule, for the length of one search. It looks at candidates, never at all tokens."""

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        """Change the `scores` of the candidate `tokens`, both [pictures, beams, candidates].

        `history` [pictures, beams, so far] begins with the start token.
        """

    def advance(self, kept: Kept) -> None:
        """Follow the candidates that go on."""

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis | None:
        """Mend a finished caption, or discard it."""
        return hypothesis
