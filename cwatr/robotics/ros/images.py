"""From a sensor_msgs/Image or CompressedImage to an RGB picture."""

import io
from typing import Any

import numpy as np
from PIL import Image

from cwatr.robotics.frames import decode_sized
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.files import Sized
from cwatr.runtime.pictures.reading import read_upright

_DEPTH = ("16uc1", "32fc1", "64fc1")
_DEPTH_HEADER = 12  # bytes before the PNG of `compressedDepth`


def read_image(message: Any, encoding: str, bits: int, at_least: int) -> Sized:
    """`encoding`, unless it is empty, replaces the message's. It may shrink to `at_least`."""
    is_compressed = hasattr(message, "format")
    # A format reads "ENCODING; CODEC compressed [ENCODING IN THE FILE]", or only "CODEC".
    label = message.format if is_compressed else message.encoding
    own, _, packing = (part.strip() for part in label.lower().partition(";"))
    is_packed_depth = "compresseddepth" in label.lower()
    if (own in _DEPTH or is_packed_depth) and not encoding:
        raise PictureError(
            f"<{label} frame>",
            "this is a depth image, which has no caption: subscribe to the colour topic, or, "
            "if it is a thermal or infrared picture, set the parameter `encoding` to mono16",
        )
    encoding = encoding.lower() or own
    if not is_compressed:
        if own in _DEPTH[1:]:
            return _from_floats(message, encoding, at_least)
        sizes = message.width, message.height, message.step, bool(message.is_bigendian)
        return decode_sized(message.data, encoding, *sizes, bits or None, at_least=at_least)
    data = bytes(message.data)[_DEPTH_HEADER * is_packed_depth :]
    if encoding.startswith("bayer") or (bits and encoding in ("mono16", "16uc1")):
        return _from_samples(data, encoding, bits, at_least)
    image, size = read_upright(data, at_least)
    if packing.endswith((" rgb8", " rgb16")):  # the encoder, OpenCV's, took it for BGR
        image = Image.merge("RGB", image.split()[::-1])
    return image, size


def _from_floats(message: Any, encoding: str, at_least: int) -> Sized:
    dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}f{int(message.encoding[:2]) // 8}")
    try:
        if not encoding.startswith("mono"):
            raise ValueError(f"it has one channel of floats, so it cannot be {encoding}")
        shape, strides = (message.height, message.width), (message.step, dtype.itemsize)
        values = np.ndarray(shape, dtype, bytes(message.data), strides=strides)
    except (TypeError, ValueError) as error:
        raise PictureError(f"<{message.encoding} frame>", str(error)) from error
    return read_upright(Image.fromarray(values.astype(np.float32)), at_least)


def _from_samples(data: bytes, encoding: str, bits: int, at_least: int) -> Sized:
    """The file holds the sensor's own values, which reading it as a picture would alter."""
    read_upright(data, at_least=1)  # for its errors and its limits
    with Image.open(io.BytesIO(data)) as image:
        values = np.asarray(image if image.mode.startswith("I;16") else image.convert("L"))
    depth = f"{encoding.removesuffix('16').removesuffix('8')}{8 * values.itemsize}"
    name = depth if encoding.startswith("bayer") else f"mono{8 * values.itemsize}"
    return decode_sized(values, name, bits=bits or None, at_least=at_least)
