"""Frames of a video file, a camera or a network stream, through PyAV."""

import re
from collections.abc import Iterator

import av
import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.addresses import public_name
from cwatr.runtime.errors import PictureError

_TIMEOUT = 15.0  # seconds without a packet


def is_live(source: str) -> bool:
    return bool(re.match(r"/dev/video|(rtsps?|rtmps?|rtp|udp|srt)://", source))


def video_frames(source: str, input_format: str | None) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each frame with its seconds from the first."""
    name = public_name(source)
    input_format = input_format or ("v4l2" if source.startswith("/dev/video") else None)
    options = {"rtsp_transport": "tcp"} if source.startswith("rtsp") else {}  # UDP smears frames
    try:
        with av.open(source, "r", input_format, options, timeout=_TIMEOUT) as container:
            if not container.streams.video:
                raise PictureError(name, "it has no video")
            stream, first = container.streams.video[0], None
            # Frame threads add delay.
            stream.codec_context.thread_type = "SLICE" if is_live(source) else "AUTO"
            for number, frame in enumerate(container.decode(stream)):
                if (seconds := frame.time) is None:  # a bare stream has no timestamps
                    seconds = number / float(stream.guessed_rate or 25)
                first = seconds if first is None else first
                yield seconds - first, frame
    except av.FFmpegError as error:
        # Not chained, and not its text: both have the address with its password.
        raise PictureError(name, str(error.strerror).lower()) from None


def upright_pixels(frame: av.VideoFrame) -> NDArray[np.uint8]:
    """A phone stores its video lying down, with a note on how to turn it."""
    return np.rot90(
        frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False), round(frame.rotation / 90)
    )
