"""The pictures to caption from a file, a camera or a network stream, which is kept connected."""

import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.robotics.sampling import LONGEST_DAMAGE, arriving, showing
from cwatr.robotics.video import Timed, is_live, upright_picture, video_frames
from cwatr.robotics.watching import RECONNECT_SECONDS
from cwatr.runtime.addresses import public_name
from cwatr.runtime.errors import PictureError, UsageError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 8.0  # seconds between attempts, doubling

_log = logging.getLogger("cwatr")


class Sample(NamedTuple):
    seconds: float  # since the first frame
    picture: NDArray[np.uint8] | Image.Image | PictureError  # an error says that it is reconnecting


class Source:
    """Iterate over it once. `notify` is told of damage and of each attempt to reconnect."""

    def __init__(
        self,
        location: str,
        interval: float | None = None,
        *,
        live: bool = False,
        input_format: str | None = None,
        reconnect: float = RECONNECT_SECONDS,
        notify: Callable[[str], object] = _log.warning,
    ) -> None:
        if interval is not None and not 0 <= interval < math.inf:
            raise UsageError("the interval is 0 or more seconds")
        if not reconnect >= 0:
            raise UsageError("the time to reconnect is 0 or more seconds")
        self._location, self._format, self._name = location, input_format, public_name(location)
        self._interval, self._reconnect, self._notify = interval, reconnect, notify
        self._stopped = threading.Event()
        self.is_live = live or is_live(location, input_format)  # of HTTP, the first frame tells
        self.has_gaps = False  # damage has hidden a part
        self.end = 0.0  # seconds, of the last frame so far

    def stop(self) -> None:
        """From any thread. The iteration ends at the next frame."""
        self._stopped.set()

    def __iter__(self) -> Iterator[Sample]:
        first, frames = self._connect()
        self.is_live |= first.is_endless
        started, offset = monotonic() - first.start, 0.0
        while True:
            try:
                yield from self._sampled(itertools.chain([first], frames), offset)
                return
            except PictureError as error:
                if not (first.is_endless and self._reconnect):
                    raise
                cause = error.cause
            yield Sample(self.end, PictureError(self._name, f"{cause}; reconnecting"))
            if not (connection := self._connect_again(cause)):
                return
            first, frames = connection
            offset = max(self.end, monotonic() - started) - first.start

    def _sampled(self, frames: Iterator[Timed], offset: float) -> Iterator[Sample]:
        def until_stopped() -> Iterator[Timed]:
            for timed in frames:
                if self._stopped.is_set():
                    return
                self.end = offset + timed.end
                yield timed

        interval = float(not self.is_live) if self._interval is None else self._interval
        choose = arriving if self.is_live or not interval else showing
        for seconds, frame in choose(until_stopped(), interval):
            yield Sample(offset + seconds, upright_picture(frame))

    def _connect(self) -> tuple[Timed, Iterator[Timed]]:
        frames = video_frames(self._location, self._format, self._report_damage, self.is_live)
        return next(frames), frames

    def _connect_again(self, cause: str) -> tuple[Timed, Iterator[Timed]] | None:
        """None if it was stopped meanwhile."""
        lost, pause = monotonic(), _FIRST_PAUSE
        while (left := lost + self._reconnect - monotonic()) > 0:
            if pause > _FIRST_PAUSE:
                self._notify(f"{self._name}: {cause}; trying again in {min(pause, left):.1f} s")
            if self._stopped.wait(min(pause, left)):
                return None
            try:
                connection = self._connect()
            except PictureError as error:
                cause, pause = error.cause, min(2 * pause, _LONGEST_PAUSE)
                continue
            self._notify(f"{self._name}: reconnected after {monotonic() - lost:.1f} s")
            return connection
        raise PictureError(self._name, f"not back within {self._reconnect:g} seconds: {cause}")

    def _report_damage(self, start: float, stop: float) -> None:
        self.has_gaps |= stop - start > LONGEST_DAMAGE
        self._notify(f"damaged frames from {start:.3f} to {stop:.3f} s; going on")
