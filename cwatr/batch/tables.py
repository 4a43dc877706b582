"""Stream the pictures of a Parquet file, in whichever columns and nesting they are."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from cwatr.batch.items import Item, ReadError, Shard
from cwatr.batch.kinds import HEAD_BYTES, PARQUET_MAGIC, kind_by_content, kind_by_name
from cwatr.batch.listing import resolve_entry
from cwatr.batch.tars import damaged
from cwatr.runtime.addresses import is_url, public_name

_MAIN_COLUMNS = ("image", "jpg", "jpeg", "png", "webp", "picture", "img", "bytes")
_PICTURE_COLUMN = re.compile(r"(image|img|jpe?g|png|webp|picture|photo)s?(_?(\d+|bytes|data))?$")
_KEY_COLUMNS = ("key", "__key__", "id", "image_id")
_FILE_START = PARQUET_MAGIC + b"\x15"  # the first page's header follows the magic number


class AddressTableError(ReadError):
    """It has URLs and no pictures, like the table that img2dataset writes beside each shard."""


def read_table(file: IO[bytes], shard: Shard, passed_over: Counter[str]) -> Iterator[Item]:
    """A picture's name is its row's number, followed by its place if a row can have several."""
    table = ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    _check_single(file, table.metadata)
    names = table.schema_arrow.names
    keys = [name for name in _KEY_COLUMNS if name in names][:1]
    columns = [x.name for x in table.schema_arrow if _has_bytes(x.type) and x.name not in keys]
    if not columns:
        kind = AddressTableError if "url" in names else ReadError
        raise kind("no column holds pictures as bytes: give paths or URLs in a .txt list")
    main = [name for name in columns if name.lower() in _MAIN_COLUMNS] or columns
    # In these, bytes that do not look like a picture are a damaged one. Elsewhere they are data.
    sure = {name for name in columns if _PICTURE_COLUMN.search(name.lower()) or main == [name]}
    count = 0
    for batch in table.iter_batches(16, columns=columns + keys, use_threads=False):
        for row in batch.to_pylist():
            key = _key(row[keys[0]]) if keys else str(count)
            cells = [(name, *cell) for name in columns for cell in _cells(row[name], "")]
            passed_over["empty row"] += not cells
            for column, place, content in cells:
                if not (column in sure or _is_picture(content)):
                    passed_over["other cell"] += 1
                    continue
                name = f"{count}{place}" if main == [column] else f"{count}/{column}{place}"
                yield _item(shard, name, key, content)
            count += 1
    if count != table.metadata.num_rows:
        raise damaged(f"{count} of its {table.metadata.num_rows} rows are there")


def _check_single(file: IO[bytes], metadata: Any) -> None:
    """The last footer of joined files points into the first file, and hides all the rest."""
    end = len(PARQUET_MAGIC)
    if metadata.num_row_groups:
        group = metadata.row_group(metadata.num_row_groups - 1)
        for chunk in map(group.column, range(group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            end = max(end, start + chunk.total_compressed_size)
    # What the footer does not explain: page indexes, or as many bytes as precede its own file.
    unexplained = file.seek(0, os.SEEK_END) - 8 - metadata.serialized_size - end
    for offset in range(1, unexplained + 1, 1 << 20):
        file.seek(offset)
        if _FILE_START in file.read(min(1 << 20, unexplained) + len(_FILE_START)):
            raise damaged("several Parquet files were joined into one: give them separately")


def _has_bytes(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return _has_bytes(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _has_bytes(kind.value_type)
    if pa.types.is_nested(kind):
        fields = [kind.field(number) for number in range(kind.num_fields)]
        return any(field.name == "bytes" or _has_bytes(field.type) for field in fields)
    return "binary" in str(kind)


def _cells(value: Any, place: str) -> Iterator[tuple[str, bytes | str]]:
    """The bytes in a value, or the path where Hugging Face's {"bytes", "path"} has none."""
    if isinstance(value, bytes):
        yield from [(place, value)] * bool(value)
    elif isinstance(value, list | tuple):
        for number, each in enumerate(value):
            yield from _cells(each, f"{place}/{number}")
    elif isinstance(value, dict) and "bytes" not in value:
        for name, each in value.items():
            yield from _cells(each, f"{place}/{name}")
    elif isinstance(value, dict):
        data, path = value["bytes"], value.get("path")
        if isinstance(data, list):  # a list of pictures, stored as a list for each field
            pairs = zip(data, path or [None] * len(data), strict=True)
            yield from _cells([{"bytes": x, "path": y} for x, y in pairs], place)
        elif isinstance(content := data or path, bytes | str) and content:
            yield place, content


def _is_picture(content: bytes | str) -> bool:
    if isinstance(content, str):
        return kind_by_name(public_name(content)) == "picture"
    return kind_by_content(content[:HEAD_BYTES]) == "picture"


def _key(value: object) -> str:
    return public_name(value) if isinstance(value, str) and is_url(value) else str(value)


def _item(shard: Shard, name: str, key: str, content: bytes | str) -> Item:
    try:
        found = resolve_entry(content, shard.location) if isinstance(content, str) else content
    except ReadError as error:
        return shard.member(name, key, None).failed(str(error))
    return shard.member(name, key, found)
