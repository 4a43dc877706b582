"""Worker processes, so that a picture that crashes or hangs one costs only its own record."""

import itertools
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

from cwatr.batch.fetching import is_remote
from cwatr.batch.items import Chunk, Item, Shard, ShardEnd, Unit
from cwatr.batch.shards import read_shard
from cwatr.batch.worker import CHUNKS_AT_ONCE, Done, Fetch, Setup
from cwatr.runtime.errors import CwatrError
from cwatr.runtime.threads import in_order

WORKER = "from cwatr.batch.worker import main; main()"
_CHUNK_BYTES, _CHUNKS_AHEAD = 8 << 20, 8  # for each worker; this bounds the queue
_CPU_CHUNK = 4


class Place(NamedTuple):
    """Where one worker runs."""

    setup: Setup
    environment: Mapping[str, str]


class _LostError(Exception):
    """The worker died, hung or failed in a way that a picture may have caused."""


class _Process:
    def __init__(self, place: Place) -> None:
        # Our own path, and not the current folder, so that it imports what the job imported.
        command = [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = {[*map(str, sys.path)]!a}; {WORKER}",
        ]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **place.environment}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self._replies: dict[int, Future[Any]] = {}
        self._numbers, self._writing = itertools.count(), threading.Lock()
        self._ended: Future[Any] = Future()
        self._cause: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.batch_size: int = self.call(place.setup, timeout=None)
        except BaseException as error:
            self.kill()
            if isinstance(error, _LostError):
                raise CwatrError(f"a worker cannot start: {error}") from error
            raise

    @property
    def alive(self) -> bool:
        return not self._ended.done()

    def call(self, request: object, timeout: float | None) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = Future()
        watchdog = threading.Timer(timeout or 0, self.kill, [f"it took over {timeout} s"])
        watchdog.daemon = True
        if timeout:
            watchdog.start()
        try:
            with self._writing, suppress(OSError, ValueError):  # `_listen` finds out why
                assert self._process.stdin
                pickle.dump((number, request), self._process.stdin)
                self._process.stdin.flush()
            wait([reply, self._ended], return_when=FIRST_COMPLETED)
        finally:
            watchdog.cancel()
            del self._replies[number]
        outcome = (reply if reply.done() else self._ended).result()
        if isinstance(outcome, Exception):
            raise outcome if isinstance(outcome, CwatrError | ImportError) else _LostError(outcome)
        return outcome

    def kill(self, cause: str | None = None) -> None:
        self._cause = self._cause or cause
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        process = self._process
        assert process.stdin
        assert process.stdout
        with process.stdout, suppress(EOFError, KeyError, pickle.UnpicklingError):
            while True:
                number, outcome = pickle.load(process.stdout)
                self._replies[number].set_result(outcome)
        self.kill()
        with self._writing, suppress(OSError):
            process.stdin.close()
        self._ended.set_result(
            _LostError(self._cause or f"it died with status {process.returncode}")
        )


class _Worker:
    """A process that is started when needed, and again after it is lost."""

    def __init__(self, place: Place) -> None:
        self._place, self._starting = place, threading.Lock()
        self._process: _Process | None = None
        self._closed = False

    def process(self) -> _Process:
        with self._starting:
            if self._closed:
                raise CwatrError("the job has stopped")
            if not (self._process and self._process.alive):
                self._process = _Process(self._place)
            return self._process

    def close(self) -> None:
        with self._starting:
            self._closed = True
            if self._process:
                self._process.kill()


class Pool:
    def __init__(self, places: Sequence[Place], timeout: float) -> None:
        self._workers, self._timeout = [_Worker(place) for place in places], timeout
        self._quarantine, self._alone = _Worker(places[0]), threading.Lock()
        self._free: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers * CHUNKS_AT_ONCE:
            self._free.put(worker)
        self._threads = ThreadPoolExecutor(len(places) * CHUNKS_AT_ONCE)
        self.workers = len(places)
        self._on_cpu = places[0].setup.options["device"] == "cpu"

    def run(self, units: Iterable[Unit]) -> Iterator[Chunk]:
        """In the order of the input."""
        entries = (
            entry
            for unit in units
            for entry in (read_shard(unit, self._timeout) if isinstance(unit, Shard) else [unit])
        )
        futures = (self._threads.submit(self._finish, *chunk) for chunk in self._chunks(entries))
        return in_order(futures, ahead=len(self._workers) * _CHUNKS_AHEAD)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in (*self._workers, self._quarantine):
            worker.close()

    def _chunks(
        self, entries: Iterable[Item | ShardEnd]
    ) -> Iterator[tuple[list[Item], list[ShardEnd], int]]:
        items: list[Item] = []
        ends: list[ShardEnd] = []
        size = most = 0
        for entry in entries:
            if isinstance(entry, ShardEnd):
                ends.append(entry)
                continue
            most = most or (
                _CPU_CHUNK if self._on_cpu else 2 * self._workers[0].process().batch_size
            )
            if len(items) == most or size > _CHUNK_BYTES:
                yield items, ends, size
                items, ends, size = [], [], 0
            items.append(entry)
            size += len(entry.content) if isinstance(entry.content, bytes) else 0
        yield items, ends, size

    def _finish(self, items: list[Item], ends: list[ShardEnd], size: int) -> Chunk:
        if all(item.content is None for item in items):
            return Chunk(items, ends, [], 0, size)
        worker = self._free.get()
        units: list[Unit] = [*items]
        try:
            units = self._fetched(worker, items)
            items = [unit for unit in units if isinstance(unit, Item)]
            done: Done = worker.process().call(items, self._timeout)
            units = [*done.items, *(unit for unit in units if isinstance(unit, Shard))]
        except _LostError:
            done = Done([], 0)
            units = [self._finish_alone(x) if isinstance(x, Item) else x for x in units]
        finally:
            self._free.put(worker)
        items = [unit for unit in units if isinstance(unit, Item)]
        shards = [unit for unit in units if isinstance(unit, Shard)]
        return Chunk(items, ends, shards, done.inference_seconds, size)

    def _fetched(self, worker: _Worker, items: list[Item]) -> list[Unit]:
        if not any(map(is_remote, items)):
            return [*items]
        return list(worker.process().call(Fetch(items, self._timeout), timeout=None))

    def _finish_alone(self, item: Item) -> Unit:
        """Only a picture that also fails in a process of its own is blamed."""
        with self._alone:
            try:
                if isinstance(unit := self._fetched(self._quarantine, [item])[0], Shard):
                    return unit
                item = unit
                done: Done = self._quarantine.process().call([item], self._timeout)
            except _LostError as error:
                return item.failed(f"the worker failed on this picture: {error}")
        return done.items[0]
