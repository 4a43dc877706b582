"""Choose the frames of a video to caption."""

import math
from collections.abc import Iterable, Iterator

import av

from cwatr.robotics.video import Timed
from cwatr.runtime.errors import PictureError

LONGEST_DAMAGE = 1.0  # seconds for which the last sound frame stands in for lost ones
_ROUNDING = 0.0006  # seconds: many files count in milliseconds


def showing(frames: Iterable[Timed], interval: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each multiple of `interval`, with the frame that is on screen then."""
    step, last = 0, None

    def hold(
        shown: Timed | None, until: float | None = None
    ) -> Iterator[tuple[float, av.VideoFrame]]:
        nonlocal step
        while shown and step * interval < (shown.end if until is None else until) - _ROUNDING:
            yield step * interval, shown.frame
            step += 1

    try:
        for timed in frames:
            if not last or (timed.after_damage and timed.start - last.end > LONGEST_DAMAGE):
                yield from hold(last)
                step = math.ceil((timed.start - _ROUNDING) / interval)
            yield from hold(last, timed.start)
            last = timed
    except PictureError:
        yield from hold(last)
        raise
    yield from hold(last)


def arriving(frames: Iterable[Timed], interval: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """The first frame of each interval, without waiting for the next. With 0, every frame."""
    due = 0.0
    for timed in frames:
        if (now := timed.start + _ROUNDING) >= due:
            due = (math.floor(now / interval) + 1) * interval if interval else 0
            yield timed.start, timed.frame
