"""Indefinite articles: "an orange", and none before a mass noun.

A bonus can put a word after an article that was chosen for another. The article is mended in the
finished caption, since refusing the word would waste the bonus.
"""

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import FAULT, Filter, Hypothesis, Said
from cwatr.runtime.text.english import article, attribute_of
from cwatr.runtime.text.repetition import follows_noun
from cwatr.runtime.text.vocabulary import Vocabulary


class Articles(Filter):
    def __init__(self, vocabulary: Vocabulary, constraints: Constraints | None) -> None:
        self._vocabulary, self._constraints = vocabulary, constraints
        self._a, self._an = vocabulary.find(["a"]), vocabulary.find(["an"])
        # Mending could break a required or banned phrase that has an article.
        self._may_mend = not (constraints and constraints.words & {"a", "an"})

    def cost(self, said: Said, token: int) -> float:
        if self._may_mend or said[-1] not in self._a:
            return 0.0
        return FAULT * self._takes_an(token)

    def finish(self, hypothesis: Hypothesis) -> Hypothesis:
        tokens, articles = list(hypothesis.tokens), self._a + self._an
        for index in reversed([i for i, token in enumerate(tokens[:-1]) if token in articles]):
            without = tokens[:index] + tokens[index + 1 :]
            if self._is_mass(tokens[index + 1 :]) and (
                not self._constraints or self._constraints.kept_by(without)
            ):
                tokens = without
            elif self._may_mend and self._takes_an(tokens[index + 1]):
                tokens[index] = self._an[0]
        return Hypothesis(tokens, hypothesis.log_prob)

    def _takes_an(self, token: int) -> bool:
        return bool(self._an) and article(self._vocabulary.words[token].partition(" ")[0]) == "an"

    def _is_mass(self, tokens: list[int]) -> bool:
        """Whether these begin like "red pliers on", and not like "spaghetti dish"."""
        if not (mass_nouns := self._vocabulary.mass_noun_tokens):
            return False
        words = [self._vocabulary.words[token] for token in tokens]
        for token, word, after in zip(tokens, words, [*words[1:], None], strict=True):
            if token in mass_nouns and (after is None or follows_noun(after)):
                return True
            if not (attribute_of(word) or (word == "and" and attribute_of(after or ""))):
                break
        return False
