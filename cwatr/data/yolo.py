"""YOLO folders: a .txt file of boxes for each picture, and data.yaml or classes.txt."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from cwatr.data.coco import Parts, naming
from cwatr.data.splits import SPLIT_OF, Splits, split_by_folder, wanted
from cwatr.data.tables import sidecar_of
from cwatr.data.text import read_text
from cwatr.runtime.errors import DataError
from cwatr.runtime.pictures.folders import expand

YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("classes.txt", "labels/classes.txt", "obj.names", "classes.names")
_BOX_LINE = re.compile(r"\s*\d+(\s+[-+.\de]+){4,}\s*(\n|$)")


def description_in(folder: Path) -> Path | None:
    """The folder's data.yaml, under any name."""
    files = [x for x in sorted(folder.iterdir()) if x.suffix.lower() in YAML_SUFFIXES]
    files = [x for x in files if x.name[0] != "." and re.search(r"\bnames\W*:", read_text(x))]
    if len(files) > 1:
        raise DataError(f"{folder} has {files[0].name} and {files[1].name}: name the one you mean")
    return files[0] if files else None


def described_parts(file: Path, splits: Sequence[str]) -> Parts:
    with naming(file, "not a YOLO data.yaml"):
        try:
            # This loader builds only text, lists and mappings, so a class "no" stays a word.
            content = yaml.load(read_text(file), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        if not isinstance(content, dict) or not isinstance(content.get("names"), dict | list):
            raise ValueError('it needs "names", a list of the classes')
        listed = content["names"]
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): name.strip() for number, name in pairs}
        folder, pictures = file.parent.resolve(), dict[Path, str | None]()
        for key, split in SPLIT_OF.items():
            places = content.get(key) or []
            for place in places if isinstance(places, list) else [places]:
                if split in splits and place not in ("null", "~"):
                    for picture in _pictures(folder, content.get("path", ""), place):
                        pictures.setdefault(picture, split)
    if not pictures:
        present = ", ".join(key for key in SPLIT_OF if content.get(key)) or "none"
        raise DataError(f"{file}: no picture is in the split {splits[0]} (it has: {present})")
    return _parts(file, pictures, names, has_keypoints="kpt_shape" in content)


def listed_parts(folder: Path, pictures: Sequence[Path], splits: Sequence[str]) -> Parts | None:
    """For a folder with no data.yaml, as labelImg and Darknet leave it. None if it is not YOLO."""
    files = filter(None, map(_labels_of, pictures))
    if not _BOX_LINE.match(next((text for x in files if (text := read_text(x).strip())), "")):
        return None
    file = next((folder / name for name in _NAME_LISTS if (folder / name).is_file()), None)
    if file is None:
        raise DataError(
            f"{folder} has YOLO boxes but no names for them: add data.yaml, or a classes.txt "
            "with one name on each line"
        )
    names = dict(enumerate(filter(None, map(str.strip, read_text(file).splitlines()))))
    kept = wanted(folder, split_by_folder(pictures, folder), splits)
    return _parts(file, kept, names, has_keypoints=False)


def _pictures(folder: Path, root: str, place: str) -> Iterator[Path]:
    """`place` is a folder of pictures, or a file that lists them."""
    found = _moved(folder, os.path.join(root, place))
    if found.is_dir():
        yield from (Path(picture) for picture in expand([found]) if isinstance(picture, str))
    else:
        lines = filter(None, map(str.strip, read_text(found).splitlines()))
        yield from (_moved(found.parent, line) for line in lines)


def _moved(folder: Path, path: str) -> Path:
    """Paths are often those of another machine, or begin with a needless "..".

    So the longest ending of the path that exists in the folder wins over the path as written.
    """
    pieces = [piece for piece in re.split(r"[/\\]", path) if piece not in ("", ".", "..")]
    written = Path(os.path.normpath(folder / path.replace("\\", "/")))
    endings = [folder.joinpath(*pieces[start:]) for start in range(len(pieces))]
    found = next((x for x in (*endings[:1], written, *endings[1:]) if x.exists()), None)
    if found is None:
        raise ValueError(f"{path} is not in {folder}")
    return found


def _labels_of(picture: Path) -> Path | None:
    """In labels/ where the picture is in images/, or else beside the picture."""
    pieces = list(picture.parts)
    for index in reversed(range(len(pieces) - 1)):
        if pieces[index].lower() == "images":
            for name in ("labels", "Labels"):
                if found := sidecar_of(Path(*pieces[:index], name, *pieces[index + 1 :])):
                    return found
            break
    return sidecar_of(picture)


def _parts(file: Path, pictures: Splits, names: dict[int, str], has_keypoints: bool) -> Parts:
    """As in YOLO, a picture without a file of boxes shows none of the classes."""
    images, annotations = [], []
    for picture, split in pictures.items():
        name = os.path.relpath(picture, file.parent)
        images.append({"id": name, "file_name": name, "width": 1, "height": 1, "split": split})
        if boxes := _labels_of(picture):
            for number, line in enumerate(read_text(boxes).splitlines(), start=1):
                if cells := line.split():
                    with naming(boxes, f"line {number}"):
                        box = _box(cells[:5] if has_keypoints else cells, names)
                        annotations.append(box | {"image_id": name})
    if not annotations:
        raise DataError(f"{file}: no picture has a box, in labels/NAME.txt or beside it")
    labels = {str(number): " ".join(name.split()) for number, name in names.items()}
    return Parts(file, images, annotations, labels, file.parent)


def _box(cells: Sequence[str], names: dict[int, str]) -> dict[str, Any]:
    """From "class x y width height", perhaps with a score, or from the points of an outline."""
    label, *values = (float(cell.replace(",", ".")) for cell in cells)
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        x, y = x - width / 2, y - height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        x, y = min(values[::2]), min(values[1::2])
        width, height = max(values[::2]) - x, max(values[1::2]) - y
    else:
        raise ValueError(f'expected "class x y width height", not {" ".join(cells)[:60]!r}')
    if not all(-0.5 <= value <= 1.5 for value in values):
        raise ValueError("its numbers must be fractions of the picture, from 0 to 1")
    if not (label.is_integer() and names.get(int(label))):
        raise ValueError(f"class {cells[0]} has no name (the {len(names)} names count from 0)")
    return {"category_id": int(label), "bbox": [x, y, width, height]}
