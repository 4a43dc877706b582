"""Find the nouns of a caption, and the classes of box that they name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words


class Nouns:
    """Finds singular nouns in captions; "hot dogs" is one noun, and no dog."""

    def __init__(
        self,
        classes: Sequence[str],
        known_words: Iterable[str],
        synonyms: Mapping[str, Iterable[str]] = english.CLASS_SYNONYMS,
    ) -> None:
        self.known = frozenset(known_words)
        names = {" ".join(split_words(label)): label for label in classes}
        self.class_of = {word: names[name] for name in names for word in synonyms.get(name, ())}
        self.class_of |= names
        self.compounds = {name for name in (*self.class_of, *english.COMPOUND_NOUNS) if " " in name}
        self._longest = max(name.count(" ") + 1 for name in self.compounds)

    def singular(self, word: str) -> str:
        if word in english.IRREGULAR_PLURALS:
            return english.IRREGULAR_PLURALS[word]
        if word.endswith("ss") or word in english.ONLY_PLURAL:
            return word
        endings = [("s", ""), ("ies", "y"), ("es", "")]
        if word.endswith(("ches", "shes", "sses", "xes", "uses")):
            endings.reverse()
        stems = (word[: -len(old)] + new for old, new in endings if word.endswith(old))
        return next((stem for stem in stems if len(stem) > 2 and stem in self.known), word)

    def spans(self, words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """Each word or compound in the singular, with its start and end."""
        singular = [*map(self.singular, words)]
        start = 0
        while start < len(words):
            name, end = singular[start], start + 1
            for last in range(start + 1, min(start + self._longest, len(words))):
                if (joined := " ".join([*words[start:last], singular[last]])) in self.compounds:
                    name, end = joined, last + 1
            yield name, start, end
            start = end

    def objects(self, words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
        """The class and span of each object. In "a baby elephant" and "an orange bus" it is one."""
        spans = [span for span in self.spans(words) if span[0] in self.class_of]
        starts = {start for _, start, _ in spans}
        for name, start, end in spans:
            modifies = end in starts and name in english.ALSO_MODIFIERS
            if not (modifies or _pairs_colours(words[start : start + 3])):
                yield self.class_of[name], start, end


def _pairs_colours(words: Sequence[str]) -> bool:
    """As in "an orange and white cat", where there is no fruit."""
    return len(words) == 3 and words[1] == "and" and all(map(english.is_colour, words[::2]))
