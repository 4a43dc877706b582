"""A job's progress bar and its summary."""

import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from cwatr.batch.items import Item, Record, Shard
from cwatr.batch.pool import Chunk
from cwatr.batch.shards import size_of

_SHOWN_ERRORS = 20


@dataclass
class Summary:
    """Of this rank's share. `errors` includes those of earlier runs."""

    captioned: int = 0
    errors: int = 0
    already_done: int = 0
    seconds: float = 0
    pictures_per_second: float = 0
    workers: int = 0
    limit: str | None = None  # "inference", or "input" for listing, reading and decoding
    sidecars_kept: int = 0  # a file was there, and was left as it is
    sidecars_renamed: int = 0  # to NAME.jpg.txt, because another picture shares its stem


class Progress:
    def __init__(self, visible: bool) -> None:
        self.summary, self._started = Summary(), time.monotonic()
        interval = 0.5 if sys.stderr.isatty() else 30
        self._bar = tqdm(unit="picture", smoothing=0.05, mininterval=interval, disable=not visible)
        self._inference = self._first_chunk = 0.0
        self._files = self._shard_bytes = self._members = self._member_bytes = self._errors = 0
        self._skipped_files = self._skipped_bytes = 0
        self._counted, self._closed = False, False

    def count(self, units: Iterable[Item | Shard]) -> None:
        """List the inputs a second time, for the time left. It starts with the first result."""

        def tally() -> None:
            for unit in units:
                if self._closed:
                    return
                if isinstance(unit, Shard):
                    self._shard_bytes += size_of(unit.location)
                else:
                    self._files += 1
            self._counted = True

        self._counter = threading.Thread(target=tally, daemon=True)

    def skip(self, pictures: int, files: int = 0, shard_bytes: int = 0) -> None:
        self.summary.already_done += pictures
        self._skipped_files += files
        self._skipped_bytes += shard_bytes

    def advance(self, records: Sequence[Record], chunk: Chunk) -> None:
        if not records:
            return
        if self._first_chunk:  # so that loading the model counts as neither
            self._inference += chunk.inference_seconds
        else:
            self._first_chunk = time.monotonic()
            if not self._bar.disable:
                self._counter.start()
        for record in records:
            self._members += "shard" in record
            if "error" not in record:
                self.summary.captioned += 1
                continue
            self.summary.errors += 1
            self._errors += 1
            if self._errors <= _SHOWN_ERRORS and not self._bar.disable:
                self._bar.write(f"cwatr: {record['error']}", file=sys.stderr)
        self._member_bytes += chunk.shard_bytes
        if self._counted:  # shards are not opened for this: their pictures are like those so far
            per_byte = self._members / max(self._member_bytes, 1)
            members = round((self._shard_bytes - self._skipped_bytes) * per_byte)
            self._bar.total = max(
                self._files - self._skipped_files + members, self._bar.n + len(records)
            )
        self._bar.update(len(records))

    def close(self) -> None:
        self._closed, self._bar.total = True, self._bar.total and self._bar.n
        self._bar.close()
        summary, now = self.summary, time.monotonic()
        summary.seconds = round(now - self._started, 2)
        summary.pictures_per_second = round(summary.captioned / (now - self._started), 2)
        if self._inference:
            busy = self._inference / summary.workers / (now - self._first_chunk)
            summary.limit = "inference" if busy > 0.5 else "input"
