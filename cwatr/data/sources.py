"""Read annotations in any supported format, and find the folder of their pictures."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cwatr.data import coco, tables, voc, yolo
from cwatr.data.coco import Parts
from cwatr.data.rows import name_of, row_parts
from cwatr.data.samples import Sample
from cwatr.data.splits import TRAINING_SPLITS
from cwatr.data.subjects import subject_parts
from cwatr.data.text import read_json
from cwatr.runtime.errors import DataError
from cwatr.runtime.pictures.folders import expand, walk

_JSON_LINES, _TABLES = (".jsonl", ".ndjson"), (".csv", ".tsv", ".txt")
_PROBES = 50  # pictures looked for in each folder that they might be in


def read_annotations(
    sources: Sequence[Path], images: Path | None = None, splits: Sequence[str] = TRAINING_SPLITS
) -> list[Sample]:
    """`sources` are files or folders. `splits` applies to those that are divided into splits."""
    return coco.merge(_read_all(sources, images, splits)).samples


def read_results(
    file: Path, sources: Sequence[Path], images: Path | None, splits: Sequence[str]
) -> tuple[list[Sample], list[Sample]]:
    """A COCO results file's predictions, and their references."""
    references = coco.merge(_read_all(sources, images, splits))
    return coco.results(file, read_json(file), references), references.samples


def _read_all(
    sources: Sequence[Path], images: Path | None, splits: Sequence[str]
) -> list[tuple[Parts, Path]]:
    read: list[tuple[Parts, Path]] = []
    for source in sources:
        for file, content in _contents(
            source.resolve() if source.is_dir() else source, images, splits
        ):
            if isinstance(content, Parts) and content.folder:
                read.append((content, content.folder))
                continue
            earlier = [folder for _, folder in read[:1]]
            places = [images.resolve()] if images else [*_usual_folders(file), *earlier]
            if isinstance(content, Parts):
                listed = [x.get("file_name") for x in content.images if isinstance(x, dict)]
                names = [name for name in listed if isinstance(name, str)]
            else:
                names = [name_of(row) for _, row in content]
            names = names[:: 1 + len(names) // _PROBES]
            hits = {place: sum((place / name).is_file() for name in names) for place in places}
            folder = max(hits, key=hits.__getitem__)
            folder = read[0][1] if read and not hits[folder] else folder
            parts = content if isinstance(content, Parts) else row_parts(file, content, folder)
            read.append((parts, folder))
    return read


def _usual_folders(file: Path) -> list[Path]:
    """Nearest first. The last is COCO's val2017/ for annotations/captions_val2017.json."""
    here = (file if file.is_dir() else file.parent).resolve()
    beside = [here / name for name in ("", file.stem, "images", "Images")]
    return [*beside, here.parent / "images", here.parent / file.stem.rpartition("_")[2]]


def _contents(
    source: Path, images: Path | None, splits: Sequence[str]
) -> Iterator[tuple[Path, Parts | list[tables.Row]]]:
    if not source.is_dir():
        yield source, _file(source, images, splits)
        return
    pictures = _pictures_in(source)
    files = [
        path
        for path in sorted(source.iterdir())
        if not path.name.startswith((".", "~$")) and path.name != "notes.json"  # Label Studio's
        if path.suffix.lower() in (".json", ".csv", ".tsv", *_JSON_LINES)
        or path.name.lower() == "captions.txt"
    ]
    if len({path.stem.lower() for path in files} & {"train", "val", "test"}) > 1:
        raise DataError(f"{source} holds several splits: name the file of the one you mean")
    contents = [_file(file, images, splits) for file in files]
    yield from zip(files, contents, strict=True)
    # A table of boxes beside .xml or .txt files was made from them.
    boxes = None if any(map(_has_boxes, contents)) else _boxes_in(source, pictures, images, splits)
    if boxes:
        yield source, boxes
    elif any(map(tables.sidecar_of, pictures)):
        yield source, list(tables.sidecar_rows(source, pictures))
    elif not files:
        if not pictures:
            raise DataError(f"{source} has no pictures, and no .csv, .jsonl, .json or .xml file")
        yield source, subject_parts(source, pictures, splits)


def _has_boxes(content: Parts | list[tables.Row]) -> bool:
    if isinstance(content, Parts):
        return any(isinstance(x, dict) and "bbox" in x for x in content.annotations)
    return any(row.get("x1") or row.get("objects") for _, row in content)


def _pictures_in(folder: Path) -> list[Path]:
    return [Path(found) for found in expand([folder.resolve()]) if isinstance(found, str)]


def _boxes_in(
    folder: Path, pictures: list[Path], images: Path | None, splits: Sequence[str]
) -> Parts | None:
    """The formats that have a file of boxes for each picture."""
    if description := yolo.description_in(folder):
        return yolo.described_parts(description, splits)
    found = walk(str(folder), (".xml",), ordered=True)
    files = [Path(file) for file in found if isinstance(file, str)]
    stems = {picture.stem for picture in pictures}
    if any(file.stem in stems or b"<annotation" in file.read_bytes() for file in files):
        pictures = _pictures_in(images or folder.parent) if images or not pictures else pictures
        return voc.voc_parts(folder, files, pictures, splits)
    return yolo.listed_parts(folder, pictures, splits)


def _file(file: Path, images: Path | None, splits: Sequence[str]) -> Parts | list[tables.Row]:
    if file.suffix.lower() in yolo.YAML_SUFFIXES:
        return yolo.described_parts(file.parent.resolve() / file.name, splits)
    if file.suffix.lower() == ".xml":
        raise DataError(f"{file}: for Pascal VOC, name the folder that holds the .xml files")
    if file.suffix.lower() in _TABLES:
        return list(tables.csv_rows(file))
    if file.suffix.lower() in _JSON_LINES:
        return list(tables.json_lines_rows(file))
    content = read_json(file)
    if isinstance(content, list):
        return list(tables.json_rows(file, content))
    images = content.get("images") if isinstance(content, dict) else None
    first = images[0] if isinstance(images, list) and images else None
    if isinstance(first, dict) and "sentences" in first:
        return coco.karpathy_parts(file, content, splits)
    return coco.coco_parts(file, content)
