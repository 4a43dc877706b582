"""Await an async callback from a stream's thread, without deadlocking its event loop."""

import asyncio
import logging
from collections.abc import Awaitable, Iterator
from concurrent.futures import CancelledError, Future, TimeoutError
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_PATIENCE = 0.05  # seconds between looks at whether the loop can still finish the callback

_log = logging.getLogger("cwatr")
_in_callback = ContextVar("in_callback", default=False)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


class Awaiter:
    """Uses the loop from which the stream was last used. Without one, each call gets its own."""

    def __init__(self) -> None:
        self._loop = _running_loop()
        self._blockers: list[object] = []
        self._last: Future[None] | None = None

    @property
    def is_in_callback(self) -> bool:
        return _in_callback.get()

    def notice_loop(self) -> None:
        if not self.is_in_callback:
            self._loop = _running_loop() or self._loop

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Wrap a wait for the stream's thread, which must then not wait for the waiter."""
        blocks = _running_loop() is not None
        if blocks:
            self._blockers.append(None)
        try:
            yield
        finally:
            if blocks:
                self._blockers.pop()

    async def drain(self) -> None:
        await _end_of(self._last)

    def run(self, call: Awaitable[object]) -> None:
        """Returns when the call is over, so that a slow callback drops frames and no updates."""
        loop = self._loop
        if loop is None or not loop.is_running():
            asyncio.run(_after(None, call))
            return
        self._last = asyncio.run_coroutine_threadsafe(_after(self._last, call), loop)
        while not (self._last.done() or self._blockers) and loop.is_running():
            with suppress(TimeoutError, CancelledError):
                self._last.result(_PATIENCE)


async def _end_of(call: Future[None] | None) -> None:
    if call and not call.done():
        await asyncio.wait([asyncio.wrap_future(call)])


async def _after(earlier: Future[None] | None, call: Awaitable[object]) -> None:
    _in_callback.set(True)
    await _end_of(earlier)
    try:
        await call
    except Exception:
        _log.exception("the stream's callback failed")
