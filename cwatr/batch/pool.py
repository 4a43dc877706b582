"""Worker processes, so that a picture that crashes or hangs one costs only its own record."""

import queue
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from cwatr.batch.crew import Crew
from cwatr.batch.fetching import is_remote
from cwatr.batch.items import Chunk, Item, Shard, ShardEnd, Unit
from cwatr.batch.process import LostError, Worker
from cwatr.batch.shards import read_shard
from cwatr.batch.worker import CHUNKS_AT_ONCE, Done, Fetch
from cwatr.runtime.options import Options
from cwatr.runtime.threads import in_order

_CHUNK_BYTES, _CHUNKS_AHEAD = 8 << 20, 8  # for each worker; this bounds the queue
_CPU_CHUNK = 4


class Pool:
    """Nothing starts before there is work. `counts` are the workers on GPUs, and on a CPU."""

    def __init__(
        self,
        options: Options,
        timeout: float,
        counts: tuple[int | None, int | None],
        cores: int | None = None,
    ) -> None:
        self._crew, self._timeout = Crew(options, counts, cores), timeout
        self._free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._threads, self._alone = ThreadPoolExecutor(1), threading.Lock()
        self._chunk, self.workers = _CPU_CHUNK, 0

    def run(self, units: Iterable[Unit]) -> Iterator[Chunk]:
        """In the order of the input."""
        entries = (
            entry
            for unit in units
            for entry in (read_shard(unit, self._timeout) if isinstance(unit, Shard) else [unit])
        )
        if (first := next(entries, None)) is None:
            return iter(())
        if not self.workers:
            self._start()
        chunks = self._chunks(chain([first], entries))
        futures = (self._threads.submit(self._finish, *chunk) for chunk in chunks)
        return in_order(futures, ahead=self.workers * _CHUNKS_AHEAD)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._crew.close()

    def _start(self) -> None:
        workers = self._crew.start()
        if self._crew.gpu_batch_size:
            self._chunk = 2 * self._crew.gpu_batch_size
        for worker in workers * CHUNKS_AT_ONCE:
            self._free.put(worker)
        (self._quarantine,) = self._crew.make([workers[-1].place])
        self._threads = ThreadPoolExecutor(len(workers) * CHUNKS_AT_ONCE)
        self.workers = len(workers)

    def _chunks(
        self, entries: Iterable[Item | ShardEnd]
    ) -> Iterator[tuple[list[Item], list[ShardEnd], int]]:
        items: list[Item] = []
        ends: list[ShardEnd] = []
        size = 0
        for entry in entries:
            if isinstance(entry, ShardEnd):
                ends.append(entry)
                continue
            if len(items) == self._chunk or size > _CHUNK_BYTES:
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
        except LostError:
            done = Done([], 0)
            units = [self._finish_alone(x) if isinstance(x, Item) else x for x in units]
        finally:
            self._free.put(worker)
        items = [unit for unit in units if isinstance(unit, Item)]
        shards = [unit for unit in units if isinstance(unit, Shard)]
        return Chunk(items, ends, shards, done.inference_seconds, size)

    def _fetched(self, worker: Worker, items: list[Item]) -> list[Unit]:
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
            except LostError as error:
                return item.failed(f"the worker failed on this picture: {error}")
        return done.items[0]
