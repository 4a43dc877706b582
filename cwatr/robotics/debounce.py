"""A list of words that ignores a word's brief coming or going."""

from collections.abc import Sequence

_TO_ENTER, _TO_LEAVE = 2, 3  # results in a row


class Debounced:
    def __init__(self, words: Sequence[str] = ()) -> None:
        self.words = list(words)
        self._streaks: dict[str, int] = {}  # how long each has disagreed with `words`

    def update(self, seen: Sequence[str]) -> None:
        self._streaks = {word: self._streaks.get(word, 0) + 1 for word in {*seen} ^ {*self.words}}
        stay = [word for word in self.words if self._streaks.get(word, 0) < _TO_LEAVE]
        enter = [x for x in seen if x not in self.words and self._streaks[x] >= _TO_ENTER]
        if (words := stay + enter) != self.words:
            self.words = sorted(words, key=[*seen, *words].index)  # surest first
            for word in enter:
                del self._streaks[word]
