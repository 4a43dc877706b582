"""What flows through a job: from the listing, through the workers, to the ledger."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Record = dict[str, Any]

MAX_PICTURE_BYTES = 1 << 30
TOO_LARGE = "larger than the limit of 1 GiB"
ANY = "*"  # among known digests: the record is good whatever the bytes are
LISTING = "listing"  # the stamp of an error of a whole folder or list, which each run finds anew


class ReadError(Exception):
    """Its text is a cause that holds no secret, so it may go into a record."""


class Item(NamedTuple):
    """One picture. When it is finished, `fields` is its record, unless it needs no new one."""

    fields: Record  # "source", and in a shard also "shard" and "key"
    content: str | bytes | None  # a path or URL, or the bytes; None once it is finished
    stamp: str = ""  # changes when the file does: from its size and times, or its ETag
    digest: str = ""  # of its bytes, once they are read
    known_digests: tuple[str, ...] = ()  # of bytes that have a record already
    known_stamp: str = ""  # the stamp that its record was made with

    @property
    def source(self) -> str:
        return str(self.fields["source"])

    @property
    def is_unchanged(self) -> bool:
        return self.content is None and "text" not in self.fields and "error" not in self.fields

    def failed(self, cause: str) -> "Item":
        return self.finished({"error": f"{self.source}: {cause}"})

    def finished(self, result: Record) -> "Item":
        return Item({"source": None} | result | self.fields, None, self.stamp, self.digest)

    def with_digest(self, digest: str) -> "Item":
        """Finished, if these bytes have a record."""
        item = self._replace(digest=digest)
        return item.finished({}) if {digest, ANY} & {*self.known_digests} else item


class Shard(NamedTuple):
    """A WebDataset tar or a Parquet file."""

    source: str
    location: str
    size: int = 0  # in bytes, if the listing knows it
    stamp: str = ""  # likewise
    known_digests: Mapping[str, tuple[str, ...]] = {}  # by the part of a source after the shard's

    def member(self, name: str, key: str, content: str | bytes | None) -> Item:
        fields = {"source": f"{self.source}::{name}", "shard": self.source, "key": key}
        return Item(fields, content, known_digests=self.known_digests.get(f"::{name}", ()))

    def failed(self, cause: str) -> Item:
        return Item({"source": self.source, "shard": self.source}, None).failed(cause)


class ShardEnd(NamedTuple):
    """It was read to its end, and all its pictures came before this."""

    source: str
    stamp: str  # empty if the next run must read it again
    passed_over: Mapping[str, int]


class PassedOver(NamedTuple):
    """A file that is neither a picture nor a shard."""

    source: str


class Chunk(NamedTuple):
    """Finished work."""

    items: list[Item]
    ends: list[ShardEnd]
    shards: list[Shard]  # URLs that were taken for pictures until their first bytes came
    inference_seconds: float
    shard_bytes: int


Unit = Item | Shard  # what ranks share out


def unit_and_member(record: Mapping[str, Any]) -> tuple[str, str]:
    """A record's source in two parts: the file, and the rest, which is empty outside shards."""
    unit = record.get("shard") or record["source"]
    return unit, record["source"][len(unit) :]


def renamed(record: Record, unit: str) -> Record:
    """The record, for the same picture in a file of another name."""
    source = unit + unit_and_member(record)[1]
    changes = {"source": source} | ({"shard": unit} if "shard" in record else {})
    if "error" in record:
        changes["error"] = source + record["error"].removeprefix(record["source"])
    return record | changes
