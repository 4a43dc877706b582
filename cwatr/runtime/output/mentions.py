"""Link the object phrases of a caption to boxes."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from cwatr.runtime.output.results import DetectedObject, Mention
from cwatr.runtime.text import english
from cwatr.runtime.text.english import attribute_of, split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary


class _Span(NamedTuple):
    start: int
    end: int
    label: str
    plural: bool | None  # None leaves it to the phrase's words


class Grounding:
    def __init__(self, vocabulary: Vocabulary, min_score: float) -> None:
        self._vocabulary, self._min_score = vocabulary, min_score
        names = (word for label in vocabulary.classes for word in split_words(label))
        known = [*vocabulary.own_words, *names]
        self._nouns = Nouns(vocabulary.classes, known, english.LOOSE_SYNONYMS)

    def __call__(
        self, text: str, objects: Sequence[DetectedObject], shown: int, names: Iterable[int] = ()
    ) -> list[Mention]:
        """The result shows the first `shown` of `objects`. A phrase with no box is left out.

        `names` are the picture's best, by their places in the lexicon.
        """
        words = text.split()
        offsets = [0, *accumulate(len(word) + 1 for word in words)]
        free = [index for index, found in enumerate(objects) if found.score > self._min_score]
        mentions, previous = [], 0
        for noun, end, label, plural in self._spans(words, {x.label for x in objects}, names):
            start, previous = _phrase_start(words, noun, previous), end
            if not (fitting := [index for index in free if objects[index].label == label]):
                continue
            said = {attribute_of(word) for word in words[start:noun]}
            best = max(fitting, key=lambda index: _fit(objects[index], said))
            linked = [best]
            if self._nouns.is_plural(words[start:end]) if plural is None else plural:
                linked += [index for index in fitting if index != best and index < shown]
            free = [index for index in free if index not in linked]
            span = offsets[start], offsets[end] - 1
            indices = [index for index in linked if index < shown]
            mentions.append(Mention(text[slice(*span)], *span, label, objects[best].box, indices))
        return mentions

    def _spans(self, words: Sequence[str], boxed: set[str], names: Iterable[int]) -> list[_Span]:
        """In the caption's order. A lexicon's name wins over a class's: "prairie dog"."""
        vocabulary, text = self._vocabulary, f" {' '.join(words)} "
        classes = vocabulary.classes
        spans: list[_Span] = []
        taken: set[int] = set()

        def add(span: _Span) -> None:
            if taken.isdisjoint(range(*span[:2])):
                spans.append(span)
                taken.update(range(*span[:2]))

        for place in (*names, *vocabulary.given_places):
            name, label = vocabulary.lexicon[place], vocabulary.tags[place]
            if not name.is_in(text):
                continue
            kind = vocabulary.label_classes.item(len(classes) + place)
            label = label if label in boxed or kind < 0 else classes[kind]
            for form in {name.text, name.plural} - {""} if label in boxed else ():
                before, said, _ = text.partition(f" {form} ")
                start = before.count(" ")
                end = start + form.count(" ") + 1
                if said and (kind < 0 or label != classes[kind] or form not in self._nouns.known):
                    add(_Span(start, end, label, form != name.text))
        for label, start, end in self._nouns.objects(words):
            add(_Span(start, end, label, None))
        return sorted(spans)


def _phrase_start(words: Sequence[str], noun: int, earliest: int) -> int:
    """Back over "a large black and white", but not over a verb or a preposition."""
    start = noun
    for index in reversed(range(earliest, noun)):
        word = words[index]
        if word in english.DETERMINERS:
            return index
        joins = word == "and" and index > earliest and english.is_colour(words[index - 1])
        acts = word.endswith("ing") or english.GROUP_OF.get(attribute_of(word) or "") == "action"
        if not joins and (acts or word in english.STOP_WORDS):
            break
        if attribute_of(word) or index == 0:
            start = index
    return start


def _fit(found: DetectedObject, said: set[str | None]) -> float:
    """Captions speak of what is sure and large."""
    x0, y0, x1, y1 = found.box
    agrees = not said.isdisjoint(found.attributes)
    return float(found.score * ((x1 - x0) * (y1 - y0)) ** 0.15 * (1.3 if agrees else 1))
