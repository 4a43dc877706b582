"""The names that an open-vocabulary model can give to things."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.text import english

CATEGORIES = ("object", "animal", "plant", "food", "material", "place", "person", "graphic")
MAX_GIVEN = 128  # of the user's own names
_CLASS_OF = {word: label for label, words in english.CLASS_SYNONYMS.items() for word in words}
del _CLASS_OF["bat"]  # as a name, that is the animal


class Name(NamedTuple):
    text: str
    plural: str  # empty for a name that takes no "a", such as "spaghetti" or "pliers"
    category: str
    parent: int  # the place of the more general name, or -1
    synonyms: tuple[str, ...] = ()

    @property
    def kind(self) -> int:
        """Its category, and whether it is countable."""
        return 2 * CATEGORIES.index(self.category) + (not self.plural)

    def is_in(self, caption: str) -> bool:
        return f" {self.text} " in f" {caption} " or f" {self.plural} " in f" {caption} "

    @property
    def prompt(self) -> str:
        """What the text tower reads for it."""
        counted = f"{english.article(self.text.split()[0])} " * bool(self.plural) + self.text
        return f"{counted}." if self.category == "graphic" else f"a photo of {counted}."


def read_names(rows: Iterable[Sequence[Any]]) -> tuple[Name, ...]:
    """From JSON, where each is a list."""
    return tuple(Name(a, b, c, d, tuple(synonyms)) for a, b, c, d, synonyms in rows)


def classes_of(names: Sequence[Name], classes: Sequence[str]) -> NDArray[np.int64]:
    """The detector's class that each name is a kind of: "dog" for a beagle, and -1 for a llama."""
    singulars = {x.plural: x.text for x in names} | {x.text: x.text for x in names}
    spelled = (" ".join(english.split_words(label)) for label in classes)  # as "Hard_Hats"
    numbers = {singulars.get(label, label): number for number, label in enumerate(spelled)}
    numbers = {word: numbers[x] for word, x in _CLASS_OF.items() if x in numbers} | numbers
    texts = ("person" if name.category == "person" else name.text for name in names)
    found = np.array([*(numbers.get(text, -1) for text in texts), -1])
    parents = np.array([*(name.parent for name in names), -1])
    while (parents >= 0).any():  # each round looks twice as far up
        found, parents = np.where(found < 0, found[parents], found), parents[parents]
    return found[:-1]
