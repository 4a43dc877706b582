"""A set of keys on disk, so that memory does not grow with the job."""

import sqlite3
from collections.abc import Iterable

from cwatr.batch.items import KEY_BYTES


class KeySet:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)  # a temporary file, unnamed
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;"
            "CREATE TABLE keys (key BLOB PRIMARY KEY) WITHOUT ROWID; BEGIN"
        )
        self._cursor = self._database.cursor()

    def add(self, key: bytes) -> bool:
        """Whether it is new."""
        return self._cursor.execute("INSERT OR IGNORE INTO keys VALUES (?)", (key,)).rowcount > 0

    def update(self, keys: Iterable[bytes]) -> None:
        self._cursor.executemany("INSERT OR IGNORE INTO keys VALUES (?)", zip(keys))

    def __contains__(self, key: bytes) -> bool:
        return bool(self._cursor.execute("SELECT 1 FROM keys WHERE key = ?", (key,)).fetchone())

    def starting_with(self, prefix: bytes) -> frozenset[bytes]:
        bounds = (prefix, prefix.ljust(KEY_BYTES, b"\xff"))
        rows = self._cursor.execute("SELECT key FROM keys WHERE key BETWEEN ? AND ?", bounds)
        return frozenset(key for (key,) in rows)

    def close(self) -> None:
        self._database.close()
