"""A thing is named once: no "a red couch and a couch", and no "a black black rat"."""

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Said
from cwatr.runtime.text.repetition import Repeat, follows_noun, repeat_of
from cwatr.runtime.text.vocabulary import END, Vocabulary

# Only the next word tells "tennis on a tennis court" from "a couch and a couch". Until then the
# beam pays this, so that others stay alive; it is paid back if the word was a modifier.
_DEPOSIT = 3.0


def last_words(vocabulary: Vocabulary) -> list[str]:
    """Of each token. Function words, which may come again, have none."""
    table = [word.rpartition(" ")[2] for word in vocabulary.words]
    for token in vocabulary.find(vocabulary.function_words):
        table[token] = ""
    return table


class Repeats(Filter):
    """For the length of one search."""

    def __init__(self, vocabulary: Vocabulary, last_word: list[str]) -> None:
        self._words, self._last_word = vocabulary.words, last_word
        self._undecided: set[Said] = set()

    def cost(self, said: Said, token: int) -> float:
        words, cost = self._words, 0.0
        word, last = words[token], self._last_word[token]
        if said in self._undecided and (token == END or follows_noun(word)):
            cost += FAULT
        if " " in word and word.partition(" ")[0] == words[said[-1]]:
            cost += FAULT
        if last and token != END and last in map(self._last_word.__getitem__, said):
            repeat = repeat_of([*(words[each] for each in said[1:]), word])
            if repeat is Repeat.CERTAIN:
                cost += FAULT
            elif repeat is Repeat.IF_NOUN:
                cost += _DEPOSIT
                self._undecided.add((*said, token))
        return cost

    def refund(self, said: Said) -> float:
        """For every token that follows. One that shows the repeat to be a noun costs far more."""
        return _DEPOSIT if said in self._undecided else 0.0
