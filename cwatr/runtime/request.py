"""A call's controls, checked against a model and put in the terms of its search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cwatr.runtime.decoding.search import MAX_BEAMS, Rules
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.text.english import forms_of
from cwatr.runtime.text.vocabulary import UNKNOWN


@dataclass(frozen=True)
class Request:
    rules: Rules
    detail: str
    min_score: float
    min_object_score: float
    objects_only: bool = False

    @classmethod
    def of(cls, bundle: Bundle, controls: Mapping[str, Any]) -> "Request":
        """`controls` come from `options.resolve`."""
        rules = _rules(bundle, controls)
        return cls(rules, controls["detail"], controls["min_score"], controls["min_object_score"])


def _rules(bundle: Bundle, controls: Mapping[str, Any]) -> Rules:
    vocabulary, longest = bundle.vocabulary, bundle.max_tokens - 1
    longest = min(longest, controls["max_words"] or longest)
    wanted = [text.split() for text in controls["required"]]
    unwanted = [
        (*words[:-1], form)
        for words in map(str.split, controls["banned"])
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
    beams = MAX_BEAMS if required else max(controls["beams"] or bundle.beams, controls["n_best"])
    return Rules(beams, controls["n_best"], longest, required, banned)
