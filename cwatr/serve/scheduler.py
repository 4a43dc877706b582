"""Hand waiting pictures to free workers. Batches form only while every worker is busy."""

import asyncio
import heapq
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from cwatr.serve.engine import Outcome, Work
from cwatr.serve.limits import HttpError
from cwatr.serve.metrics import Metrics
from cwatr.serve.query import Query
from cwatr.serve.workers import Workers


class Scheduler:
    """It lives in the event loop. `on_failure` is told when a worker cannot start again."""

    def __init__(
        self,
        workers: Workers,
        max_waiting: int,
        metrics: Metrics,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._workers, self._max_waiting = workers, max_waiting
        self._metrics, self._on_failure = metrics, on_failure
        self._free = [*range(len(workers.lanes))]  # a heap: the first lane is the fastest alone
        self._threads = ThreadPoolExecutor(len(workers.lanes))
        self._waiting: dict[asyncio.Future[Outcome], tuple[Query, bytes]] = {}  # oldest first
        self._running: set[asyncio.Task[None]] = set()
        metrics.waiting.set_function(lambda: len(self._waiting))

    def check_room(self) -> None:
        if len(self._waiting) >= self._max_waiting:
            raise HttpError(503, f"the server is busy: {len(self._waiting)} pictures are waiting")

    async def caption(self, query: Query, pictures: Sequence[bytes]) -> list[Outcome]:
        self.check_room()
        loop = asyncio.get_running_loop()
        jobs = {loop.create_future(): (query, picture) for picture in pictures}
        self._waiting |= jobs
        self._dispatch()
        try:
            return list(await asyncio.gather(*jobs))
        finally:  # the client may have left
            for future in jobs:
                self._waiting.pop(future, None)

    def _dispatch(self) -> None:
        while self._free and self._waiting:
            query, _ = next(iter(self._waiting.values()))
            alike = (future for future, job in self._waiting.items() if job[0] == query)
            futures = [*islice(alike, self._workers.batch_size)]
            pictures = [self._waiting.pop(future)[1] for future in futures]
            overlapped = bool(self._waiting) or len(self._free) < len(self._workers.lanes)
            self._metrics.batches.observe(len(pictures))
            work = Work(query, pictures, overlapped)
            task = asyncio.create_task(self._run(heapq.heappop(self._free), work, futures))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    async def _run(self, lane: int, work: Work, futures: list[asyncio.Future[Outcome]]) -> None:
        loop, worker = asyncio.get_running_loop(), self._workers.lanes[lane]
        try:
            outcomes = await loop.run_in_executor(self._threads, self._workers.run, worker, work)
            for future, outcome in zip(futures, outcomes, strict=True):
                if not future.done():
                    future.set_result(outcome)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
        try:
            if not worker.alive:  # so that the next picture does not wait for a model to load
                await loop.run_in_executor(self._threads, worker.process)
        except Exception as error:
            self._on_failure(error)
        heapq.heappush(self._free, lane)
        self._dispatch()
