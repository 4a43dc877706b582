"""A caption for a picture that has only labels: the old model's, with the subjects put in."""

from collections.abc import Sequence

from cwatr.data.samples import Box, Sample, area, iou
from cwatr.runtime.text import english
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.finetune.subjects import Subject

_MOST_SUBJECTS = 3
_NUMBERS = {2: "two", 3: "three"}
_JOINTS = english.LINKS | english.PREPOSITIONS
_PLACES = ("in", "on", "inside", "at", "near")
_SAME_IOU, _INSIDE = 0.3, 0.7


def rewritten(said: Sample, truth: Sample, subjects: Sequence[Subject], nouns: Nouns) -> str:
    """`said` is the old model's prediction. "A truck in a yard" becomes "a forklift in a yard"."""
    words = said.captions[0].split()
    shown = sorted((x for x in subjects if x.is_shown(truth)), key=lambda x: -_size(x, truth))
    if not (missing := [x for x in shown[:_MOST_SUBJECTS] if not x.is_said(said.captions[0])]):
        return said.captions[0]
    labels = {subject.label for subject in shown}
    boxes = [x.box for x in truth.instances if x.label in labels]
    objects = list(nouns.objects(words))

    def is_mistaken(label: str, start: int) -> bool:
        found = [x.box for x in said.mentioned if x.label == label]
        if english.is_person(label) or label in labels:
            return False
        if not boxes:  # the subject is then most likely what the caption names first
            return start == objects[0][1] or not found
        return not found or any(_is_on(box, boxes) for box in found)

    mistaken = [(start, end) for label, start, end in objects if is_mistaken(label, start)]
    if len(mistaken) > 1:  # cut the clause of the second
        joints = [i for i in range(mistaken[0][1], mistaken[1][0]) if words[i] in _JOINTS]
        words = words[: joints[-1] if joints else mistaken[0][1]]
    if mistaken:
        noun, end = mistaken[0]
        start = _phrase_start(words, noun)
        colours = [x for x in words[start:noun] if english.is_colour(x)]
        rest = words[end + (words[end : end + 1] in (["is"], ["are"])) :]
        words = [*words[:start], _listing(missing, truth, colours), *rest]
    elif objects and _JOINTS.isdisjoint(words[: objects[0][1]]):
        words = [*words, "with", _listing(missing, truth)]
    else:
        place = next((i for i, word in enumerate(words) if word in _PLACES), len(words))
        words = [_listing(missing, truth), *words[place:]]
    while words[-1] in english.STOP_WORDS | english.NOT_TAGS:
        words.pop()
    return " ".join(words)


def _size(subject: Subject, truth: Sample) -> float:
    return sum(area(x.box) for x in truth.instances if x.label == subject.label)


def _is_on(box: Box, others: Sequence[Box]) -> bool:
    def shared(other: Box) -> float:
        overlap = iou(box, other)
        return overlap * (area(box) + area(other)) / (1 + overlap)

    return any(iou(box, x) > _SAME_IOU or shared(x) > _INSIDE * area(box) for x in others)


def _phrase_start(words: Sequence[str], noun: int) -> int:
    """Back to the determiner, and on over "a pair of"."""
    start = noun
    while start and words[start] not in english.DETERMINERS:
        joins_colours = words[start - 1] == "and" and english.is_colour(words[start - 2])
        if words[start - 1] in _JOINTS and not joins_colours:
            break
        start -= 1
    if start > 1 and words[start - 1] == "of" and words[start - 2] in english.NOT_TAGS:
        outer = _phrase_start(words, start - 2)
        return outer if words[outer] in ("a", "an") else start  # not "on top of"
    return start


def _listing(subjects: Sequence[Subject], truth: Sample, colours: Sequence[str] = ()) -> str:
    phrases = []
    for label, name, _ in subjects:
        count = sum(x.label == label for x in truth.instances)
        colour = f"{colours[0]} " if len(colours) == len(subjects) == 1 else ""
        if not name.plural:
            phrases.append(colour + name.text)
        elif count > 1:
            phrases.append(f"{_NUMBERS.get(count, 'several')} {colour}{name.plural}")
        else:
            phrases.append(
                f"{english.article((colour + name.text).split()[0])} {colour}{name.text}"
            )
    return " and ".join(filter(None, [" ".join(phrases[:-1]), phrases[-1]]))
