"""Check rows of captions and boxes, and turn them into COCO's parts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cwatr.data.coco import Parts, naming
from cwatr.data.tables import Row
from cwatr.runtime.errors import DataError, PictureError
from cwatr.runtime.pictures.reading import read_upright

_CORNERS = ("x0", "y0", "x1", "y1")


def name_of(row: Mapping[str, Any]) -> str:
    return str(row.get("file") or "").strip().replace("\\", "/").removeprefix("./")


def row_parts(file: Path, rows: Sequence[Row], folder: Path) -> Parts:
    """A picture's id is its file name, unless its first row gives one.

    Boxes are in pixels, so their pictures are opened.
    """
    images: dict[str, dict[str, Any]] = {}
    annotations: list[dict[str, Any]] = []
    labels: dict[str, str] = {}
    for place, row in rows:
        with naming(file, place):
            if not (name := name_of(row)):
                raise ValueError("it names no picture")
            id_ = name if row.get("id") in (None, "") else row["id"]
            image = images.setdefault(name, {"id": id_, "file_name": name})
            given = [caption for caption in row["caption"] if caption is not None]
            if not all(isinstance(caption, str) for caption in given):
                raise ValueError(f"a caption must be text, not {given!r}")
            found = [{"caption": caption} for caption in given if caption.strip()]
            for label, corners in _boxes(row):
                if "width" not in image:
                    image["width"], image["height"] = size_of(folder / name)
                labels[label] = label
                found.append({"category_id": label, "bbox": bbox_of(corners, image)})
            if not found:
                raise ValueError("it has neither a caption nor a box")
            annotations += [each | {"image_id": image["id"]} for each in found]
    if not images:
        raise DataError(f"{file}: there are no rows")
    return Parts(file, list(images.values()), annotations, labels)


def size_of(picture: Path) -> tuple[int, int]:
    try:
        return read_upright(picture, at_least=1)[1]
    except PictureError as error:
        raise ValueError(str(error)) from error


def _boxes(row: Mapping[str, Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    if not isinstance(objects := row.get("objects") or [], list):
        raise ValueError('"objects" must be a list of {"label", "box": [x0, y0, x1, y1]}')
    for found in objects:
        if not isinstance(label := found["label"], str) or not label.strip():
            raise ValueError(f"an object's label must be a name, not {label!r}")
        yield label.strip(), found["box"]
    if any(row.get(corner) not in (None, "") for corner in _CORNERS):
        if missing := [name for name in ("label", *_CORNERS) if row.get(name) in (None, "")]:
            raise ValueError(f"its box has no {missing[0]} (columns: label, x0, y0, x1, y1)")
        yield str(row["label"]), [row[corner] for corner in _CORNERS]


def bbox_of(corners: Sequence[Any], image: Mapping[str, Any]) -> list[float]:
    x0, y0, x1, y1 = map(number_of, corners)
    width, height = image["width"], image["height"]
    if max(x1, y1) <= 1:
        raise ValueError("its box looks like fractions of the picture: give pixels")
    if not (-0.1 * width <= x0 < x1 <= 1.1 * width and -0.1 * height <= y0 < y1 <= 1.1 * height):
        raise ValueError(f"{list(corners)} is not x0, y0, x1, y1 within {width}x{height} pixels")
    return [x0, y0, x1 - x0, y1 - y0]


def number_of(value: Any) -> float:
    if re.fullmatch(r"[1-9],\d{3}", text := str(value)):
        raise ValueError(f"{text} could be a fraction or thousands: write numbers like 1234.5")
    return float(text.replace(",", "."))
