"""A call's controls, checked against a model and put in the terms of its search."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.search import MAX_BEAMS, Rules
from cwatr.runtime.errors import UsageError
from cwatr.runtime.names.given import GivenNames, need_lexicon
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.people import labels_person
from cwatr.runtime.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Request:
    rules: Rules
    detail: str
    min_score: float
    min_object_score: float
    names: tuple[str, ...] = ()
    embeddings: bool = False
    objects_only: bool = False
    faint_score: float | None = None  # for a tracker: also give the objects down to this score

    @classmethod
    def of(
        cls, bundle: Bundle, controls: Mapping[str, Any], vocabulary: Vocabulary | None = None
    ) -> "Request":
        """`controls` come from `options.resolve`. A given `vocabulary` has their names."""
        vocabulary = vocabulary or GivenNames(bundle, controls["names"]).vocabulary
        if controls["embeddings"]:
            need_lexicon(bundle, "embeddings")
        return cls(
            _rules(bundle, controls, vocabulary),
            controls["detail"],
            controls["min_score"],
            controls["min_object_score"],
            tuple(controls["names"]),
            controls["embeddings"],
        )


def _rules(bundle: Bundle, controls: Mapping[str, Any], vocabulary: Vocabulary) -> Rules:
    longest = bundle.max_tokens - 1
    max_words = min(longest, controls["max_words"] or longest)
    constraints = _constraints(vocabulary, controls["required"], controls["banned"], longest)
    if constraints and constraints.fewest_words > max_words:
        raise UsageError(f"the required words do not fit in {max_words} words")
    beams = max(controls["beams"] or bundle.beams, controls["n_best"])
    return Rules(
        MAX_BEAMS if controls["required"] else beams, controls["n_best"], max_words, constraints
    )


def _constraints(
    vocabulary: Vocabulary, required: list[str], banned: list[str], longest: int
) -> Constraints | None:
    if not (required or banned):
        return None
    if sum(len(vocabulary.spell(text.split())) for text in required) > longest:
        raise UsageError(f"the required words do not fit in {longest} words")
    banned = [
        " ".join([*words[:-1], form])
        for words in map(str.split, banned)
        for form in forms_of(words[-1])
    ]
    for text in required:
        if any(f" {each} " in f" {text} " for each in banned):
            raise UsageError(f"{text!r} is both required and banned")
        words = text.split()
        is_name = bool(vocabulary.find([text]))
        if not is_name and any(labels_person(x, words[i:]) for i, x in enumerate(words[:-1], 1)):
            raise UsageError(
                f"{text!r} cannot be required: it may give a person's colour or origin"
            )
    return Constraints(vocabulary, required, banned)
