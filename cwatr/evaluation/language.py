"""What a caption's words alone tell: its attributes, and its faults of English."""

from collections.abc import Sequence
from itertools import dropwhile, pairwise

from cwatr.runtime.text import english

_AFTER_PHRASE = english.FUNCTION_WORDS | {""}


def attribute_words(words: Sequence[str]) -> list[str]:
    return [name for word in words if (name := english.attribute_of(word))]


def repeats_phrase(words: Sequence[str]) -> bool:
    """Whether two noun phrases end in the same word, as in "a red couch and a couch"."""
    heads = [
        word
        for word, after in pairwise([*words, ""])
        if word not in english.FUNCTION_WORDS and (after in _AFTER_PHRASE or after.endswith("ing"))
    ]
    return len(set(heads)) < len(heads)


def dangles(words: Sequence[str]) -> bool:
    """Whether it stops short, as in "a table with a" and "a table with a black and white"."""
    rest = dropwhile(lambda word: word in english.NEVER_NOUNS or word == "and", reversed(words))
    return bool(words) and (words[-1] in english.NEVER_LAST or next(rest, "") in english.ARTICLES)
