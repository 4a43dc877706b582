"""Boxes with attributes, mined from region annotations, their phrases and captions."""

from dataclasses import dataclass

from cwatr.data.phrases import clean_caption, mentions, of_person, of_phrase
from cwatr.data.samples import Box, Instance, Sample, area, iou
from cwatr.runtime.text.english import attribute_of, is_person, split_words
from cwatr.runtime.text.nouns import Nouns

_SAME_BOX_IOU = 0.7


@dataclass(frozen=True, slots=True)
class LabelledBox:
    box: Box
    label: str | None  # None: the box is no object of a known class
    attributes: frozenset[str]  # empty: it was named without any


def labelled_boxes(sample: Sample, nouns: Nouns) -> list[LabelledBox]:
    """Boxes with attributes, from region annotations, their phrases, and the captions."""
    boxes = []
    for region in sample.regions:
        same = (i.label for i in sample.instances if iou(i.box, region.box) > _SAME_BOX_IOU)
        label = next(same, None)
        person = label is not None and is_person(label)
        names = {name for word in region.attributes if (name := attribute_of(word.lower()))}
        names = of_person(names, ()) if person else names
        for phrase in region.phrases:
            names |= of_phrase(split_words(phrase), person)
        if names:
            boxes.append(LabelledBox(region.box, label, frozenset(names)))

    largest: dict[str, Instance] = {}
    for instance in sorted(sample.instances, key=lambda i: area(i.box)):
        largest[instance.label] = instance
    mentioned: dict[str, set[str]] = {}
    for caption in sample.captions:
        for label, names in mentions(clean_caption(caption), nouns).items():
            if label in largest:  # a caption speaks of the most prominent of its kind
                mentioned.setdefault(label, set()).update(names)
    return boxes + [
        LabelledBox(largest[label].box, label, frozenset(names))
        for label, names in mentioned.items()
    ]
