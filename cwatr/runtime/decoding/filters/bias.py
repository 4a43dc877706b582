"""A bonus brings a word in once, and no bias counts in a caption's score."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Said
from cwatr.runtime.text.vocabulary import END, START, Vocabulary


def singulars_of(vocabulary: Vocabulary) -> dict[str, str]:
    """From each plural of a name to its singular, with which it shares one bonus."""
    return {name.plural: name.text for name in vocabulary.lexicon if name.plural}


class Bias(Filter):
    def __init__(
        self, bias: NDArray[np.float32], vocabulary: Vocabulary, singulars: dict[str, str]
    ) -> None:
        """The step graph has already added this picture's `bias` [words]."""
        self._bias, self._words, self._singular = bias.item, vocabulary.words, singulars.get
        # A name would drop its article to get a large bonus at once, so a first word gets none.
        self._unpaid = int(bool(vocabulary.lexicon))

    def cost(self, said: Said, token: int) -> float:
        if (bonus := self._bias(token)) <= 0:
            return 0.0
        word, earlier = self._words[token], [self._words[each] for each in said]
        again = self._singular(word, word) in map(self._singular, earlier, earlier)
        return bonus if again or len(said) == self._unpaid else 0.0

    def finish(self, hypothesis: Hypothesis) -> Hypothesis:
        said = (START, *hypothesis.tokens, END)
        paid = sum(
            bias - self.cost(said[:place], said[place])
            for place, bias in enumerate(map(self._bias, said[1:]), start=1)
            if bias
        )
        return Hypothesis(hypothesis.tokens, min(0.0, hypothesis.log_prob - paid / (len(said) - 1)))
