"""A thing is named once: no "a red couch and a couch"."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Scores, Tokens, indices, occurs
from cwatr.runtime.text.repetition import Repeat, follows_noun, repeat_of
from cwatr.runtime.text.vocabulary import END, Vocabulary

# Only the next word tells "tennis on a tennis court" from "a couch and a couch". Until then the
# beam pays this, so that others stay alive; it is paid back if the word was a modifier.
_DEPOSIT = 3.0
_FEW = 2  # suspects that are sooner judged than sifted


def last_words(vocabulary: Vocabulary) -> NDArray[np.float32]:
    """[words]: a number for each token's last word. Function words get NaN, which equals none."""
    numbers: dict[str, int] = {}
    lasts = [numbers.setdefault(x.rpartition(" ")[2], len(numbers)) for x in vocabulary.words]
    table = np.array(lasts, np.float32)
    table[vocabulary.find(vocabulary.function_words)] = np.nan
    return table


class Repeats(Filter):
    def __init__(
        self, vocabulary: Vocabulary, last_word: NDArray[np.float32], by_score: bool
    ) -> None:
        """`by_score`: the best scores go on as this filter leaves them, so losers need no look."""
        self._by_score = by_score
        self._words, self._last_word = vocabulary.words, last_word
        self._undecided: NDArray[np.bool_] | None = None  # the beams, then the candidates

    def apply(self, history: Tokens, tokens: Tokens, scores: Scores) -> None:
        words, undecided, self._undecided = self._words, self._undecided, None
        if undecided is not None:
            for row in indices(undecided):
                was_noun = [t == END or follows_noun(words[t]) for t in tokens[row].tolist()]
                scores[row] += _DEPOSIT - FAULT * np.array(was_noun)
        suspects = occurs(self._last_word.take(tokens), self._last_word.take(history))
        if self._by_score and np.count_nonzero(suspects) > _FEW:
            safe = np.where(suspects | (tokens == END), -np.inf, scores).reshape(len(scores), -1)
            suspects &= scores >= np.sort(safe)[:, -scores.shape[1], None, None]
        for picture, beam, column in indices(suspects):
            said = [words[token] for token in history[picture, beam, 1:].tolist()]
            candidate = picture, beam, column
            repeat = repeat_of([*said, words[tokens[candidate]]])
            if repeat is Repeat.CERTAIN:
                scores[candidate] -= FAULT
            elif repeat is Repeat.IF_NOUN:
                scores[candidate] -= _DEPOSIT
                if self._undecided is None:
                    self._undecided = np.zeros(tokens.shape, bool)
                self._undecided[candidate] = True

    def advance(self, kept: Tokens) -> None:
        if self._undecided is not None:
            self._undecided = self._undecided.take(kept)
