"""Overlap work without letting it pile up."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")


def in_order(futures: Iterable[Future[T]], ahead: int) -> Iterator[T]:
    """The futures' results, with at most `ahead` more under way, so that memory stays flat."""
    pending: deque[Future[T]] = deque()
    for future in futures:
        pending.append(future)
        while pending and (len(pending) > ahead or pending[0].done()):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def in_parallel(function: Callable[[S], T], items: Iterable[S], threads: int) -> list[T]:
    """Like a thread pool's `map`, which would refuse work once the main thread has ended."""
    jobs = [(item, Future[T]()) for item in items]
    waiting = iter(jobs)

    def work() -> None:
        for item, future in waiting:
            try:
                future.set_result(function(item))
            except Exception as error:
                future.set_exception(error)

    helpers = [Thread(target=work) for _ in jobs[1:threads]]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()
    return [future.result() for _, future in jobs]
