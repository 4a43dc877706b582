"""Keep the output folder and the index in step: load, commit new records, and edit old ones.

New records go into new parts every few seconds. Old parts are rewritten once, at the end of a run,
as a rewrite for each change would take quadratic time. If a kill comes first, the next run finds
the same changes again.
"""

import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path

from cwatr.batch.index import Edit, Index, Row
from cwatr.batch.items import LISTING, Item, Record, renamed, unit_and_member
from cwatr.batch.parts import (
    STATE,
    Entry,
    add_part,
    caption_digest,
    holds_errors,
    parts_in,
    read_entries,
    read_part,
    replace_part,
    write_entries,
)
from cwatr.batch.sidecars import Sidecars
from cwatr.batch.sources import folder_identity, owner_of, path_of
from cwatr.runtime.addresses import is_url
from cwatr.runtime.store.files import write_atomically
from cwatr.runtime.store.staging import folder_lock

COMMIT_SECONDS, PART_RECORDS = 10.0, 10_000


class Ledger:
    def __init__(
        self, out: Path, suffix: str, share: tuple[int, int], sidecars: Sidecars | None
    ) -> None:
        self._out, self._suffix, self._sidecars = out, suffix, sidecars
        self._rank, self._world_size = share
        self.index = Index()
        self.seals: dict[str, Mapping[str, int]] = {}  # of finished shards: what they passed over
        self._earlier_parts = parts_in(out)
        self._start_parts()

    def owns(self, unit: str) -> bool:
        return owner_of(unit, self._world_size) == self._rank

    def load(self, retry_failed: bool) -> None:
        for part in self._earlier_parts:
            self.index.load(rows := [*self._rows(part.name, read_entries(part))])
            for row in rows if holds_errors(part.name) else ():
                is_retried = row.is_own and (retry_failed or row.stamp == LISTING)
                if is_retried and self.index.get(row.unit, row.member) == row:
                    self.index.drop(row)
        for file in (self._out / STATE).glob("*.shards"):
            self.seals |= json.loads(file.read_bytes())
        self.settle()

    def add(self, item: Item, replaced: Row | None) -> Item:
        """Gives what is recorded, which is an error if its sidecar cannot be written."""
        unit, member = unit_and_member(item.fields)
        if self._sidecars:
            item = self._sidecars.write(item, replaced.caption if replaced else None)
        caption = caption_digest(item.fields.get("text", ""))
        entry = Entry(unit, member, item.stamp, item.digest, caption)
        if replaced:
            self.index.drop(replaced)
        part = f"{'errors' if 'error' in item.fields else 'part'}-{self._name}{self._suffix}"
        self.index.put(Row.of(entry, part, is_own=True, is_seen=True, is_gone=False))
        self._new.setdefault(part, []).append((item.fields, entry))
        return item

    def seal(self, seal: str, passed_over: Mapping[str, int]) -> None:
        self._new_seals[seal] = passed_over

    def commit_if_due(self) -> None:
        is_full = sum(map(len, self._new.values())) >= PART_RECORDS
        if is_full or time.monotonic() - self._committed > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        new, seals, name = self._new, self._new_seals, self._name
        self._start_parts()
        for part, pairs in new.items():
            add_part(self._out / part, *zip(*pairs, strict=True))
        if seals:
            write_atomically(self._out / STATE / f"{name}.shards", json.dumps(seals).encode())

    def settle(self) -> set[str]:
        """Commit, and edit the old parts. Gives the units whose record another rank took first."""
        self.commit()
        missed = set()
        for part, edits in self.index.take_edits():
            with folder_lock(self._out):
                found = self._edit(self._out / part, edits)
            for (stored, member), edit in edits.items():
                if edit.unit not in (None, stored) and (row := self.index.get(edit.unit, member)):
                    if (stored, member) in found:
                        self.index.put(row._replace(stored_unit=None))
                    else:
                        self.index.forget(row.unit, member)
                        missed.add(row.unit)
        return missed

    def earlier_results(self) -> Iterator[Record]:
        """From earlier runs, for the inputs of this one."""
        for part in self._earlier_parts:
            if not holds_errors(part.name) and part.exists():
                records = read_part(part)
                yield from (x for x in records if self.index.is_listed(unit_and_member(x)[0]))

    def close(self) -> None:
        self.index.close()

    def _start_parts(self) -> None:
        self._new: dict[str, list[tuple[Record, Entry]]] = {}
        self._new_seals: dict[str, Mapping[str, int]] = {}
        self._name = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:12]}"
        self._committed = time.monotonic()

    def _rows(self, part: str, entries: list[Entry]) -> Iterator[Row]:
        """This rank's, and the others' if their files may have moved into this rank's share."""
        is_gone = lru_cache(1)(lambda unit: not os.path.lexists(path_of(unit)))
        owns = lru_cache(1)(self.owns)
        has_moved: dict[str, bool] = {}  # by folder, judged by one file to spare the file system
        for entry in entries:
            is_own, gone = owns(entry.unit), False
            if not is_url(entry.unit):
                if (folder := entry.unit.rpartition(os.sep)[0]) not in has_moved:
                    has_moved[folder] = is_gone(entry.unit)
                    self.index.add_folder(folder, folder_identity(folder))
                gone = (is_own or has_moved[folder]) and is_gone(entry.unit)
            if is_own or gone:
                yield Row.of(entry, part, is_own, is_seen=False, is_gone=gone)

    def _edit(self, part: Path, edits: Mapping[tuple[str, str], Edit]) -> set[tuple[str, str]]:
        """Gives the edits whose record was there."""
        before = read_entries(part)
        found = {(entry.unit, entry.member) for entry in before} & edits.keys()
        entries = []
        for entry in before:
            edit = edits.get((entry.unit, entry.member))
            if not edit or edit.unit:
                entries.append(entry._replace(**edit._asdict()) if edit else entry)
        if any(edits[key].unit != key[0] for key in found):
            records = (self._edited(record, edits) for record in read_part(part))
            replace_part(part, [*filter(None, records)], entries)
        elif found:
            write_entries(part, entries)
        return found

    def _edited(self, record: Record, edits: Mapping[tuple[str, str], Edit]) -> Record | None:
        unit, member = unit_and_member(record)
        if not (edit := edits.get((unit, member))) or edit.unit == unit:
            return record
        new = renamed(record, edit.unit) if edit.unit else None
        if self._sidecars and (new or not self.index.get(unit, member)):
            self._sidecars.follow(record, new)
        return new
