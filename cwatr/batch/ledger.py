"""Commit records in parts, and know which inputs already have one.

A part counts from the moment that it is renamed into place. Its keys are written beside it just
before, so that resuming need not read the records. Errors have parts of their own, which a retry
takes its share out of. A shard that was read to its end gets a seal with its count of records, and
is not opened again while that many are there. Its own error from an earlier try is then dropped.
"""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cwatr.batch.folder import STATE
from cwatr.batch.items import (
    GROUP_BYTES,
    KEY_BYTES,
    Item,
    Record,
    Shard,
    is_shard_error,
    key_of,
    owner,
)
from cwatr.batch.keyset import KeySet
from cwatr.batch.parts import read_part, write_part
from cwatr.batch.pool import Chunk
from cwatr.batch.progress import Progress
from cwatr.batch.shards import size_of
from cwatr.runtime.store.files import write_atomically
from cwatr.runtime.store.staging import folder_lock

COMMIT_SECONDS, PART_RECORDS = 10.0, 10_000


class Ledger:
    def __init__(
        self,
        out: Path,
        suffix: str,
        share: tuple[int, int],
        progress: Progress,
        finish: Callable[[Record], Record],
    ) -> None:
        """`finish` sees each new result before it can be committed."""
        self._out, self._suffix, self._progress = out, suffix, progress
        (self._rank, self._world_size), self._finish = share, finish
        self._recorded, self._listed, self._sealed = KeySet(), KeySet(), KeySet()
        self._records: list[Record] = []
        self._seals: list[bytes] = []
        self._broken: set[bytes] = set()  # the keys of shards that have an error of their own
        self._whole: set[bytes] = set()  # those of them that have been read to the end since
        self._committed = time.monotonic()

    def load(self, retry_failed: bool) -> None:
        if retry_failed:
            self._drop_errors(lambda record: self.owns(key_of(record)))
        with folder_lock(self._out):
            errors = (record for part in self._error_parts() for record in read_part(part))
            own_errors = (record for record in errors if self.owns(key_of(record)))
            self._progress.summary.errors += sum(map(self._is_new, own_errors))
        for part in self._out.glob(f"part-*{self._suffix}"):
            file = self._keys_of(part)
            data = file.read_bytes() if file.exists() else b"".join(map(key_of, read_part(part)))
            keys = (data[start : start + KEY_BYTES] for start in range(0, len(data), KEY_BYTES))
            self._recorded.update(sorted(filter(self.owns, keys)))
        for file in (self._out / STATE).glob("*.seals"):
            self._sealed.update(map(bytes.fromhex, file.read_text().split()))

    def owns(self, key: bytes) -> bool:
        return owner(key, self._world_size) == self._rank

    def pending(self, units: Iterable[Item | Shard]) -> Iterator[Item | Shard]:
        """This rank's share, each once, without what has a record."""
        for unit in units:
            if not self.owns(key := unit.key):
                continue
            if isinstance(unit, Shard):
                if self._listed.add(key):
                    yield from self._unfinished(unit)
            elif key in self._recorded:
                self._progress.skip(1, files=1)
            elif self._listed.add(key):
                yield unit

    def _unfinished(self, shard: Shard) -> Iterator[Shard]:
        done = self._recorded.starting_with(shard.key)
        shard = Shard(shard.location, done, size_of(shard.location))
        if shard.size and _seal(shard.end_key, done) in self._sealed:
            self._progress.skip(len(done), shard_bytes=shard.size)
            self._whole |= self._broken & {shard.key}
        else:
            self._progress.skip(len(done))
            yield shard

    def add(self, chunk: Chunk) -> None:
        """A record that is there already, as after Ray's second try at a task, is dropped."""
        new = [record for record in chunk.records if self._is_new(record)]
        new = [record if "error" in record else self._finish(record) for record in new]
        self._records += new
        self._progress.advance(new, chunk)
        self._seals += [_seal(x, self._recorded.starting_with(x[:GROUP_BYTES])) for x in chunk.ends]
        self._whole.update(self._broken.intersection(end[:GROUP_BYTES] for end in chunk.ends))
        if (
            len(self._records) >= PART_RECORDS
            or time.monotonic() - self._committed > COMMIT_SECONDS
        ):
            self.commit()

    def commit(self) -> None:
        records, seals, self._records, self._seals = self._records, self._seals, [], []
        name = (
            f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:12]}{self._suffix}"
        )
        if results := [record for record in records if "error" not in record]:
            part = self._out / f"part-{name}"
            write_atomically(self._keys_of(part), b"".join(map(key_of, results)))
            write_part(part, results)
        if errors := [record for record in records if "error" in record]:
            write_part(self._out / f"errors-{name}", errors)
        if mended := self._whole:
            self._broken, self._whole = self._broken - mended, set()
            self._progress.summary.errors -= self._drop_errors(
                lambda record: is_shard_error(record) and key_of(record)[:GROUP_BYTES] in mended
            )
        if seals:
            file = (self._out / STATE / name).with_suffix(".seals")
            write_atomically(file, "\n".join(seal.hex() for seal in seals).encode())
        self._committed = time.monotonic()

    def close(self) -> None:
        for keys in (self._recorded, self._listed, self._sealed):
            keys.close()

    def _is_new(self, record: Record) -> bool:
        if not is_shard_error(record):
            return self._recorded.add(key_of(record))
        is_new = (shard := key_of(record)[:GROUP_BYTES]) not in self._broken
        self._broken.add(shard)
        return is_new

    def _error_parts(self) -> list[Path]:
        return list(self._out.glob(f"errors-*{self._suffix}"))

    def _drop_errors(self, is_dropped: Callable[[Record], bool]) -> int:
        """Gives how many."""
        count = 0
        with folder_lock(self._out):  # another rank may be at it too
            for part in self._error_parts():
                records = list(read_part(part))
                kept = [record for record in records if not is_dropped(record)]
                count += len(records) - len(kept)
                if not kept:
                    part.unlink()
                elif len(kept) < len(records):
                    write_part(part, kept)
        return count

    def _keys_of(self, part: Path) -> Path:
        return self._out / STATE / f"{part.stem}.keys"


def _seal(end: bytes, keys: frozenset[bytes]) -> bytes:
    return end + len(keys).to_bytes(8, "little")
