"""Stream the pictures in WebDataset tars and Parquet files."""

import os
import tarfile
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from cwatr.batch.items import (
    Item,
    Record,
    Shard,
    ShardEnd,
    cause_of,
    failed,
    is_remote,
    open_location,
)
from cwatr.batch.listing import PARQUET
from cwatr.runtime.addresses import public_name
from cwatr.runtime.pictures.folders import SUFFIXES

MAX_MEMBER_BYTES = 1 << 30
_PICTURE_COLUMNS = ("image", "jpg", "jpeg", "png", "webp", "picture", "img", "bytes")
_KEY_COLUMNS = ("key", "__key__", "id", "image_id")


class _ShardError(Exception):
    """Its text is a cause that is safe to record."""


def size_of(location: str) -> int:
    """0 if that cannot be told; reading it then gives the cause."""
    try:
        if not is_remote(location):
            return os.path.getsize(location)
        from fsspec.core import url_to_fs

        filesystem, path = url_to_fs(location)
        return int(filesystem.size(path) or 0)
    except Exception:
        return 0


def read_shard(shard: Shard) -> Iterator[Item | ShardEnd]:
    """Its pictures that are not done. If it is damaged: those before that, and an error."""
    name = public_name(shard.location)
    is_parquet = name.lower().endswith(PARQUET)
    try:
        with open_location(shard.location) as file:
            for item in _parquet(file, name, shard.location) if is_parquet else _tar(file, name):
                if item.key not in shard.done:
                    yield item
        yield ShardEnd(shard.end_key)
    except ImportError:
        raise
    except Exception as error:  # archives, decompressors and file systems each have their own
        readable = (
            isinstance(error, _ShardError | tarfile.TarError)
            or type(error).__name__ == "ArrowInvalid"
        )
        cause = f"damaged or truncated shard ({error})" if readable else cause_of(error)
        yield failed(
            {"source": name, "shard": name}, str(error) if isinstance(error, _ShardError) else cause
        )


class _Header(tarfile.TarInfo):
    """tarfile takes a cut or garbled header for the archive's end, which would lose the rest."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the block of zeros that closes it
                raise
            raise _ShardError(
                f"damaged or truncated shard ({error} at byte {archive.offset})"
            ) from error


def _tar(file: IO[bytes], shard: str) -> Iterator[Item]:
    seen: Counter[str] = Counter()
    with tarfile.open(fileobj=file, mode="r|*", tarinfo=_Header, bufsize=1 << 16) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            name = public_name(member.name).removeprefix("./")
            folder, slash, base = name.rpartition("/")
            if member.isdir() or base.startswith(".") or not base.lower().endswith(SUFFIXES):
                continue
            seen[name] += 1
            key = folder + slash + base.partition(".")[0]
            fields: Record = {"source": f"{shard}::{name}", "shard": shard, "key": key}
            if seen[name] > 1:
                fields["source"] += f"#{seen[name]}"
                yield failed(fields, "a duplicate member; the first of that name is captioned")
            elif member.size > MAX_MEMBER_BYTES:
                yield failed(fields, "larger than the limit of 1 GiB")
            elif content := member.isfile() and archive.extractfile(member):
                yield Item(fields, content.read())
            else:
                yield failed(fields, "a link or device, not a file")


def _parquet(file: IO[bytes], shard: str, location: str) -> Iterator[Item]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):  # as Hugging Face's datasets store a picture
            return bool(kind.get_field_index("bytes") >= 0)
        return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    columns = [field.name for field in table.schema_arrow if holds_bytes(field.type)]
    columns = [name for name in columns if name.lower() in _PICTURE_COLUMNS] or columns
    stem = location[: -len(PARQUET[0])]
    if not columns and (size_of(f"{stem}.tar") or os.path.isdir(stem)):
        return  # img2dataset's table of addresses, beside the pictures themselves
    if len(columns) != 1:
        raise _ShardError(
            f'it needs one column of picture bytes, such as "image", and has {columns}'
        )
    keys = [name for name in _KEY_COLUMNS if name in table.schema_arrow.names][:1]
    batches = table.iter_batches(16, columns=columns + keys, use_threads=False)
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        content = row[columns[0]]
        content = content["bytes"] if isinstance(content, dict) else content
        key = str(row[keys[0]] if keys else number)
        fields: Record = {"source": f"{shard}::{number}", "shard": shard, "key": key}
        yield Item(fields, content) if content else failed(fields, "this row has no picture")
