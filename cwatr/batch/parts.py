"""The files that hold records, as JSON Lines or Parquet, and the index file of each.

A part counts from the moment that it is renamed into place. Its index file is written just before,
so that resuming need not read the records, and tells what each record was made from.
"""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cwatr.batch.columns import parquet_schema
from cwatr.batch.items import Record, unit_and_member
from cwatr.batch.sources import digest_of
from cwatr.runtime.errors import DataError
from cwatr.runtime.store.files import write_atomically
from cwatr.runtime.store.staging import folder_lock

STATE = ".state"
UNREAD = "~"  # starts the digest of an entry whose picture's bytes are not known
_ROUNDING = 0.03  # of a keyword's score


class Entry(NamedTuple):
    """What a record was made from. One that is rebuilt from its record lacks the bytes' digest."""

    unit: str  # the source of the file: a picture or a shard
    member: str  # the rest of the record's source
    stamp: str  # in a rebuilt entry, the time of its part
    digest: str  # in a rebuilt entry, `likeness` of the record
    caption: str  # `caption_digest`, which tells the job's own sidecar from an edited one


def caption_digest(text: str) -> str:
    return digest_of(text)[:8]


def likeness(record: Record) -> str:
    """Equal for two results of the same picture, also if the rules of the search have changed."""
    if "error" in record:
        return ""
    boxes = [found["box"] for found in record["objects"]]
    exact = digest_of(json.dumps([record["size"], record["tags"], boxes]))
    return UNREAD + json.dumps([exact, record["size"], record["keywords"]], separators=(",", ":"))


def are_alike(first: str, second: str) -> bool:
    """Whether two `likeness`es differ by no more than processors and versions round differently."""
    if not (first.startswith(UNREAD) and second.startswith(UNREAD)):
        return False
    (_, size, ours), (_, other_size, theirs) = (json.loads(x[1:]) for x in (first, second))
    shared = ours.keys() & theirs.keys()
    is_near = all(abs(ours[word] - theirs[word]) < _ROUNDING for word in shared)
    return size == other_size and is_near and 2 * len(shared) >= len(ours | theirs)


def rebuilt_entries(records: Iterable[Record], written_ns: int) -> list[Entry]:
    return [
        Entry(*unit_and_member(x), str(written_ns), likeness(x), caption_digest(x.get("text", "")))
        for x in records
    ]


def parts_in(out: Path, kinds: Iterable[str] = ("part", "errors")) -> list[Path]:
    """Newest first."""
    found = (path for kind in kinds for path in out.glob(f"{kind}-*"))
    parts = (path for path in found if path.suffix in (".jsonl", ".parquet"))
    return sorted(parts, key=lambda path: path.name.partition("-")[2], reverse=True)


def holds_errors(name: str) -> bool:
    return name.startswith("errors-")


def index_file(part: Path) -> Path:
    return part.parent / STATE / f"{part.stem}.index"


def read_entries(part: Path) -> list[Entry]:
    """Nothing if another rank has just removed the part."""
    try:
        return _read_index(part)
    except (FileNotFoundError, ValueError):
        pass
    with folder_lock(part.parent):  # another rank may be rewriting it
        try:
            return _read_index(part)
        except (FileNotFoundError, ValueError):
            if not part.exists():
                return []
        write_entries(part, entries := rebuilt_entries(read_part(part), part.stat().st_mtime_ns))
        return entries


def write_entries(part: Path, entries: Sequence[Entry]) -> None:
    write_atomically(index_file(part), json.dumps(entries, separators=(",", ":")).encode())


def add_part(part: Path, records: Sequence[Record], entries: Sequence[Entry]) -> None:
    write_entries(part, entries)
    write_atomically(part, _encode(part, records))


def replace_part(part: Path, records: Sequence[Record], entries: Sequence[Entry]) -> None:
    """Call it under the folder's lock. A kill leaves a part with its own index file, or none."""
    data = _encode(part, records)
    index_file(part).unlink(missing_ok=True)
    if records:
        write_atomically(part, data)
        write_entries(part, entries)
    else:
        part.unlink()


def read_part(path: Path) -> Iterator[Record]:
    """Records in the form of JSON Lines, whatever the file's."""
    try:
        if path.suffix == ".jsonl":
            with path.open("rb") as file:
                yield from map(json.loads, filter(bytes.strip, file))
            return
        from pyarrow.parquet import ParquetFile

        for row in ParquetFile(io.BytesIO(path.read_bytes())).read().to_pylist():
            record = {name: value for name, value in row.items() if value is not None}
            if "keywords" in record:  # format 1 had a map, which is read as pairs
                record["keywords"] = dict(
                    (x["word"], x["score"]) if isinstance(x, dict) else x
                    for x in record["keywords"]
                )
            yield record
    except ValueError as error:
        raise DataError(f"{path} is damaged: delete it, and its pictures are done again") from error


def _read_index(part: Path) -> list[Entry]:
    return [Entry(*row) for row in json.loads(index_file(part).read_bytes())]


def _encode(path: Path, records: Sequence[Record]) -> bytes:
    if path.suffix == ".jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    import pyarrow as pa
    from pyarrow.parquet import write_table

    rows = [
        x | {"keywords": [{"word": word, "score": score} for word, score in x["keywords"].items()]}
        if "keywords" in x
        else x
        for x in records
    ]
    table = pa.Table.from_pylist(rows, parquet_schema())
    write_table(table, data := io.BytesIO(), compression="zstd")
    return data.getvalue()
