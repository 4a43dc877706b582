"""Folders named after what their pictures show: forklift/1.jpg, hard_hat/2.jpg."""

import re
from collections.abc import Sequence
from pathlib import Path

from cwatr.data.coco import Parts
from cwatr.data.splits import SPLIT_OF, split_by_folder, wanted
from cwatr.runtime.errors import DataError
from cwatr.runtime.text.english import word_set

_NO_SUBJECT = word_set("other others none background negative negatives")
_CONTAINERS = word_set(
    "photos pictures images imgs img pics frames data dataset dcim jpegimages raw downloads tmp"
)


def subject_parts(folder: Path, pictures: Sequence[Path], splits: Sequence[str]) -> Parts:
    images, annotations = [], []
    is_flat = all(picture.parent == folder for picture in pictures)
    for picture, split in wanted(folder, split_by_folder(pictures, folder), splits).items():
        name = picture.relative_to(folder).as_posix()
        names = [folder.name] if is_flat else name.split("/")[:-1]
        subject = next((x for x in names if x.lower() not in {*SPLIT_OF, *_CONTAINERS}), "")
        # "2024-05-01" and "batch_3" name no thing.
        if not re.fullmatch(r"[^\W\d_]+([ _'-]+[^\W\d_]+)*", subject):
            raise DataError(
                f"{folder} has no .csv, .jsonl, .json, .xml or data.yaml file, and no .txt beside "
                f"a picture; nor is {name} in a folder named after its subject, such as hard_hat/"
            )
        images.append({"id": str(picture), "file_name": name, "split": split})
        if subject.lower() not in _NO_SUBJECT:
            annotations.append({"image_id": str(picture), "subject": subject.replace("_", " ")})
    return Parts(folder, images, annotations, {}, folder)
