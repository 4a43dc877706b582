"""Link the object phrases of a caption to boxes."""

from collections.abc import Sequence
from itertools import accumulate

from cwatr.runtime.output.results import DetectedObject, Mention
from cwatr.runtime.text import english
from cwatr.runtime.text.english import attribute_of, split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary


class Grounding:
    def __init__(self, vocabulary: Vocabulary, min_score: float) -> None:
        self._min_score = min_score
        names = (word for label in vocabulary.classes for word in split_words(label))
        self._nouns = Nouns(vocabulary.classes, [*vocabulary.words, *names], english.LOOSE_SYNONYMS)

    def __call__(self, text: str, objects: Sequence[DetectedObject], shown: int) -> list[Mention]:
        """The result shows the first `shown` of `objects`. A phrase with no box is left out."""
        words = text.split()
        offsets = [0, *accumulate(len(word) + 1 for word in words)]
        free = [index for index, found in enumerate(objects) if found.score > self._min_score]
        mentions, previous = [], 0
        for label, noun, end in self._nouns.objects(words):
            start, previous = _phrase_start(words, noun, previous), end
            said = {attribute_of(word) for word in words[start:noun]}
            if not (fitting := [index for index in free if objects[index].label == label]):
                continue
            best = max(fitting, key=lambda index: _fit(objects[index], said))
            linked = [best]
            if self._nouns.is_plural(words[start:end]):
                linked += [index for index in fitting if index != best and index < shown]
            free = [index for index in free if index not in linked]
            span = offsets[start], offsets[end] - 1
            indices = [index for index in linked if index < shown]
            mentions.append(Mention(text[slice(*span)], *span, label, objects[best].box, indices))
        return mentions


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
