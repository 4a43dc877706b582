"""The names behind a model's outputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.text.encoding import encoder
from cwatr.runtime.text.lexicon import Name, classes_of, read_names

SPECIAL_WORDS = ("[PAD]", "[START]", "[END]", "[UNK]", "[MASK]")
PAD, START, END, UNKNOWN, MASK = range(len(SPECIAL_WORDS))
FREE = "[FREE]"  # a token that is kept for one of the user's own names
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
    lexicon: tuple[Name, ...] = ()  # of an open-vocabulary model, whose `tags` are these names
    copied: int = 0  # this many of the last words are names that the decoder can only copy
    given: int = 0  # this many of the lexicon's last names are the user's own

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Vocabulary":
        values: dict[str, Any] = {
            name: x if isinstance(x, int) else tuple(x) for name, x in fields.items()
        }
        values["lexicon"] = read_names(fields.get("lexicon", ()))
        return cls(**values)

    @property
    def names(self) -> list[str]:
        """All that a box or a tag can be called, in alphabetical order."""
        return sorted({*self.classes, *self.tags}, key=lambda name: (name.lower(), name))

    @property
    def own_words(self) -> tuple[str, ...]:
        """Those that the decoder can say without copying."""
        return self.words[: len(self.words) - self.copied]

    @property
    def given_places(self) -> range:
        return range(len(self.lexicon) - self.given, len(self.lexicon))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """What a box can be called."""
        return self.classes + self.tags if self.lexicon else self.classes

    @cached_property
    def label_classes(self) -> NDArray[np.int64]:
        """[labels]: the class that each is, or is a kind of; -1 for none."""
        own = np.arange(len(self.classes))
        return np.concatenate([own, classes_of(self.lexicon, self.classes)])

    @cached_property
    def name_places(self) -> dict[str, int]:
        """The place in the lexicon of each name, plural and synonym."""
        places = {x: place for place, name in enumerate(self.lexicon) for x in name.synonyms}
        places |= {name.plural: place for place, name in enumerate(self.lexicon) if name.plural}
        return places | {name.text: place for place, name in enumerate(self.lexicon)}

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

    def forms_of(self, name: Name) -> tuple[int, int, int]:
        """As the graphs take a name: its singular's token, its plural's or PAD, and its kind."""
        plural = PAD if name.plural in ("", name.text) else self._tokens[name.plural]
        return self._tokens[name.text], plural, name.kind

    def with_names(self, names: Sequence[Name], tags: Sequence[str]) -> "Vocabulary":
        """With more names at the end of the lexicon. Their new words take free tokens."""
        forms = dict.fromkeys(form for name in names for form in (name.text, name.plural) if form)
        new, first = [form for form in forms if form not in self._tokens], self.words.index(FREE)
        return replace(
            self,
            words=(*self.words[:first], *new, *self.words[first + len(new) :]),
            tags=(*self.tags, *tags),
            mass_nouns=(*self.mass_nouns, *(x.text for x in names if not x.plural)),
            lexicon=(*self.lexicon, *names),
            given=len(names),
        )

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
        return tuple(self.words[x] for word in words for x in self._word_piece.encode(word).ids)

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
        from tokenizers import Tokenizer, models  # whole words need not wait for this import

        return encoder(Tokenizer(models.WordPiece(self._tokens, unk_token=SPECIAL_WORDS[UNKNOWN])))
