"""WordNet 3.0's nouns for things that can be seen, from its database files."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# By lexicographer file. People and body parts are left out.
CATEGORIES = {5: "animal", 6: "object", 13: "food", 17: "place", 20: "plant", 27: "material"}
_BODY, _PERSON = 8, 18
_PHYSICAL_ENTITY = 1930


@dataclass(frozen=True)
class Synset:
    lemmas: tuple[str, ...]  # as spelled, with their capitals
    category: str | None
    human: bool  # a person, or a part of the body
    parent: int | None
    proper: bool  # one particular thing, such as the Eiffel Tower
    marked: bool  # slang, an insult, a trade name and the like


class WordNet:
    def __init__(self, folder: Path) -> None:
        self.synsets = dict(map(_synset, _rows(folder / "data.noun")))
        self._senses = {
            row[0].replace("_", " "): [*map(int, row[-int(row[2]) :])]
            for row in _rows(folder / "index.noun")
        }
        self._uses: Counter[tuple[str, bool]] = Counter()  # as a noun, and as anything else
        for key, _, count in _rows(folder / "cntlist.rev"):
            lemma, _, sense = key.partition("%")
            self._uses[lemma.replace("_", " "), sense[0] == "1"] += int(count)

    def __iter__(self) -> Iterator[str]:
        return iter(self._senses)

    def senses(self, noun: str) -> list[int]:
        """Commonest first, without proper names."""
        return [key for key in self._senses.get(noun, ()) if not self.synsets[key].proper]

    def visible(self, noun: str) -> list[int]:
        return [
            key
            for key in self.senses(noun)
            if self.synsets[key].category and _PHYSICAL_ENTITY in self.ancestors(key)
        ]

    def ancestors(self, key: int) -> list[int]:
        """Nearest first."""
        parent = self.synsets[key].parent
        return [] if parent is None else [parent, *self.ancestors(parent)]

    def is_a(self, key: int, nouns: frozenset[str]) -> bool:
        lineage = (self.synsets[each].lemmas[0] for each in (key, *self.ancestors(key)))
        return not nouns.isdisjoint(lineage)

    def is_human(self, noun: str) -> bool:
        return any(self.synsets[key].human for key in self.senses(noun)[:1])

    def mostly_a_noun(self, word: str) -> bool:
        return 2 * self._uses[word, True] + 3 >= self._uses[word, False]


def _rows(file: Path) -> Iterator[list[str]]:
    lines = file.read_text("ascii").splitlines()
    return (line.partition("|")[0].split() for line in lines if not line.startswith(" "))


def _synset(row: list[str]) -> tuple[int, Synset]:
    end = 4 + 2 * int(row[3], 16)
    pointers = [*zip(row[end + 1 :: 4], row[end + 2 :: 4], row[end + 4 :: 4], strict=True)]
    return int(row[0]), Synset(
        tuple(lemma.replace("_", " ") for lemma in row[4:end:2]),
        CATEGORIES.get(int(row[1])),
        int(row[1]) in (_BODY, _PERSON),
        next((int(target) for kind, target, _ in pointers if kind == "@"), None),
        proper=any(kind == "@i" for kind, _, _ in pointers),
        marked=any(kind == ";u" and lemmas == "0000" for kind, _, lemmas in pointers),
    )
