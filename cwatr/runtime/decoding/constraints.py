"""Required and banned phrases, compiled for one vocabulary.

They are matched word by word (piece by piece with WordPiece), so it does not matter whether a
caption says "sea lion" as one token or as two.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cwatr.runtime.errors import UsageError
from cwatr.runtime.text.vocabulary import END, Vocabulary

Phrase = tuple[str, ...]
_NEVER = 10**6  # words needed, where no tokens say a phrase


class Constraints:
    def __init__(
        self, vocabulary: Vocabulary, required: Iterable[str] = (), banned: Iterable[str] = ()
    ) -> None:
        """Each phrase is lower-case words with single spaces between them."""
        self.vocabulary, texts = vocabulary, list(required)
        self.required = [vocabulary.spell(text.split()) for text in texts]
        self._banned = [vocabulary.spell(text.split()) for text in banned]
        self.words = {word for phrase in (*self.required, *self._banned) for word in phrase}
        self.banned_tokens = [
            token
            for phrase in self._banned
            for token in vocabulary.containing(phrase[0])
            if _holds(vocabulary.words[token].split(), phrase)
        ]
        # From each beginning of a banned phrase to the texts that would complete it.
        self.banned_after: dict[Phrase, list[str]] = {}
        for phrase in self._banned:
            for cut in range(1, len(phrase)):
                self.banned_after.setdefault(phrase[:cut], []).append(" ".join(phrase[cut:]) + " ")
        if self.required:
            self._tabulate_required()
            for text, needed in zip(texts, self.words_needed[:, 0], strict=True):
                if needed >= _NEVER:
                    raise UsageError(self._why_unsayable(text))

    @property
    def fewest_words(self) -> int:
        """Of a caption that has every required phrase."""
        return int(self.words_needed[:, 0].sum()) if self.required else 0

    def kept_by(self, tokens: Iterable[int]) -> bool:
        words = " ".join(self.vocabulary.words[token] for token in tokens).split()
        has_required = all(_holds(words, phrase) for phrase in self.required)
        return has_required and not any(_holds(words, phrase) for phrase in self._banned)

    def _tabulate_required(self) -> None:
        """An automaton for each phrase, whose state is the number of its words just said."""
        vocabulary = self.vocabulary
        useful = {t for phrase in self.required for w in phrase for t in vocabulary.containing(w)}
        tokens = sorted(useful.difference(self.banned_tokens))
        self.column = np.full(len(vocabulary.words), len(tokens))  # the last is for all the others
        self.column[tokens] = range(len(tokens))
        shape = len(self.required), max(map(len, self.required)) + 1
        self.progress = np.zeros((*shape, len(tokens) + 1), np.int64)
        self.next_token = np.full(shape, END)  # on the shortest way to the phrase's end
        self.words_needed = np.zeros(shape, np.int64)  # on that way
        for row, phrase in enumerate(self.required):
            self.progress[row, len(phrase)] = len(phrase)
            for state in reversed(range(len(phrase))):
                ways = [(_NEVER, 0, END)]
                for column, token in enumerate(tokens):
                    after = _progress(phrase, [*phrase[:state], *vocabulary.words[token].split()])
                    self.progress[row, state, column] = after
                    if after > state:
                        needed = vocabulary.word_counts[token] + self.words_needed[row, after]
                        ways.append((needed, -after, token))
                self.words_needed[row, state], _, self.next_token[row, state] = min(ways)

    def _why_unsayable(self, text: str) -> str:
        for word in text.split():
            if not all(map(self.vocabulary.containing, self.vocabulary.spell([word]))):
                return f"the model does not know the required word {word!r}"
        return f"the model cannot say the required {text!r}, or not without a banned word"


def _holds(words: Sequence[str], phrase: Phrase) -> bool:
    return f" {' '.join(phrase)} " in f" {' '.join(words)} "


def _progress(phrase: Phrase, said: Sequence[str]) -> int:
    if _holds(said, phrase):
        return len(phrase)
    return max((n for n in range(1, len(phrase)) if tuple(said[-n:]) == phrase[:n]), default=0)
