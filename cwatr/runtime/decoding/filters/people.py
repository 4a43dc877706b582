"""No caption gives a person's colour or origin.

The step graph hides what one word decides, as in "a black man". Here are the cases that take
more: "a brown baby bear" may be said, and "a brown baby sleeping" not.
"""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import FAULT, Filter, Hypothesis, Scores, Tokens, indices
from cwatr.runtime.text.english import ORIGIN_WORDS, is_colour
from cwatr.runtime.text.people import NOT_A_PERSON_BEFORE, labels_person, names_person
from cwatr.runtime.text.vocabulary import Vocabulary


def doubtful_words(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """[words]: those that the step graph cannot judge alone."""
    table = np.zeros(len(vocabulary.words), bool)
    table[vocabulary.find([*NOT_A_PERSON_BEFORE, *ORIGIN_WORDS])] = True
    return table


class People(Filter):
    def __init__(
        self, vocabulary: Vocabulary, doubtful: NDArray[np.bool_], constraints: Constraints | None
    ) -> None:
        self._vocabulary, self._doubtful, self._constraints = vocabulary, doubtful, constraints

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        words = self._vocabulary.words
        for beam in indices(self._doubtful.take(history[..., -1])):
            before, last = (words[token] for token in history[beam][-2:])
            if is_colour(before.rpartition(" ")[2]):
                following = ([last, *words[token].split()] for token in tokens[beam].tolist())
                scores[beam] -= [FAULT * names_person(each) for each in following]

    def finish(self, picture: int, hypothesis: Hypothesis) -> Hypothesis | None:
        """A beam that had nothing else to say loses the word."""
        if not np.count_nonzero(self._doubtful.take(hypothesis.tokens)):
            return hypothesis
        vocabulary = self._vocabulary
        kept: list[int] = []  # built backwards, like `following`
        following: list[str] = []
        dropped = False
        for token in reversed(hypothesis.tokens):
            word = vocabulary.words[token]
            if labels_person(word, following):
                dropped = True
                continue
            kept[:0] = (dropped and word == "an" and vocabulary.find(["a"])) or [token]
            following[:0], dropped = word.split(), False
        if len(kept) == len(hypothesis.tokens):
            return hypothesis
        if self._constraints and not self._constraints.kept_by(kept):
            return None
        return Hypothesis(kept, hypothesis.log_prob)
