"""What has a record and what must change in the parts, in a temporary database.

It lives on disk, so that memory does not grow with the job.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cwatr.batch.parts import Entry
from cwatr.batch.sources import family_of
from cwatr.runtime.addresses import is_url

_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;
CREATE TABLE rows (
    unit, member, part, stored_unit, stamp, digest, caption, is_own, is_seen, kin,
    PRIMARY KEY (unit, member)
) WITHOUT ROWID;
CREATE INDEX twins ON rows (kin, member, digest) WHERE kin IS NOT NULL;
CREATE TABLE edits (
    part, stored_unit, member, unit, stamp, digest, PRIMARY KEY (part, stored_unit, member)
) WITHOUT ROWID;
CREATE TABLE listed (unit PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE gone (reversed PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE folders (name PRIMARY KEY, identity) WITHOUT ROWID;
CREATE INDEX aliases ON folders (identity);
BEGIN
"""
_INSERT = "INSERT OR {} INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_FEW = 4  # earlier names whose digests are tried for a new one


class Row(NamedTuple):
    """One record."""

    unit: str
    member: str
    part: str
    stored_unit: str | None  # what its part still calls it, if it has been renamed
    stamp: str
    digest: str
    caption: str
    is_own: bool  # another rank's record is here only if its file has gone
    is_seen: bool  # in this run
    kin: str | None  # `kin_of` its unit, if the picture may turn up under another name

    @classmethod
    def of(cls, entry: Entry, part: str, is_own: bool, is_seen: bool, is_gone: bool) -> "Row":
        kin = kin_of(entry.unit) if is_gone or is_url(entry.unit) else None
        return cls(*entry[:2], part, None, *entry[2:], is_own, is_seen, kin)


class Edit(NamedTuple):
    unit: str | None  # None drops the record
    stamp: str
    digest: str


_DROP = Edit(None, "", "")


def kin_of(unit: str) -> str:
    """What stays when a file moves to another folder, or a URL is signed anew."""
    return family_of(unit) if is_url(unit) else os.path.basename(unit)


class Index:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)  # a temporary file, unnamed
        self._database.executescript(_SCHEMA)
        self._run, self._has_gone = self._database.execute, False

    def close(self) -> None:
        self._database.close()

    def load(self, rows: list[Row]) -> None:
        """Rows of one part. Where a newer part has the same record, this one's is dropped."""
        if self._database.executemany(_INSERT.format("IGNORE"), rows).rowcount < len(rows):
            for row in rows:
                if (kept := self.get(row.unit, row.member)) and kept.part != row.part:
                    self._edit(row.part, row.unit, row.member, _DROP)
        gone = {row.unit[::-1] for row in rows if row.kin and not is_url(row.unit)}
        self._database.executemany("INSERT OR IGNORE INTO gone VALUES (?)", zip(gone))
        self._has_gone |= bool(gone)

    def get(self, unit: str, member: str) -> Row | None:
        return next(self._select("unit = ? AND member = ?", unit, member), None)

    def of_unit(self, unit: str) -> list[Row]:
        return list(self._select("unit = ?", unit))

    def put(self, row: Row) -> None:
        self._run(_INSERT.format("REPLACE"), row)

    def count_errors(self) -> int:
        query = "SELECT count(*) FROM rows WHERE is_own AND part LIKE 'errors-%'"
        return int(self._run(query).fetchone()[0])

    # Inputs of this run

    def mark_listed(self, unit: str) -> bool:
        """Whether it comes for the first time."""
        return self._run("INSERT OR IGNORE INTO listed VALUES (?)", (unit,)).rowcount > 0

    def is_listed(self, unit: str) -> bool:
        return bool(self._run("SELECT 1 FROM listed WHERE unit = ?", (unit,)).fetchone())

    # Other names of the same picture

    def earlier_names(self, unit: str) -> list[str]:
        """URLs of its family, or the files that have gone whose paths end most like its own."""
        kin = kin_of(unit)
        if is_url(unit):
            query = "SELECT DISTINCT unit FROM rows WHERE unit BETWEEN ? AND ? LIMIT ?"
            names = [name for (name,) in self._run(query, (kin, f"{kin}#~g", _FEW))]
        else:
            sides = ("> ? ORDER BY reversed", "< ? ORDER BY reversed DESC") * self._has_gone
            queries = (f"SELECT reversed FROM gone WHERE reversed {side} LIMIT ?" for side in sides)
            names = [x[::-1] for query in queries for (x,) in self._run(query, (unit[::-1], _FEW))]
        return [name for name in names if name != unit and kin_of(name) == kin]

    def twin(self, unit: str, member: str, digests: Iterable[str]) -> Row | None:
        """The record of the same bytes under a name that this unit may have had."""
        where = "kin = ? AND member = ? AND digest = ? AND unit != ? LIMIT 1"
        found = (self._select(where, kin_of(unit), member, digest, unit) for digest in digests)
        return next((row for rows in found for row in rows), None)

    def add_folder(self, name: str, identity: str) -> None:
        self._run("INSERT OR IGNORE INTO folders VALUES (?, ?)", (name, identity))

    def folder_known_as(self, name: str, identity: str) -> str:
        """The name under which the folder's pictures have their records."""
        query = "SELECT name FROM folders WHERE identity = ? ORDER BY name = ? DESC LIMIT 1"
        return str((self._run(query, (identity, name)).fetchone() or [name])[0])

    # Changes, which reach the parts at the end of the run

    def update(self, row: Row, unit: str, stamp: str, digest: str, is_seen: bool = True) -> None:
        stored = row.stored_unit or row.unit
        new = row._replace(unit=unit, stamp=stamp, digest=digest, is_own=True, is_seen=is_seen)
        if (row.unit, row.stamp, row.digest) != (unit, stamp, digest):
            self._edit(row.part, stored, row.member, Edit(unit, stamp, digest))
        if unit != row.unit:
            self.forget(row.unit, row.member)
            new = new._replace(stored_unit=stored, kin=row.kin if is_url(unit) else None)
        self.put(new)

    def drop(self, row: Row) -> None:
        self._edit(row.part, row.stored_unit or row.unit, row.member, _DROP)
        self.forget(row.unit, row.member)

    def forget(self, unit: str, member: str) -> None:
        self._run("DELETE FROM rows WHERE unit = ? AND member = ?", (unit, member))

    def take_edits(self) -> Iterator[tuple[str, dict[tuple[str, str], Edit]]]:
        """For each part, its edits by the unit and member that it has stored."""
        for (part,) in self._run("SELECT DISTINCT part FROM edits").fetchall():
            edits = self._run("SELECT * FROM edits WHERE part = ?", (part,)).fetchall()
            yield part, {(unit, member): Edit(*edit) for _, unit, member, *edit in edits}
            self._run("DELETE FROM edits WHERE part = ?", (part,))

    def _edit(self, part: str, unit: str, member: str, edit: Edit) -> None:
        self._run("REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?)", (part, unit, member, *edit))

    def _select(self, where: str, *values: Any) -> Iterator[Row]:
        return map(Row._make, self._run(f"SELECT * FROM rows WHERE {where}", values).fetchall())
