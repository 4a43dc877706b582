"""Keep the wanted splits of a dataset that is divided into train, val and test."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from cwatr.runtime.errors import DataError

TRAINING_SPLITS = ("train", "restval")
SPLIT_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Splits = Mapping[Path, str | None]  # each picture's split, if it has one


def split_by_folder(pictures: Sequence[Path], folder: Path) -> Splits:
    """As in train/images/1.jpg or images/val/2.jpg."""
    names = (picture.relative_to(folder).parent.parts for picture in pictures)
    found = (next(filter(None, (SPLIT_OF.get(x.lower()) for x in each)), None) for each in names)
    return dict(zip(pictures, found, strict=True))


def wanted(source: Path, pictures: Splits, splits: Sequence[str]) -> Splits:
    names = {SPLIT_OF.get(split, split) for split in splits}
    kept = {path: split for path, split in pictures.items() if split is None or split in names}
    if not kept:
        present = ", ".join(sorted({split for split in pictures.values() if split})) or "none"
        raise DataError(f"{source}: no picture is in the split {splits[0]} (it has: {present})")
    return kept
