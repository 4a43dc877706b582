"""Pascal VOC: an .xml file of boxes for each picture."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

from cwatr.data.coco import Parts, naming
from cwatr.data.rows import bbox_of, number_of, size_of
from cwatr.data.splits import SPLIT_OF, split_by_folder, wanted
from cwatr.data.text import read_text
from cwatr.runtime.errors import DataError

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def voc_parts(
    folder: Path, files: Sequence[Path], pictures: Sequence[Path], splits: Sequence[str]
) -> Parts:
    """`files` lie in `folder`. A picture without one is left out, as nobody has labelled it."""
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for picture in pictures:
        by_stem[picture.stem].append(picture)
    listed = _image_sets(folder)
    found = {file: listed.get(file.stem, x) for file, x in split_by_folder(files, folder).items()}
    images, annotations = [], []
    for file, split in wanted(folder, found, splits).items():
        with naming(file, "not Pascal VOC"):
            try:
                root = ElementTree.fromstring(file.read_bytes().lstrip())
            except (ElementTree.ParseError, LookupError) as error:
                raise ValueError(str(error)) from error
            if root.tag != "annotation":
                raise ValueError(f"it begins with <{root.tag}>, not <annotation>")
        named = PureWindowsPath(root.findtext("filename", "").strip()).stem
        picture = _nearest(file, by_stem.get(file.stem) or by_stem.get(named) or [])
        name = os.path.relpath(picture, folder)
        with naming(file, "size"):
            size = [number_of(root.findtext(f"size/{x}") or 0) for x in ("width", "height")]
            width, height = size if min(size) > 0 else size_of(picture)
        image = {"id": name, "file_name": name, "width": width, "height": height, "split": split}
        images.append(image)
        for number, element in enumerate(root.findall("object"), start=1):
            with naming(file, f"object {number}"):
                annotations.append(_object(element, image))
    labels = {x["category_id"]: " ".join(x["category_id"].split()) for x in annotations}
    return Parts(folder, images, annotations, labels, folder)


def _object(element: ElementTree.Element, image: dict[str, Any]) -> dict[str, Any]:
    values = {
        x: element.findtext(x, "").strip() for x in ("name", *map("bndbox/".__add__, _CORNERS))
    }
    if missing := [tag for tag, value in values.items() if not value]:
        raise ValueError(f"<{missing[0]}> is missing")
    label, *corners = values.values()
    # Like a crowd in COCO, a difficult object is neither trained on nor counted.
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    box = bbox_of(corners, image)
    return {"image_id": image["id"], "category_id": label, "bbox": box, "iscrowd": is_difficult}


def _image_sets(folder: Path) -> dict[str, str]:
    """The split of each stem that ImageSets/Main lists."""
    files = {folder / "ImageSets" / "Main" / f"{key}.txt": x for key, x in SPLIT_OF.items()}
    texts = [(read_text(file), split) for file, split in files.items() if file.is_file()]
    return {line.strip(): split for text, split in reversed(texts) for line in text.splitlines()}


def _nearest(file: Path, pictures: Sequence[Path]) -> Path:
    """Folders may each have a 1.jpg. VOC's own masks share the name too, as PNG."""
    pictures = [x for x in pictures if not x.parent.name.startswith("Segmentation")]
    if not pictures:
        raise DataError(f"{file}: no picture has its name (name their folder with --images)")
    shared = [len({*file.parent.parts} & {*picture.parent.parts}) for picture in pictures]
    first, *others = (x for x, count in zip(pictures, shared, strict=True) if count == max(shared))
    if others:
        raise DataError(f"{file} could describe {first} or {others[0]}")
    return first
