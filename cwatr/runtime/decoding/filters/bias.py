"""A bonus brings a word in once, and no bias counts in a caption's score."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Scores, Tokens, occurs


class Bias(Filter):
    def __init__(self, bias: NDArray[np.float32]) -> None:
        """The step graph has already added `bias` [pictures, words]."""
        self._bias, self._offsets = bias, np.arange(len(bias))[:, None, None] * bias.shape[1]

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        scores -= occurs(tokens, history) * np.maximum(self._bias.take(self._offsets + tokens), 0)

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis:
        tokens = hypothesis.tokens
        biases = self._bias[picture].take(tokens).tolist()
        bonuses = {token: x for token, x in zip(tokens, biases, strict=True) if x > 0}
        total = sum(bonuses.values()) + sum(x for x in biases if x < 0)
        return Hypothesis(tokens, min(0.0, hypothesis.log_prob - total / (len(tokens) + 1)))
