"""Caption the newest frame, again and again, on a thread of its own."""

import asyncio
import inspect
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from cwatr.robotics.callbacks import Awaiter
from cwatr.robotics.frames import read_raw
from cwatr.robotics.scene import Scene
from cwatr.robotics.updates import Mailbox, Update
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.errors import PictureError, UsageError
from cwatr.runtime.options import Controls
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request

if TYPE_CHECKING:
    from typing_extensions import Unpack

_log = logging.getLogger("cwatr")


class _Waiting(NamedTuple):
    read: Callable[[int], Frame]  # from the model's side
    stamp: Any
    arrived: float


class Stream:
    """`callback` gets each `Update`. Or read `latest`, call `wait`, or iterate.

    A plain callback runs on the stream's thread, and an async one on the caller's event loop.
    """

    def __init__(
        self,
        captioner: Captioner,
        callback: Callable[[Update], object] | None = None,
        *,
        steady: bool = True,
        skip_unchanged: bool = False,
        objects_only: bool = False,
        **controls: "Unpack[Controls]",
    ) -> None:
        self._request = replace(pipeline_of(captioner).request(controls), objects_only=objects_only)
        self._captioner, self._callback, self._controls = captioner, callback, controls
        self._scene = Scene(self._run, steady, skip_unchanged)
        self.latest: Update | None = None
        self.submitted = self.dropped = 0
        self._waiting: _Waiting | None = None
        self._closing = False
        self._condition, self._mailbox, self._awaiter = threading.Condition(), Mailbox(), Awaiter()
        self._thread = threading.Thread(target=self._work, name="cwatr-stream", daemon=True)
        self._thread.start()

    def submit(self, frame: Any, stamp: Any = None, **layout: Any) -> None:
        """Copy the frame and return. With a `layout`, it goes through `decode_frame`."""
        arrived = time.monotonic()
        self._awaiter.notice_loop()
        try:
            data = frame if isinstance(frame, PictureError) else _own_copy(frame)
        except Exception as error:  # a bad frame becomes an update, like any other
            data = PictureError(f"<{type(frame).__name__}>", f"not a frame ({error})")

        def read(side: int) -> Frame:
            if isinstance(data, PictureError):
                raise data
            if layout:
                return read_raw(data, side, **layout)
            return pipeline_of(self._captioner).read(data)

        self._put(_Waiting(read, stamp, arrived))

    def submit_unread(self, read: Callable[[int], Frame], stamp: Any) -> None:
        """For cwatr's own sources. `read` is called only if the frame is not dropped."""
        self._put(_Waiting(read, stamp, time.monotonic()))

    def _put(self, waiting: _Waiting) -> None:
        with self._condition:
            if self._closing:
                raise UsageError("this stream is closed")
            self.submitted += 1
            self.dropped += self._waiting is not None
            self._waiting = waiting
            self._condition.notify_all()

    def configure(self, **controls: "Unpack[Controls]") -> None:
        """Change these controls from the next frame on. None restores the captioner's own."""
        controls = self._controls | controls
        request = pipeline_of(self._captioner).request(controls)
        self._controls = controls
        self._request = replace(request, objects_only=self._request.objects_only)

    def wait(self, timeout: float | None = None) -> Update | None:
        """The newest update that was not read yet; None on timeout or after the last.

        It also carries the events of the updates that it replaced.
        """
        with self._awaiter.blocking():
            return self._mailbox.take(timeout)

    def close(self) -> None:
        """Finish the frame that is waiting, and stop. The captioner stays open."""
        with self._condition:
            self._closing = True
            self._condition.notify_all()
        if threading.current_thread() is not self._thread:
            with self._awaiter.blocking():
                self._thread.join()

    async def aclose(self) -> None:
        """`close`, while the event loop goes on. An async callback gets the last update first."""
        if self._awaiter.is_in_callback:  # for which the stream's thread is waiting
            self.close()
        else:
            await asyncio.to_thread(self.close)
            await self._awaiter.drain()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "Stream":
        self._awaiter.notice_loop()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __iter__(self) -> Iterator[Update]:
        return iter(self.wait, None)

    def __aiter__(self) -> "Stream":
        self._awaiter.notice_loop()
        return self

    async def __anext__(self) -> Update:
        if (update := await self._mailbox.take_async()) is None:
            raise StopAsyncIteration
        return update

    def _work(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting or self._closing)
                waiting, self._waiting = self._waiting, None
            if waiting is None:
                self._mailbox.finish()
                return
            self.latest = update = self._update(waiting)
            self._mailbox.put(update)
            try:
                if self._callback and inspect.isawaitable(outcome := self._callback(update)):
                    self._awaiter.run(outcome)
            except (Exception, SystemExit):
                _log.exception("the stream's callback failed")

    def _update(self, waiting: _Waiting) -> Update:
        report, error = None, None
        try:
            frame = waiting.read(self._captioner.bundle.side)
            report = self._scene.update(frame, self._request)
        except Exception as caught:
            error = caught.with_traceback(None)  # which would hold the pixels
        age = time.monotonic() - waiting.arrived
        update = Update(waiting.stamp, None, error, age, self.dropped)
        return replace(update, **report._asdict()) if report else update

    def _run(self, frame: Frame, request: Request) -> Result:
        return pipeline_of(self._captioner).run([frame], request)[0]


def _own_copy(frame: Any) -> Any:
    """The driver may fill its buffer again as soon as `submit` returns."""
    if isinstance(frame, str | bytes | os.PathLike):
        return frame
    if isinstance(frame, Image.Image):
        return frame.copy()
    if isinstance(frame, np.ndarray):
        if frame.ndim == 3 and frame.strides[2] < 0:  # BGR turned round: this way it is one memcpy
            return frame[..., ::-1].copy()[..., ::-1]
        return frame.copy()
    view = memoryview(frame)
    return np.array(view) if view.ndim > 1 else view.tobytes()
