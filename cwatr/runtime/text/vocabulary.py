"""The names behind a model's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

SPECIAL_WORDS = ("[PAD]", "[START]", "[END]", "[UNK]", "[MASK]")
PAD, START, END, UNKNOWN, MASK = range(len(SPECIAL_WORDS))
JOINED = "##"  # WordPiece's mark on a piece that continues a word


@dataclass(frozen=True)
class Vocabulary:
    """A token is a word's place in `words`, so new words are appended and none ever moves."""

    words: tuple[str, ...]  # whole words, or WordPiece's pieces
    function_words: tuple[str, ...]  # those that a caption may repeat freely
    classes: tuple[str, ...]
    tags: tuple[str, ...]
    attributes: tuple[str, ...]
    keywords: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, lists: Mapping[str, Sequence[str]]) -> "Vocabulary":
        return cls(**{name: tuple(names) for name, names in lists.items()})

    @cached_property
    def _tokens(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    def find(self, words: Iterable[str]) -> list[int]:
        """The tokens of those words that are one token each."""
        return [self._tokens[word] for word in words if word in self._tokens]

    def encode(self, words: Iterable[str]) -> list[int]:
        return [token for word in words for token in self._pieces(word)]

    def decode(self, tokens: Iterable[int]) -> str:
        text = " ".join(self.words[token] for token in tokens if token >= len(SPECIAL_WORDS))
        return text.replace(f" {JOINED}", "").removeprefix(JOINED)

    def _pieces(self, word: str) -> list[int]:
        """WordPiece: the longest known piece, again and again."""
        tokens: list[int] = []
        while word:
            mark = JOINED if tokens else ""
            lengths = range(min(len(word), 100), 0, -1)
            if not (length := next((n for n in lengths if mark + word[:n] in self._tokens), 0)):
                return [UNKNOWN]
            tokens.append(self._tokens[mark + word[:length]])
            word = word[length:]
        return tokens
