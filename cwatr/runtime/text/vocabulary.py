"""The names behind a model's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

SPECIAL_WORDS = ("[PAD]", "[START]", "[END]", "[UNK]", "[MASK]")
PAD, START, END, UNKNOWN, MASK = range(len(SPECIAL_WORDS))
JOINED = "##"  # WordPiece's mark on a piece that continues a word


@dataclass(frozen=True)
class Vocabulary:
    """A token is a word's place in `words`, so new words are appended and none ever moves."""

    words: tuple[str, ...]  # whole words, phrases with spaces, or WordPiece's pieces
    function_words: tuple[str, ...]  # those that a caption may repeat freely
    classes: tuple[str, ...]
    tags: tuple[str, ...]
    attributes: tuple[str, ...]
    keywords: tuple[str, ...] = ()
    mass_nouns: tuple[str, ...] = ()  # tokens that take no "a": "spaghetti", "pliers"

    @classmethod
    def from_json(cls, lists: Mapping[str, Sequence[str]]) -> "Vocabulary":
        return cls(**{name: tuple(names) for name, names in lists.items()})

    @cached_property
    def _tokens(self) -> dict[str, int]:
        return {word: token for token, word in enumerate(self.words)}

    @cached_property
    def word_counts(self) -> NDArray[np.int64]:
        """[words]: what each token adds to a caption's length. A joined piece adds nothing."""
        counts = np.array([0 if x[:2] == JOINED else x.count(" ") + 1 for x in self.words])
        counts[: len(SPECIAL_WORDS)] = 0
        return counts

    @cached_property
    def has_pieces(self) -> bool:
        return not self.word_counts[len(SPECIAL_WORDS) :].all()

    @cached_property
    def has_phrases(self) -> bool:
        return bool(self.word_counts.max() > 1)

    @cached_property
    def mass_noun_tokens(self) -> frozenset[int]:
        return frozenset(self.find(self.mass_nouns))

    def find(self, words: Iterable[str]) -> list[int]:
        """The tokens of those words that are one token each."""
        return [self._tokens[word] for word in words if word in self._tokens]

    def containing(self, word: str) -> list[int]:
        """The word's own token, and those of the phrases that have it."""
        own = [token for token in self.find([word]) if token >= len(SPECIAL_WORDS)]
        return own + self._phrases_with.get(word, [])

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._tokens.get(piece, UNKNOWN) for piece in self.spell(words)]

    def spell(self, words: Iterable[str]) -> tuple[str, ...]:
        """The words as tokens write them: as they are, or in WordPiece's pieces."""
        if not self.has_pieces:
            return tuple(words)
        return tuple(piece.value for word in words for piece in self._word_piece.tokenize(word))

    def decode(self, tokens: Iterable[int]) -> str:
        text = " ".join(self.words[token] for token in tokens if token >= len(SPECIAL_WORDS))
        return text.replace(f" {JOINED}", "").removeprefix(JOINED)

    @cached_property
    def _phrases_with(self) -> dict[str, list[int]]:
        phrases: dict[str, list[int]] = {}
        for token in (self.word_counts > 1).nonzero()[0].tolist():
            for word in self.words[token].split():
                phrases.setdefault(word, []).append(token)
        return phrases

    @cached_property
    def _word_piece(self) -> Any:
        from tokenizers.models import WordPiece  # whole words need not wait for this import

        return WordPiece(self._tokens, unk_token=SPECIAL_WORDS[UNKNOWN])
