"""CHAIR (Rohrbach et al. 2018): objects that a caption names and the picture lacks."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cwatr.data.samples import Sample
from cwatr.data.text import read_text
from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.nouns import Nouns

Synonyms = Mapping[str, Iterable[str]]


def read_synonyms(file: Path) -> Synonyms:
    """CHAIR's own format: on each line a class, then its synonyms, with commas between."""
    lines = (
        [" ".join(split_words(x)) for x in line.split(",")] for line in read_text(file).splitlines()
    )
    return {names[0]: list(filter(None, names)) for names in lines if names[0]}


class Chair:
    """An object is present if it has a box, or if a reference names it."""

    def __init__(self, classes: Iterable[str], synonyms: Synonyms | None = None) -> None:
        classes, synonyms = sorted(classes), synonyms or english.LOOSE_SYNONYMS
        names = [*classes, *(name for names in synonyms.values() for name in names)]
        self._nouns = Nouns(classes, (w for name in names for w in split_words(name)), synonyms)

    def named(self, words: Sequence[str]) -> list[str]:
        return [label for label, _, _ in self._nouns.objects(words)]

    def present(self, sample: Sample) -> set[str]:
        named = {label for text in sample.captions for label in self.named(split_words(text))}
        return named | {instance.label for instance in sample.instances}
