"""What a caller may ask of a caption, checked and turned into the search's rules."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cwatr.runtime.decoding.detail import DETAILS
from cwatr.runtime.decoding.search import MAX_BEAMS, Rules
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.text.english import forms_of, split_words
from cwatr.runtime.text.vocabulary import UNKNOWN

_MOST_REQUIRED, _MOST_BANNED = 4, 1000


@dataclass(frozen=True)
class Controls:
    beams: int
    detail: str
    required: Iterable[str] | str = ()
    banned: Iterable[str] | str = ()
    max_words: int | None = None
    n_best: int = 1

    def updated(self, **changes: Any) -> "Controls":
        """None leaves a control as it is."""
        return replace(self, **{name: x for name, x in changes.items() if x is not None})

    def as_json(self) -> dict[str, Any]:
        """In one form, however they were spelled."""
        limits = {"required": _MOST_REQUIRED, "banned": _MOST_BANNED}
        phrases = {name: _phrases(name, getattr(self, name), most) for name, most in limits.items()}
        return vars(self) | {name: [*map(" ".join, each)] for name, each in phrases.items()}

    def rules(self, bundle: Bundle) -> Rules:
        if self.detail not in DETAILS:
            raise UsageError(f"detail must be one of {', '.join(DETAILS)}, not {self.detail!r}")
        vocabulary, longest = bundle.vocabulary, bundle.max_tokens - 1
        if self.max_words is not None:
            longest = min(longest, check_count("max_words", self.max_words, 10**6))
        wanted = _phrases("required", self.required, _MOST_REQUIRED)
        unwanted = [
            (*words[:-1], form)
            for words in _phrases("banned", self.banned, _MOST_BANNED)
            for form in forms_of(words[-1])
        ]
        for words in wanted:
            for word in words:
                if UNKNOWN in vocabulary.encode([word]):
                    raise UsageError(f"the model does not know the required word {word!r}")
            if any(f" {' '.join(each)} " in f" {' '.join(words)} " for each in unwanted):
                raise UsageError(f"{' '.join(words)!r} is both required and banned")
        required = [vocabulary.encode(words) for words in wanted]
        if sum(map(len, required)) > longest:
            raise UsageError(f"the required words do not fit in {longest} words")
        # What the model cannot say needs no ban.
        banned = [tokens for tokens in map(vocabulary.encode, unwanted) if UNKNOWN not in tokens]
        n_best = check_count("n_best", self.n_best, MAX_BEAMS)
        beams = max(check_count("beams", self.beams, MAX_BEAMS), n_best)
        return Rules(MAX_BEAMS if required else beams, n_best, longest, required, banned)


def check_count(name: str, value: int, most: int) -> int:
    if not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise UsageError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
    return int(value)


def check_score(min_object_score: float) -> None:
    if not 0 <= min_object_score <= 1:
        raise UsageError(f"min_object_score must be from 0 to 1, not {min_object_score}")


def _phrases(name: str, given: Iterable[str] | str, most: int) -> list[tuple[str, ...]]:
    texts = [given] if isinstance(given, str) else list(given)
    if len(texts) > most:
        raise UsageError(f"at most {most} words or phrases can be {name}")
    for text in texts:
        if not isinstance(text, str) or not split_words(text):
            raise UsageError(f"{name} takes words or phrases, not {text!r}")
    return list(dict.fromkeys(tuple(split_words(text)) for text in texts))
