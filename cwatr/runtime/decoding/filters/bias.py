"""A bonus brings a word in once, and no bias counts in a caption's score."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Scores, Tokens, occurs
from cwatr.runtime.text.vocabulary import Vocabulary


def singulars(vocabulary: Vocabulary) -> Tokens:
    """[words]: each token itself, or its singular if it is a name's plural."""
    table = np.arange(len(vocabulary.words))
    for name in vocabulary.lexicon:
        table[vocabulary.find([name.plural])] = vocabulary.find([name.text])
    return table


class Bias(Filter):
    def __init__(self, bias: NDArray[np.float32], singular: Tokens) -> None:
        """The step graph has already added `bias` [pictures, words]."""
        self._bias, self._offsets = bias, np.arange(len(bias))[:, None, None] * bias.shape[1]
        self._singular = singular

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        again = occurs(self._singular.take(tokens), self._singular.take(history))
        scores -= again * np.maximum(self._bias.take(self._offsets + tokens), 0)

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis:
        tokens = hypothesis.tokens
        biases = self._bias[picture].take(tokens).tolist()
        said = zip(self._singular.take(tokens).tolist(), biases, strict=True)
        bonuses = {word: x for word, x in said if x > 0}
        total = sum(bonuses.values()) + sum(x for x in biases if x < 0)
        return Hypothesis(tokens, min(0.0, hypothesis.log_prob - total / (len(tokens) + 1)))
