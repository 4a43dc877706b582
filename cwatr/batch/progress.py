"""A job's progress bar and its summary."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from cwatr.batch.items import Chunk, Item, Shard, Unit

_SHOWN_ERRORS = 20


@dataclass
class Summary:
    """Of this rank's share. `errors` includes those of earlier runs."""

    captioned: int = 0
    errors: int = 0
    already_done: int = 0
    repeated: int = 0  # inputs that were named before in this run
    passed_over: int = 0  # files, members of shards and rows that hold no picture
    passed_over_by_kind: dict[str, int] = field(default_factory=dict)  # such as {".json": 10}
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
        self._listed, self._skipped, self._read = Counter[str](), Counter[str](), Counter[str]()
        self._errors, self._counted, self._closed = 0, False, False

    def count(self, units: Iterable[Unit]) -> None:
        """List the inputs a second time, for the time left. It starts with the first result."""

        def tally() -> None:
            for unit in units:
                if self._closed:
                    return
                self._listed.update(_amount(unit) if isinstance(unit, Shard) else ["pictures"])
            self._counted = bool(self._listed)

        self._counter = threading.Thread(target=tally, daemon=True)

    def skip(self, pictures: int = 1) -> None:
        self.summary.already_done += pictures
        self._skipped["pictures"] += pictures

    def skip_shard(self, shard: Shard, pictures: int) -> None:
        self.summary.already_done += pictures
        self._skipped.update(_amount(shard))

    def pass_over(self, counts: Mapping[str, int]) -> None:
        kinds = self.summary.passed_over_by_kind
        for kind, count in counts.items():
            kinds[kind] = kinds.get(kind, 0) + count
            self.summary.passed_over += count

    def show_error(self, error: str) -> None:
        self._errors += 1
        if self._errors <= _SHOWN_ERRORS and not self._bar.disable:
            self._bar.write(f"cwatr: {error}", file=sys.stderr)

    def advance(self, recorded: Sequence[Item], chunk: Chunk) -> None:
        members = sum("shard" in item.fields for item in chunk.items)
        self._read.update(members=members, bytes=chunk.shard_bytes, shards=len(chunk.ends))
        if not recorded:
            return
        if self._first_chunk:  # so that loading the model counts as neither
            self._inference += chunk.inference_seconds
        else:
            self._first_chunk = time.monotonic()
            if not self._bar.disable:
                self._counter.start()
        for item in recorded:
            if "error" in item.fields:
                self.show_error(item.fields["error"])
            else:
                self.summary.captioned += 1
        if self._counted:
            self._bar.total = max(self._estimate(), self._bar.n + len(recorded))
        self._bar.update(len(recorded))

    def close(self) -> None:
        self._closed, self._bar.total = True, self._bar.total and self._bar.n
        self._bar.close()
        summary, now = self.summary, time.monotonic()
        summary.seconds = round(now - self._started, 2)
        summary.pictures_per_second = round(summary.captioned / (now - self._started), 2)
        if self._inference:
            busy = self._inference / summary.workers / (now - self._first_chunk)
            summary.limit = "inference" if busy > 0.5 else "input"

    def _estimate(self) -> int:
        """Shards are not opened for this: their pictures are taken to be like those so far."""
        left = {name: self._listed[name] - self._skipped[name] for name in ("bytes", "shards")}
        members = sum(left[x] * self._read["members"] / max(self._read[x], 1) for x in left)
        return self._listed["pictures"] - self._skipped["pictures"] + round(members)


def _amount(shard: Shard) -> Mapping[str, int]:
    return {"bytes": shard.size} if shard.size else {"shards": 1}
