"""Caption the newest frame, again and again, on a thread of its own."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.robotics.frames import read_raw
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.errors import PictureError, UsageError
from cwatr.runtime.options import Controls
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.blank import block_means
from cwatr.runtime.pictures.reading import Frame, read_frame

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CHANGE = 10  # grey levels in any one block; sensor noise averages out below this

_log = logging.getLogger("cwatr")


@dataclass(frozen=True)
class Update:
    stamp: Any  # as it was given to `submit`
    result: Result | None
    error: Exception | None
    age: float  # seconds from `submit` to this update
    dropped: int  # frames so far that a newer one replaced
    unchanged: bool = False  # the scene is as before, and `result` is the earlier one


class _Waiting(NamedTuple):
    data: Any
    layout: Mapping[str, Any]
    stamp: Any
    arrived: float


class Changes:
    """Reuses a result while frames look like the one that it came from."""

    def __init__(self) -> None:
        self._blocks: NDArray[np.int16] | None = None
        self._result: Result | None = None

    def result_for(self, frame: Frame, compute: Callable[[], Result]) -> tuple[Result, bool]:
        """The result, and whether it is the earlier one."""
        blocks, earlier = block_means(frame.pixels).astype(np.int16), self._result
        if earlier and earlier.size == frame.size and self._blocks is not None:
            contrast = max(np.ptp(blocks), np.ptp(self._blocks)) / 128  # a dim scene changes less
            if np.abs(blocks - self._blocks).max() < max(2, _CHANGE * min(1, contrast)):
                return earlier, True
        self._result = compute()
        self._blocks = blocks
        return self._result, False


class Stream:
    """`callback` gets each `Update` on the stream's thread. Or read `latest`, or `wait`."""

    def __init__(
        self,
        captioner: Captioner,
        callback: Callable[[Update], object] | None = None,
        *,
        skip_unchanged: bool = False,
        objects_only: bool = False,
        **controls: "Unpack[Controls]",
    ) -> None:
        self._request = replace(pipeline_of(captioner).request(controls), objects_only=objects_only)
        self._captioner, self._callback = captioner, callback
        self._changes = Changes() if skip_unchanged else None
        self.latest: Update | None = None
        self.submitted = self.dropped = 0
        self._waiting: _Waiting | None = None
        self._unread = self._closing = self._finished = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="cwatr-stream", daemon=True)
        self._thread.start()

    def submit(self, frame: Any, stamp: Any = None, **layout: Any) -> None:
        """Copy the frame and return. With a `layout`, it goes through `decode_frame`."""
        arrived = time.monotonic()
        try:
            data = _own_copy(frame)
        except Exception as error:  # a bad frame becomes an update, like any other
            data = PictureError(f"<{type(frame).__name__}>", f"not a frame ({error})")
        with self._condition:
            if self._closing:
                raise UsageError("this stream is closed")
            self.submitted += 1
            self.dropped += self._waiting is not None
            self._waiting = _Waiting(data, layout, stamp, arrived)
            self._condition.notify_all()

    def wait(self, timeout: float | None = None) -> Update | None:
        """The newest update that `wait` has not given yet; None on timeout or after the last."""
        with self._condition:
            self._condition.wait_for(lambda: self._unread or self._finished, timeout)
            unread, self._unread = self._unread, False
            return self.latest if unread else None

    def close(self) -> None:
        """Finish the frame that is waiting, and stop. The captioner stays open."""
        with self._condition:
            self._closing = True
            self._condition.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _work(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._waiting or self._closing)
                waiting, self._waiting = self._waiting, None
                if waiting is None:
                    self._finished = True
                    self._condition.notify_all()
                    return
            update = self._update(waiting)
            with self._condition:
                self.latest, self._unread = update, True
                self._condition.notify_all()
            try:
                if self._callback:
                    self._callback(update)
            except (Exception, SystemExit):
                _log.exception("the stream's callback failed")

    def _update(self, waiting: _Waiting) -> Update:
        result, error, unchanged = None, None, False
        try:
            if isinstance(waiting.data, Exception):
                raise waiting.data
            read = read_raw if waiting.layout else read_frame
            frame = read(waiting.data, self._captioner.bundle.side, **waiting.layout)

            def compute() -> Result:
                return pipeline_of(self._captioner).run([frame], self._request)[0]

            result, unchanged = (
                self._changes.result_for(frame, compute) if self._changes else (compute(), False)
            )
        except Exception as caught:
            error = caught.with_traceback(None)  # which would hold the pixels
        age = time.monotonic() - waiting.arrived
        return Update(waiting.stamp, result, error, age, self.dropped, unchanged)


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
