"""Rows of captions and boxes, from CSV, JSON Lines or a .txt file beside each picture."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cwatr.data.coco import naming
from cwatr.data.text import read_text
from cwatr.runtime.errors import DataError
from cwatr.runtime.pictures.folders import SUFFIXES

Row = tuple[str, dict[str, Any]]  # its place, for messages, and its values by our names

# Each column's names, best first, without case, spaces or underscores.
_COLUMNS = {
    "file": "filename imagepath filepath imagefile imagename image picture photo img file path",
    "id": "imageid",
    "caption": "caption captions text description sentence comment",
    "label": "label class category classname",
    "x0": "x0 xmin left",
    "y0": "y0 ymin top",
    "x1": "x1 xmax right",
    "y1": "y1 ymax bottom",
    "objects": "objects",
}
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20  # rows; a title may stand above it
_NUMBERED = re.compile(r"#\d+$")  # Flickr8k's "photo.jpg#0"


def _columns(names: Iterable[str]) -> dict[str, list[str]]:
    """For each of our names, the columns that have it; "caption 1" and "caption 2" both do."""
    plain = {name: re.sub(r"[\W_]", "", name).lower() for name in names}
    plain = {name: re.sub(r"(?<=caption)\d+$", "", each) for name, each in plain.items()}
    found = {}
    for ours, spellings in _COLUMNS.items():
        if best := next((each for each in spellings.split() if each in plain.values()), None):
            found[ours] = [name for name, each in plain.items() if each == best]
    return found


def _named(record: Mapping[str, Any], columns: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    row = {ours: record[theirs[0]] for ours, theirs in columns.items()}
    given = [record[name] for name in columns.get("caption", ())]
    row["caption"] = [x for each in given for x in (each if isinstance(each, list) else [each])]
    return row


def csv_rows(file: Path) -> Iterator[Row]:
    text = read_text(file)
    delimiter, header, skipped = _layout(file, text)
    keys = [f"{name}{' ' * index}" for index, name in enumerate(header)]  # names may repeat
    columns, reader = _columns(keys), _reader(text, delimiter, strict=bool(skipped))
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num <= skipped or not any(cells) or cells == header:
                continue
            if any(cells[len(header) :]):
                raise DataError(
                    f"{file}: line {reader.line_num} has {len(cells)} fields, not {len(header)}: "
                    f"put a caption that contains {delimiter!r} in double quotes"
                )
            row = _named(dict.fromkeys(keys, "") | dict(zip(keys, cells, strict=False)), columns)
            yield f"line {reader.line_num}", row | {"file": _NUMBERED.sub("", row["file"])}
    except csv.Error as error:
        raise DataError(f"{file}: line {reader.line_num}: {error}; check its quotes") from error


def _reader(text: str, delimiter: str, strict: bool = True) -> Any:
    """Without a header the file is a plain list, in which quotes are part of the caption."""
    quoting: Any = csv.QUOTE_MINIMAL if strict else csv.QUOTE_NONE
    lines = io.StringIO(text, newline="")
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=True, strict=strict, quoting=quoting
    )


def _layout(file: Path, text: str) -> tuple[str, list[str], int]:
    """The delimiter, the column names, and the lines before the first row."""
    for number, line in enumerate(
        re.split("\r\n|\r|\n", text, maxsplit=_HEADER_WITHIN)[:_HEADER_WITHIN], 1
    ):
        for delimiter in _DELIMITERS:
            cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
            columns = _columns(cells)
            if "file" in columns and columns.keys() & {"caption", "label"}:
                return delimiter, cells, number
            is_picture = _NUMBERED.sub("", cells[0]).lower().endswith(SUFFIXES)
            if delimiter == "\t" and is_picture and len(cells) == 2:
                return delimiter, ["file", "caption"], 0
    raise DataError(f'{file}: no header row names a "file_name" and a "caption" or "label" column')


def json_lines_rows(file: Path) -> Iterator[Row]:
    for number, line in enumerate(re.split("\r\n|\r|\n", read_text(file)), start=1):
        if line.strip():
            with naming(file, f"line {number}"):
                record = json.loads(line)
                yield f"line {number}", _named(record, _columns(record.keys()))


def json_rows(file: Path, records: Sequence[Any]) -> Iterator[Row]:
    for number, record in enumerate(records):
        with naming(file, f"entry {number}"):
            yield f"entry {number}", _named(record, _columns(record.keys()))


def sidecar_of(picture: Path) -> Path | None:
    names = (stem + suffix for stem in (picture.name, picture.stem) for suffix in (".txt", ".TXT"))
    return next((path for path in map(picture.with_name, names) if path.is_file()), None)


def sidecar_rows(folder: Path, pictures: Sequence[Path]) -> Iterator[Row]:
    """photo.txt or photo.jpg.txt holds that picture's captions, one a line."""
    owners: dict[Path, Path] = {}
    for picture in pictures:
        if (sidecar := sidecar_of(picture)) is None:
            raise DataError(
                f"{picture} has no {picture.stem}.txt, though other pictures have theirs"
            )
        if owners.setdefault(sidecar, picture) != picture:
            raise DataError(
                f"{sidecar} could describe {owners[sidecar].name} or {picture.name}: "
                f"name it {picture.name}.txt, and the other's likewise"
            )
        row = {"file": str(picture.relative_to(folder)), "caption": read_text(sidecar).splitlines()}
        yield str(sidecar.relative_to(folder)), row
