"""Match this run's inputs with the records that are there, so that each picture has exactly one.

| The input                              | Its record                          |
|----------------------------------------|-------------------------------------|
| has the same stamp                     | stays; the file is not opened       |
| has the same bytes                     | stays, and gets the new stamp       |
| has other bytes                        | is replaced                         |
| has the bytes of a file that has gone  | is renamed; so is a re-signed URL's |
| has left a shard that reads to its end | is dropped                          |
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from cwatr.batch.index import Row
from cwatr.batch.items import (
    ANY,
    LISTING,
    Chunk,
    Item,
    PassedOver,
    ReadError,
    Shard,
    ShardEnd,
    Unit,
    unit_and_member,
)
from cwatr.batch.kinds import label_of
from cwatr.batch.ledger import Ledger
from cwatr.batch.listing import Listed, unit_at
from cwatr.batch.migration import source_in_format_1
from cwatr.batch.parts import UNREAD, are_alike, holds_errors, likeness
from cwatr.batch.progress import Progress
from cwatr.batch.sources import address_of, digest_of, folder_identity, path_of
from cwatr.batch.storage import local_stamp, opened
from cwatr.runtime.addresses import is_url

_NEVER = "0"  # as the time of a rebuilt entry: the record cannot be trusted


class Resume:
    def __init__(self, ledger: Ledger, progress: Progress, timeout: float) -> None:
        self._ledger, self._index = ledger, ledger.index
        self._progress, self._timeout = progress, timeout
        self._found_shards: list[Shard] = []
        self._unmatched: set[str] = set()  # taken for moved, but another input got the record
        self._ended: set[str] = set()
        self._known_as = lru_cache(64)(self._folder_known_as)

    def pending(self, listed: Iterable[Listed]) -> Iterator[Unit]:
        """This rank's share, each once, without what is known to be done."""
        for each in listed:
            unit = each if isinstance(each, PassedOver) else self._under_known_path(each)
            if not self._ledger.owns(unit.source):
                continue
            if isinstance(unit, PassedOver):
                if self._index.mark_listed(f"passed over: {unit.source}"):
                    self._progress.pass_over({label_of(address_of(unit.source)): 1})
            elif self._index.mark_listed(unit.source) or unit.stamp == LISTING:
                yield from self._unfinished(unit, may_have_moved=True)
            else:
                self._progress.summary.repeated += 1

    def add(self, chunk: Chunk) -> None:
        recorded = [each for item in chunk.items if (each := self._add(item))]
        for end in chunk.ends:
            self._end(end)
        self._found_shards += chunk.shards
        self._progress.advance(recorded, chunk)
        self._ledger.commit_if_due()

    def second_pass(self) -> list[Unit]:
        """What turned out to need more work. Call it when the pending units are finished."""
        unmatched, self._unmatched = self._unmatched | self._ledger.settle(), set()
        shards, self._found_shards = self._found_shards, []
        units = [(unit_at(path_of(name)), False) for name in unmatched]
        units += [(shard, True) for shard in shards]
        return [each for unit in units for each in self._unfinished(*unit)]

    # Before the work

    def _under_known_path(self, unit: Unit) -> Unit:
        """A folder that is linked or mounted a second time keeps the name that its records have."""
        folder, _, name = unit.source.rpartition(os.sep)
        if is_url(folder) or unit.stamp == LISTING or (known := self._known_as(folder)) == folder:
            return unit
        path = path_of(f"{known}{os.sep}{name}")
        with suppress(OSError):
            if os.path.samefile(path, path_of(unit.source)):
                return unit_at(path)
        return unit

    def _folder_known_as(self, folder: str) -> str:
        identity = folder_identity(folder)
        return self._index.folder_known_as(folder, identity) if identity else folder

    def _unfinished(self, unit: Unit, may_have_moved: bool) -> Iterator[Unit]:
        location = unit.location if isinstance(unit, Shard) else unit.content
        if not isinstance(location, str):
            yield unit
            return
        rows = self._index.of_unit(unit.source) or self._adopt(unit.source, location)
        stamp = unit.stamp or self._stamp(location, isinstance(unit, Shard) and bool(rows))
        if self._is_finished(unit, rows, stamp):
            return
        known: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)
        for row in rows:
            if row.digest.startswith(UNREAD):
                known[row.member] += (ANY,) * _predates(location, row.stamp)
            elif row.digest:
                known[row.member] += (row.digest,)
        has_own = {row.member for row in rows if row.digest}
        for name in self._index.earlier_names(unit.source) if may_have_moved else ():
            for row in self._index.of_unit(name):
                if row.digest and row.member not in has_own:
                    known[row.member] += (row.digest,)
        if isinstance(unit, Shard):
            yield unit._replace(known_digests=dict(known))
        else:
            is_result = rows and not rows[0].member and not holds_errors(rows[0].part)
            known_stamp = (rows[0].stamp or ANY) if is_result else ""
            yield unit._replace(stamp=stamp, known_digests=known[""], known_stamp=known_stamp)

    def _adopt(self, source: str, location: str) -> list[Row]:
        """Format 1 gave several URLs one name. The first takes its record, and checks it."""
        if not is_url(location) or (old := source_in_format_1(location)) == source:
            return []
        for row in () if self._index.is_listed(old) else self._index.of_unit(old):
            if row.digest.startswith(UNREAD):
                self._index.update(row, source, _NEVER, row.digest, is_seen=False)
        return self._index.of_unit(source)

    def _stamp(self, location: str, may_ask_server: bool) -> str:
        """Empty if it cannot be told. Reading the file then gives the cause."""
        if not is_url(location):
            with suppress(OSError, ReadError):
                return local_stamp(location)
        elif may_ask_server:
            with suppress(Exception), opened(location, self._timeout, retry=False) as stream:
                return stream.stamp
        return ""

    def _is_finished(self, unit: Unit, rows: list[Row], stamp: str) -> bool:
        if isinstance(unit, Item):
            is_finished = bool(stamp and rows and rows[0].stamp == stamp)
            self._progress.skip(int(is_finished))
            return is_finished
        passed_over = self._ledger.seals.get(_seal(stamp, rows)) if stamp else None
        if passed_over is None:
            return False
        if error := self._index.get(unit.source, ""):  # from a run that could not reach it
            self._index.drop(error)
        self._progress.skip_shard(unit, len(rows) - bool(error))
        self._progress.pass_over(passed_over)
        return True

    # After the work

    def _add(self, item: Item) -> Item | None:
        """Gives the item if it got a new record."""
        unit, member = unit_and_member(item.fields)
        own = self._index.get(unit, member)
        if own and own.is_seen:  # from Ray's second try at a task
            return None
        digests = [item.digest, *([likeness(item.fields)] if "text" in item.fields else [])]
        if own and _still_holds(own, item, digests):
            is_read = bool(item.digest)
            stamp, digest = (item.stamp, item.digest) if is_read else (own.stamp, own.digest)
            self._index.update(own, unit, stamp, digest)
            self._progress.skip()
            return None
        if not (own and own.digest) and self._inherit(item, own, digests):
            return None
        if item.is_unchanged and not is_url(unit):
            self._unmatched.add(unit)
            return None
        if item.is_unchanged:
            item = item._replace(stamp="", digest="").failed("it changed while the job ran")
        if "error" in item.fields or is_url(unit):
            self._drop_earlier_error(unit, member)
        return self._ledger.add(item, own or self._moved_without_digest(item))

    def _inherit(self, item: Item, own: Row | None, digests: list[str]) -> bool:
        """Whether the picture has a record under an earlier name. That one is then renamed."""
        unit, member = unit_and_member(item.fields)
        twin = self._index.twin(unit, member, digests) if item.digest else None
        if not twin or (self._index.is_listed(twin.unit) and not is_url(unit)):
            return False
        if own:
            self._index.drop(own)
        if self._index.is_listed(twin.unit):  # under two signatures in this run
            self._progress.summary.repeated += 1
        else:
            self._index.update(twin, unit, item.stamp, item.digest)
            self._progress.skip()
        self._drop_earlier_error(unit, "")
        return True

    def _moved_without_digest(self, item: Item) -> Row | None:
        """The record, from format 1, of a file that has gone and that this one seems to be."""
        unit, member = unit_and_member(item.fields)
        if "text" not in item.fields or is_url(unit):
            return None
        names = (x for x in self._index.earlier_names(unit) if not self._index.is_listed(x))
        for row in filter(None, (self._index.get(name, member) for name in names)):
            if are_alike(row.digest, likeness(item.fields)) and _predates(path_of(unit), row.stamp):
                return row
        return None

    def _drop_earlier_error(self, unit: str, member: str) -> None:
        """One under a path that has gone, or a signature that has been replaced."""
        twin = self._index.twin(unit, member, [""])
        if twin and not self._index.is_listed(twin.unit):
            self._index.drop(twin)

    def _end(self, end: ShardEnd) -> None:
        rows = self._index.of_unit(end.source)
        for row in rows:
            if not (row.is_seen and row.member):
                self._index.drop(row)
        self._drop_earlier_error(end.source, "")
        if end.stamp and end.source not in self._unmatched:
            seal = _seal(end.stamp, [row for row in rows if row.is_seen])
            self._ledger.seal(seal, end.passed_over)
        if end.source not in self._ended:
            self._ended.add(end.source)
            self._progress.pass_over(end.passed_over)


def _still_holds(row: Row, item: Item, digests: list[str]) -> bool:
    """A result also stays while its file cannot be read, as when a signature has expired."""
    if item.is_unchanged:
        return bool(row.digest)
    if item.digest:
        return row.digest in digests
    return not (item.stamp or "shard" in item.fields or holds_errors(row.part))


def _predates(location: str, time_ns: str) -> bool:
    """Whether the file is older than a record whose picture's bytes are not known."""
    try:
        if is_url(location):
            return time_ns != _NEVER
        return os.stat(location).st_mtime_ns <= int(time_ns)
    except OSError:
        return False


def _seal(stamp: str, rows: Iterable[Row]) -> str:
    """A shard is finished while it has this stamp and just these records."""
    return digest_of("\n".join([stamp, *(row.member + row.digest for row in rows if row.member)]))
