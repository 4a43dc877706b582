"""What a stream says of a frame, and how that reaches a reader who may be slow."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from cwatr.runtime.output.results import DetectedObject, Result

_MOST_EVENTS = 1000  # of each kind, for a reader who may never come


@dataclass(frozen=True)
class Update:
    stamp: Any  # as it was given to `submit`
    result: Result | None
    error: Exception | None
    age: float  # seconds from `submit` to this update
    dropped: int  # frames so far that a newer one replaced
    unchanged: bool = False  # the scene is as before, and `result` is the earlier one
    appeared: list[DetectedObject] = field(default_factory=list)
    gone: list[DetectedObject] = field(default_factory=list)  # as they were last seen

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON, and without the stamp."""
        record = self.result.to_dict() if self.result else {"error": str(self.error)}
        record.pop("source", None)
        timing = {"age": round(self.age, 4), "dropped": self.dropped, "unchanged": self.unchanged}
        events = {name: [*map(asdict, getattr(self, name))] for name in ("appeared", "gone")}
        return timing | record | events


class Mailbox:
    """Holds the newest update, with the events of those that nobody took."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._unread: Update | None = None
        self._finished = False
        self._wakers: set[Callable[[], object]] = set()

    def put(self, update: Update) -> None:
        with self._condition:
            if missed := self._unread:
                update = replace(
                    update,
                    unchanged=update.unchanged and missed.unchanged,
                    appeared=(missed.appeared + update.appeared)[-_MOST_EVENTS:],
                    gone=(missed.gone + update.gone)[-_MOST_EVENTS:],
                )
            self._unread = update
            self._wake()

    def finish(self) -> None:
        with self._condition:
            self._finished = True
            self._wake()

    def take(self, timeout: float | None) -> Update | None:
        with self._condition:
            self._condition.wait_for(lambda: self._unread or self._finished, timeout)
            update, self._unread = self._unread, None
            return update

    async def take_async(self) -> Update | None:
        """If it is cancelled, the update stays for the next call."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with suppress(RuntimeError):  # its loop was closed
                loop.call_soon_threadsafe(ready.set)

        try:
            while True:
                with self._condition:
                    if self._unread or self._finished:
                        return self.take(0)
                    self._wakers.add(wake)
                    ready.clear()
                await ready.wait()
        finally:
            with self._condition:
                self._wakers.discard(wake)

    def _wake(self) -> None:
        self._condition.notify_all()
        for wake in self._wakers:
            wake()
