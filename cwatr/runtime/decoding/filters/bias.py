"""A bonus brings a word in once, and no bias counts in a caption's score."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Scores, Tokens, occurs
from cwatr.runtime.text.vocabulary import Vocabulary


def bonus_groups(vocabulary: Vocabulary) -> Tokens:
    """[words]: tokens with equal numbers share one bonus, as a name and its plural do."""
    singulars = {name.plural: name.text for name in vocabulary.lexicon if name.plural}
    groups = np.arange(len(vocabulary.words))
    groups[vocabulary.find(singulars)] = vocabulary.find(singulars.values())
    return groups


class Bias(Filter):
    def __init__(self, bias: NDArray[np.float32], groups: Tokens, has_names: bool) -> None:
        """The step graph has already added `bias` [pictures, words]."""
        self._bias, self._offsets = bias, np.arange(len(bias))[:, None, None] * bias.shape[1]
        # A name would drop its article to get a large bonus at once, so a first word gets none.
        self._groups, self._unpaid = groups, int(has_names)

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        again = occurs(self._groups.take(tokens), self._groups.take(history))
        again |= history.shape[2] == self._unpaid
        scores -= again * np.maximum(self._bias.take(self._offsets + tokens), 0)

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis:
        tokens = hypothesis.tokens
        groups, biases = (x.take(tokens).tolist() for x in (self._groups, self._bias[picture]))
        bonuses = dict(zip(groups[::-1], biases[::-1], strict=True))  # the first of each group
        bonuses |= dict.fromkeys(groups[: self._unpaid], 0)
        total = sum(x for x in bonuses.values() if x > 0) + sum(x for x in biases if x < 0)
        return Hypothesis(tokens, min(0.0, hypothesis.log_prob - total / (len(tokens) + 1)))
