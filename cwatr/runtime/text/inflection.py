"""Plurals and singulars of nouns.

Regular ones follow the spelling rule here. All others come from the `inflect` library, whose
import takes longer than a cold start, through a table that `cwatr.export.plurals` writes.
"""

from collections.abc import Container, Iterator
from functools import cache
from pathlib import Path

TABLE = Path(__file__).with_name("plurals.txt")  # on each line a noun, then its plurals


def regular_plural(noun: str) -> str:
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "z", "ch", "sh")) else "s")


def plurals_of(noun: str) -> list[str]:
    return _irregular().get(noun) or [regular_plural(noun)]


def singular_of(word: str, known: Container[str]) -> str:
    """The known noun that has this plural, or else the word itself."""
    return next((noun for noun in _singulars(word) if len(noun) > 2 and noun in known), word)


def forms_of(word: str) -> set[str]:
    """The word with its plurals, right or commonly misspelled, its possessive and its spellings."""
    spellings = {"grey", "gray"} if word in ("grey", "gray") else {word}
    misspelled = {word + "s"} if word.endswith(("o", "y")) else set()
    return {f"{word}'s", regular_plural(word), *plurals_of(word), *misspelled, *spellings}


def _singulars(word: str) -> Iterator[str]:
    yield from _irregular_singulars().get(word, ())
    if word.endswith("s") and not word.endswith("ss"):
        stems = [word[:-1], word[:-3] + "y", word[:-2]]
        if word.endswith(("ches", "shes", "sses", "xes", "uses")):
            stems.reverse()  # "buses" before "buse"
        yield from (stem for stem in stems if word in (stem + "s", regular_plural(stem)))


@cache
def _irregular() -> dict[str, list[str]]:
    return {noun: plurals for noun, *plurals in map(str.split, TABLE.read_text().splitlines())}


@cache
def _irregular_singulars() -> dict[str, list[str]]:
    singulars: dict[str, list[str]] = {}
    for noun, plurals in _irregular().items():
        for plural in plurals:
            if plural != noun:
                singulars.setdefault(plural, []).append(noun)
    return singulars
