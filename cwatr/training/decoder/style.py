"""Stock phrases: COCO's captions have them often enough for a decoder to say little else."""

from collections.abc import Sequence

import numpy as np

from cwatr.runtime.text import english

_CAN_SIT = english.PEOPLE | {"cat", "cats", "dog", "dogs", "kitten", "puppy", "bird", "birds"}
_REWRITTEN = 0.8
_COSTS = {"on top of": 1.0, "sitting": 0.6, "on the side": 0.6, "standing": 0.15}


def plainer(words: Sequence[str], random: np.random.Generator) -> list[str]:
    """Most of the time, "a vase sitting on top of a table" becomes "a vase on a table"."""
    text = f" {' '.join(words)} "
    if random.random() < _REWRITTEN:
        text = text.replace(" on top of ", " on ")
    before, sitting, after = text.partition(" sitting ")
    placed = after.startswith(("on ", "in ", "next ", "at ", "inside ", "near ", "by ", "under "))
    if sitting and placed and _CAN_SIT.isdisjoint(before.split()) and random.random() < _REWRITTEN:
        for verb in (" that is", " that are", " is", " are"):
            before = before.removesuffix(verb)
        text = f"{before} {after}"
    return text.split()


def stock_cost(words: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """From 0 for a caption without them. A phrase costs less the more references have it."""

    def has(caption: Sequence[str], phrase: str) -> bool:
        return f" {phrase} " in f" {' '.join(caption)} "

    return sum(
        cost * (1 - sum(has(each, phrase) for each in references) / len(references))
        for phrase, cost in _COSTS.items()
        if has(words, phrase)
    )
