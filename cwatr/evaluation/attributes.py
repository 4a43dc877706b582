"""Whether attributes and grounded phrases are right, where the labels can tell."""

from collections.abc import Iterable, Sequence

from cwatr.data.phrases import mentions
from cwatr.data.samples import Box, Sample, iou
from cwatr.runtime.text.english import (
    GROUP_OF,
    LOOSE_SYNONYMS,
    attribute_of,
    is_colour,
    split_words,
)
from cwatr.runtime.text.nouns import Nouns

_SAME_BOX = 0.5

Counts = dict[str, list[tuple[int, int]]]  # by metric, each picture's right cases and all its cases


def attribute_counts(pairs: Sequence[tuple[Sample, Sample]]) -> Counts:
    """Labels are positives only, so an attribute counts only if one of its group is labelled."""
    pictures = []
    for said, truth in pairs:
        cases = []
        for found in said.instances if truth.regions else ():
            labelled = _labels(found.box, truth)
            for group in {GROUP_OF[name] for name in labelled}:
                own = (name for name in found.attributes if GROUP_OF.get(name) == group)
                if surest := next(own, None):
                    cases.append(surest in labelled)
        pictures.append(_count(cases))
    return {"attribute_accuracy": pictures}


def mention_counts(pairs: Sequence[tuple[Sample, Sample]]) -> Counts:
    """A phrase's colour is checked against its region's labels, and what references call it."""
    labels = sorted({found.label for said, _ in pairs for found in said.mentioned})
    words = {word for _, truth in pairs for text in truth.captions for word in split_words(text)}
    nouns = Nouns(labels, words, LOOSE_SYNONYMS)
    annotated = {true.label for _, truth in pairs for true in truth.instances}
    counts: Counts = {"mention_accuracy": [], "caption_colour_accuracy": []}
    for said, truth in pairs:
        described = [
            mentions(split_words(text), nouns) for text in truth.captions if said.mentioned
        ]
        boxes, colours = [], []
        for found in said.mentioned:
            if truth.boxed and found.label in annotated:  # other names' boxes cannot be judged
                same = (true.box for true in truth.instances if true.label == found.label)
                boxes.append(any(iou(found.box, box) >= _SAME_BOX for box in same))
            known = _labels(found.box, truth).union(*(x.get(found.label, ()) for x in described))
            if true_colours := set(filter(is_colour, known)):
                colours += [name in true_colours for name in found.attributes if is_colour(name)]
        counts["mention_accuracy"].append(_count(boxes))
        counts["caption_colour_accuracy"].append(_count(colours))
    return counts


def _labels(box: Box, truth: Sample) -> set[str]:
    regions = (region for region in truth.regions if iou(region.box, box) >= _SAME_BOX)
    return {name for r in regions for word in r.attributes if (name := attribute_of(word.lower()))}


def _count(cases: Iterable[bool]) -> tuple[int, int]:
    listed = list(cases)
    return sum(listed), len(listed)
