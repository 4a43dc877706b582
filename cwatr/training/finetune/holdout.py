"""Keep some pictures out of a fine-tuning, to report on."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cwatr.data.samples import Sample
from cwatr.runtime.errors import DataError
from cwatr.runtime.store.files import write_atomically
from cwatr.training.finetune.subjects import labels_of

_FEWEST = 10  # pictures; of fewer, none can be spared
_MOST = 200
_LIST = "held-out.txt"


def hold_out(
    samples: Sequence[Sample], share: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """The samples to train on, and the data's own `val` split or else `share` of each label's."""
    training = [sample for sample in samples if sample.split != "val"]
    if not training:
        raise DataError("all pictures are in the val split, so there are none to train on")
    if held := [sample for sample in samples if sample.split == "val" and sample.path]:
        return training, _spread(held, min(len(held), _MOST), seed)
    pictures = [sample for sample in training if sample.path]
    if len(pictures) >= _FEWEST:
        held = _spread(pictures, min(int(share * len(pictures)), _MOST), seed)
    taken = {id(sample) for sample in held}
    return [sample for sample in training if id(sample) not in taken], held


def write_held_out(out: Path, held_out: Sequence[Sample]) -> None:
    if not (out / "stages").exists():  # or else the run that began there has the say
        write_atomically(out / _LIST, b"".join(os.fsencode(f"{x.path}\n") for x in held_out))


def began_without_hold_out(out: Path) -> bool:
    """True of a run that version 0.2.0 began."""
    return (out / "stages").exists() and not (out / _LIST).exists()


def _spread(pictures: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Evenly over the pictures, sorted by their rarest label. A label's only picture stays."""
    if count == len(pictures):
        return [*pictures]
    uses = Counter(label for sample in pictures for label in labels_of(sample))

    def rarest(sample: Sample) -> tuple[int, str]:
        return min(((uses[label], label) for label in labels_of(sample)), default=(0, ""))

    order = np.random.default_rng(seed).permutation(len(pictures)).tolist()
    shuffled = (pictures[i] for i in order)
    spare = sorted((sample for sample in shuffled if rarest(sample)[0] != 1), key=rarest)
    count = min(count, len(spare))
    return [spare[int((i + 0.5) * len(spare) / count)] for i in range(count)]
