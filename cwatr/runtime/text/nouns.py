"""Find the nouns of a caption, and the classes of box that they name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.inflection import plurals_of, singular_of

_ONE = ("a", "an", "one", "this")
_REMEMBERED = 10_000  # words


class Nouns:
    """Finds singular nouns in captions; "hot dogs" is one noun, and no dog."""

    def __init__(
        self,
        classes: Sequence[str],
        known_words: Iterable[str],
        synonyms: Mapping[str, Iterable[str]] = english.CLASS_SYNONYMS,
    ) -> None:
        names = {" ".join(split_words(label)): label for label in classes}
        self.class_of = {word: names[name] for name in names for word in synonyms.get(name, ())}
        self.class_of |= names
        self.known = {*known_words, *self.class_of}
        self.compounds = {name for name in (*self.class_of, *english.COMPOUND_NOUNS) if " " in name}
        self._longest = max(name.count(" ") + 1 for name in self.compounds)
        self._openers = {name.partition(" ")[0] for name in self.compounds}
        self._singular_of = lru_cache(_REMEMBERED)(partial(singular_of, known=self.known))

    def singular(self, word: str) -> str:
        return word if word in english.ONLY_PLURAL else self._singular_of(word)

    def is_plural(self, phrase: Sequence[str]) -> bool:
        """Of a noun phrase with its determiner: "two wine glasses", "three sheep", "the men"."""
        *_, (name, start, end) = self.spans(phrase)
        if name != " ".join(phrase[start:end]):
            return True
        is_own_plural = name in plurals_of(name) and name not in english.ONLY_PLURAL
        return is_own_plural and phrase[0] not in _ONE

    def spans(self, words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """Each word or compound in the singular, with its start and end."""
        start = 0
        while start < len(words):
            name, end = self.singular(words[start]), start + 1
            longest = self._longest if words[start].partition(" ")[0] in self._openers else 1
            for last in range(start + 1, min(start + longest, len(words))):
                # "glasses" alone is no glass, but "wine glasses" are.
                for noun in (words[last], self._singular_of(words[last])):
                    if (joined := " ".join([*words[start:last], noun])) in self.compounds:
                        name, end = joined, last + 1
            yield name, start, end
            start = end

    def objects(self, words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """The class and span of each object. In "a baby elephant" and "an orange bus" it is one."""
        spans = [span for span in self.spans(words) if span[0] in self.class_of]
        starts = {start for _, start, _ in spans}
        for name, start, end in spans:
            modifies = end in starts and name in english.ALSO_MODIFIERS
            modifies |= _pairs_colours(words[start : start + 3])
            if not (modifies or self.names_other_thing(words, name, start, end)):
                yield self.class_of[name], start, end

    def names_other_thing(self, words: Sequence[str], name: str, start: int, end: int) -> bool:
        """As in "a bus stop" and "train tracks", but not in "a bus stops" or "buses stop"."""
        if end == len(words) or self.is_plural(words[max(0, start - 1) : end]):
            return False
        if english.is_person(self.class_of[name]) and name not in english.ALSO_MODIFIERS:
            return False  # "a man and a woman stand"
        head = singular_of(words[end], english.OTHER_THINGS)
        if head == words[end]:
            is_verb = head in english.ALSO_VERBS and "and" in words[max(0, start - 3) : start]
            return head in english.OTHER_THINGS and not is_verb  # "a cow and a horse stand"
        # With an "s" it may as well be a verb: "a dog stands", "the bus stops".
        return head not in english.ALSO_VERBS


def _pairs_colours(words: Sequence[str]) -> bool:
    """As in "an orange and white cat", where there is no fruit."""
    return len(words) == 3 and words[1] == "and" and all(map(english.is_colour, words[::2]))
