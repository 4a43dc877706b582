"""Overlap work without letting it pile up."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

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
