"""Feed a video source to a stream, and iterate over the updates."""

import os
import threading
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

from cwatr.robotics.stream import Stream
from cwatr.robotics.updates import Update
from cwatr.runtime.captioner import Captioner

if TYPE_CHECKING:
    from cwatr.robotics.source import Sample, Source

RECONNECT_SECONDS = 30.0
_RELEASE_SECONDS = 2.0  # to wait for the source to close; a silent one takes its whole timeout


def watch(
    captioner: Captioner, source: "str | os.PathLike[str] | Source", **options: Any
) -> Generator[Update, None, None]:
    """Updates for a video file, a camera or a network stream. The options are `Stream`'s.

    An update's stamp is the seconds since the first frame. A source that cannot be opened, or
    that is lost for good, raises `PictureError`.
    """
    from cwatr.robotics.source import Source  # PyAV is an extra

    source = source if isinstance(source, Source) else Source(os.fspath(source))
    with Stream(captioner, **options) as stream:
        samples = iter(source)
        for seconds, picture in samples:
            stream.submit(picture, seconds)
            if source.is_live:
                yield from _live(stream, source, samples)
                return
            yield next(iter(stream))  # before the next frame, so that none is dropped


def _live(stream: Stream, source: "Source", samples: Iterator["Sample"]) -> Iterator[Update]:
    """A thread keeps reading, or frames would queue up behind a slow model or a slow caller."""
    errors: list[Exception] = []

    def feed() -> None:
        try:
            for seconds, picture in samples:
                stream.submit(picture, seconds)
        except Exception as error:
            errors.append(error)
        finally:
            stream.close()

    feeder = threading.Thread(target=feed, name="cwatr-source", daemon=True)
    feeder.start()
    try:
        yield from stream
    finally:
        source.stop()
        feeder.join(_RELEASE_SECONDS)
    if errors:
        raise errors[0]
