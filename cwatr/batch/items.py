"""What flows through a job, and the keys by which it is recognised on resuming."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import IO, Any, NamedTuple

from cwatr.runtime.addresses import public_name

Record = dict[str, Any]
KEY_BYTES, GROUP_BYTES = 16, 8  # a shard's pictures share the first part of their keys


class Item(NamedTuple):
    """One input: its record's first fields, and where or what its picture is."""

    fields: Record  # "source", and in a shard also "shard" and "key"
    content: str | bytes | None  # a path or URL, or the bytes; None if `fields` has an "error"

    @property
    def key(self) -> bytes:
        return key_of(self.fields)


class Shard(NamedTuple):
    """A WebDataset tar or a Parquet file."""

    location: str
    done: frozenset[bytes] = frozenset()  # keys of its pictures that have a record
    size: int = 0  # in bytes, if known

    @property
    def key(self) -> bytes:
        """The start of its pictures' keys."""
        return _hash(public_name(self.location), GROUP_BYTES)

    @property
    def end_key(self) -> bytes:
        """With another size, as after a new download, it is read again."""
        return self.key + _hash(f"end of {self.size} bytes", KEY_BYTES - GROUP_BYTES)


class ShardEnd(NamedTuple):
    key: bytes


def loose(location: str, error: str | None = None) -> Item:
    source = public_name(location)
    return failed({"source": source}, error) if error else Item({"source": source}, location)


def failed(fields: Record, cause: str) -> Item:
    return Item(fields | {"error": f"{fields['source']}: {cause}"}, None)


def key_of(record: Mapping[str, Any]) -> bytes:
    if shard := record.get("shard"):
        return _hash(shard, GROUP_BYTES) + _hash(record["source"], KEY_BYTES - GROUP_BYTES)
    return _hash(record["source"], KEY_BYTES)


def is_shard_error(record: Mapping[str, Any]) -> bool:
    """Of the shard itself, not of a picture in it."""
    return bool(record["source"] == record.get("shard"))


def owner(key: bytes, world_size: int) -> int:
    """By name alone, so that ranks agree however their listings differ."""
    return int.from_bytes(key[:GROUP_BYTES], "little") % world_size


def is_remote(location: str) -> bool:
    return "://" in location


def open_location(location: str) -> IO[bytes]:
    if not is_remote(location):
        return open(location, "rb")
    from fsspec.core import url_to_fs

    filesystem, path = url_to_fs(location)
    file: IO[bytes] = filesystem.open(path, "rb")
    return file


def cause_of(error: Exception) -> str:
    """Without a remote error's text, which repeats the address and its secrets."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "no such file" if isinstance(error, FileNotFoundError) else type(error).__name__


def _hash(text: str, size: int) -> bytes:
    return blake2b(text.encode(), digest_size=size).digest()
