"""No caption gives a person's colour or origin.

The step graph hides what one word decides, as in "a black man". Here are the cases that take
more: "a brown baby bear" may be said, and "a brown baby sleeping" not.
"""

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import FAULT, Filter, Hypothesis, Said
from cwatr.runtime.text.english import ORIGIN_WORDS, is_colour
from cwatr.runtime.text.people import NOT_A_PERSON_BEFORE, labels_person, names_person
from cwatr.runtime.text.vocabulary import Vocabulary


def doubtful_words(vocabulary: Vocabulary) -> set[int]:
    """The tokens that the step graph cannot judge alone."""
    return {*vocabulary.find([*NOT_A_PERSON_BEFORE, *ORIGIN_WORDS])}


class People(Filter):
    def __init__(
        self, vocabulary: Vocabulary, doubtful: set[int], constraints: Constraints | None
    ) -> None:
        self._vocabulary, self._doubtful, self._constraints = vocabulary, doubtful, constraints

    def cost(self, said: Said, token: int) -> float:
        if said[-1] not in self._doubtful:
            return 0.0
        before, last, word = (self._vocabulary.words[each] for each in (*said[-2:], token))
        return FAULT * (is_colour(before.split()[-1]) and names_person([last, *word.split()]))

    def finish(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """A beam that had nothing else to say loses the word."""
        if self._doubtful.isdisjoint(hypothesis.tokens):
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
