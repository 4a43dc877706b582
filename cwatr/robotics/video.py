"""Frames of a video file, a camera or a network stream, through PyAV."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray
from PIL import Image

from cwatr.robotics.timeline import Clock, Coverage
from cwatr.runtime.addresses import is_url, public_name
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.colour import CICP, needs_conversion
from cwatr.runtime.pictures.depth import to_8_bits

_TIMEOUT = 15.0  # seconds without a packet
_DEVICES = ("v4l2", "video4linux2", "avfoundation", "dshow")
# Before version 19, PyAV refuses a file whose title is not UTF-8.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}

# Called with the seconds at which frames stopped decoding, and at which they decoded again.
OnDamage = Callable[[float, float], object]


class Timed(NamedTuple):
    start: float  # seconds from the first frame
    end: float  # by its own duration; it stays on screen until the next frame all the same
    frame: av.VideoFrame
    after_damage: bool = False  # what showed between the frame before and this one is unknown
    is_endless: bool = False  # it is from a camera, so an end is a failure


def is_live(source: str, input_format: str | None = None) -> bool:
    if os.path.isfile(source) or source == "-":
        return False
    return bool(input_format or _is_network(source) or _is_camera(source))


def _is_network(source: str) -> bool:
    return bool(re.match(r"(rtsps?|rtmps?|rtp|udp|srt)://", source))


def _is_web_camera(source: str, container: InputContainer) -> bool:
    """A web server that sends one JPEG after another, with no stated length."""
    is_mjpeg = container.format.name in ("mpjpeg", "mjpeg", "jpeg_pipe")
    return is_mjpeg and source.startswith(("http://", "https://")) and (container.size or 0) <= 0


def _is_camera(source: str) -> bool:
    return os.path.realpath(source).startswith("/dev/video")  # also by way of /dev/v4l/by-id


def video_frames(
    source: str,
    input_format: str | None = None,
    on_damage: OnDamage = lambda *_: None,
    live: bool = False,
) -> Iterator[Timed]:
    """Frames at times that never fall. A file that is cut short gives what it has, then raises."""
    name, live = public_name(source), live or is_live(source, input_format)
    input_format = input_format or ("v4l2" if _is_camera(source) else None)
    options = {"rtsp_transport": "tcp"} if source.startswith("rtsp://") else {}  # UDP smears frames
    if source == "-":
        source = "pipe:0"
    elif os.path.isfile(source) or not (input_format or re.match(r"pipe:|file:", source)):
        source = source if is_url(source) else f"file:{source}"  # or "12:30.mkv" names a protocol
    try:
        with av.open(source, "r", input_format, options, timeout=_TIMEOUT, **_LENIENT) as container:
            is_web_camera = _is_web_camera(source, container)
            is_camera = is_web_camera or (live and is_url(source)) or input_format in _DEVICES
            endless = is_camera and not container.duration  # a server may replay a recording
            frames = _timed(container, name, live or endless, on_damage)
            for timed in _by_arrival(frames) if is_web_camera else frames:
                yield timed._replace(is_endless=endless)
            if endless:
                raise PictureError(name, "the stream has ended")
    except av.FFmpegError as error:
        # Not chained, and not its text: both have the address with its password.
        silent = f"nothing arrived for {_TIMEOUT:.0f} seconds"
        cause = silent if isinstance(error, av.ExitError) else str(error.strerror).lower()
        raise PictureError(name, cause) from None


def _by_arrival(frames: Iterator[Timed]) -> Iterator[Timed]:
    """MJPEG has no timestamps, and FFmpeg makes them up at 25 a second."""
    first = None
    for timed in frames:
        now = time.monotonic()
        first = first or now
        yield timed._replace(start=now - first, end=now - first + timed.end - timed.start)


def _timed(
    container: InputContainer, name: str, live: bool, on_damage: OnDamage
) -> Iterator[Timed]:
    cover = av.stream.Disposition.attached_pic
    videos = sorted(container.streams.video, key=lambda each: cover in each.disposition)
    if not videos:
        raise PictureError(name, "it has no video")
    stream = videos[0]
    stream.codec_context.thread_type = "SLICE" if live else "AUTO"  # frame threads add delay
    clock, coverage = Clock(container, stream), Coverage(container, stream)
    is_damaged = has_frames = False
    for packet in container.demux():
        coverage.add(packet)
        if packet.stream is not stream:
            continue
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            clock.lose(packet)
            is_damaged = True
            continue
        for frame in frames:
            end_before, start = clock.end, clock.place(frame)
            if coverage.hole_until is not None and (frame.time or 0) >= coverage.hole_until - 1e-6:
                is_damaged, coverage.hole_until = True, None
            if is_damaged or frame.is_corrupt:
                on_damage(min(end_before, start), clock.end if frame.is_corrupt else start)
            yield Timed(start, clock.end, frame, is_damaged)
            is_damaged, has_frames = False, True
    if coverage.falls_short:
        lengths = f"{coverage.reached:.1f} of {coverage.stated:.1f}"
        raise PictureError(name, f"cut short: it ends at {lengths} seconds")
    if not has_frames:
        raise PictureError(name, "none of its frames can be decoded")
    if is_damaged or coverage.ends_inside_packet:
        raise PictureError(name, f"cut short or damaged from {clock.end:.1f} seconds to its end")


def upright_picture(frame: av.VideoFrame) -> NDArray[np.uint8] | Image.Image:
    """As a player shows it. An HDR frame carries its code points, for `read_frame` to convert."""
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        pixels = to_8_bits(frame.to_ndarray(format="gray16le"))
    else:
        pixels = frame.to_ndarray(format="rgb24").astype(np.uint8, copy=False)
    # A phone stores its video lying down or mirrored, with a matrix that sets it right.
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        x_from_x, y_from_x, _, x_from_y, y_from_y = np.frombuffer(bytes(matrix), np.int32)[:5]
        across, down = x_from_x, y_from_y
        if abs(y_from_x) > abs(x_from_x):
            pixels, across, down = pixels.swapaxes(0, 1), x_from_y, y_from_x
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    if not needs_conversion(*(codes := (frame.color_primaries, frame.color_trc))):
        return pixels
    image = Image.fromarray(pixels)
    image.info[CICP] = codes
    return image
