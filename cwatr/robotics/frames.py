"""Raw camera frames, by their ROS encoding names, to RGB."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.depth import to_8_bits
from cwatr.runtime.pictures.files import Sized
from cwatr.runtime.pictures.limits import MAX_PIXELS
from cwatr.runtime.pictures.reading import Frame, least_side, read_frame

_ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    "yuy2": "yuyv",
    "8uc1": "mono8",
    "16uc1": "mono16",
}
_PACKED = ("rgb", "bgr", "rgba", "bgra", "mono")
_BAYER = tuple(f"bayer_{order}" for order in ("rggb", "bggr", "gbrg", "grbg"))
_PLANAR = {"nv12": 3, "nv21": 3, "nv24": 6}  # rows of the buffer for two of the picture
ENCODINGS = (
    *(f"{name}{depth}" for name in (*_PACKED, *_BAYER) for depth in (8, 16)),
    *("yuyv", "uyvy", *_PLANAR, *_ALIASES),
)
# Video's 16-235 and 16-240 to JPEG's full range, in which Pillow converts.
_LUMA = ((np.arange(256) - 16) * 255 / 219).round().clip(0, 255).astype(int).tolist()
_CHROMA = ((np.arange(256) - 128) * 255 / 224 + 128).round().clip(0, 255).astype(int).tolist()


def decode_frame(
    data: Any,
    encoding: str,
    width: int | None = None,
    height: int | None = None,
    *,
    step: int | None = None,
    big_endian: bool = False,
    bits: int | None = None,
    full_range: bool = False,
    at_least: int | None = None,
) -> Image.Image:
    """An RGB image from an array with the frame's shape, or from a flat buffer and its sizes.

    `step` is the buffer's bytes per row. `bits` is how many of 16 the sensor fills; without it
    the frame's values tell. YUV is BT.601, in video range unless `full_range`. Alpha is ignored.
    YUV and Bayer come at half size if that leaves `at_least` pixels a side.
    """
    return decode_sized(
        data, encoding, width, height, step, big_endian, bits, full_range, at_least
    )[0]


def read_raw(data: Any, side: int, **layout: Any) -> Frame:
    """`read_frame` for what `decode_frame` takes."""
    image, size = decode_sized(data, **layout, at_least=least_side(side))
    return replace(read_frame(image, side), size=size)


def decode_sized(
    data: Any,
    encoding: str,
    width: int | None = None,
    height: int | None = None,
    step: int | None = None,
    big_endian: bool = False,
    bits: int | None = None,
    full_range: bool = False,
    at_least: int | None = None,
) -> Sized:
    """`decode_frame`'s image, and the frame's own size."""
    name = _ALIASES.get(str(encoding).lower(), str(encoding).lower())
    try:
        if name not in ENCODINGS:
            unordered = re.fullmatch(r"(8|16)uc[34]", name)
            hint = "say which order its channels have, such as bgr8" if unordered else None
            raise ValueError(
                f"cannot be read: {hint or 'the encodings are ' + ', '.join(ENCODINGS)}"
            )
        if bits is not None and not 8 <= bits <= 16:
            raise ValueError(f"bits must be from 8 to 16, not {bits}")
        kind = name.removesuffix("16").removesuffix("8")
        channels = 2 if kind in ("yuyv", "uyvy") else len(kind) if kind in _PACKED[:4] else 1
        dtype = np.dtype((">u2" if big_endian else "<u2") if name.endswith("16") else "u1")
        if isinstance(data, np.ndarray) and data.ndim > 1:
            values = _checked(data, dtype, channels)
        else:
            values = _unpadded(data, kind, dtype, channels, width, height, step)
        rows, columns = values.shape[:2]
        size = columns, rows * 2 // _PLANAR.get(kind, 2)
        halved = at_least is not None and min(size) >= 2 * at_least
        return _to_rgb(values, kind, bits, full_range, halved), size
    except (TypeError, ValueError) as error:
        raise PictureError(f"<{encoding} frame>", str(error)) from error


def _checked(array: NDArray[Any], dtype: np.dtype[Any], channels: int) -> NDArray[Any]:
    if array.dtype.kind != "u" or array.itemsize != dtype.itemsize:
        raise ValueError(f"expected {dtype.name} values, got {array.dtype}")
    if array.shape[2:] != (channels,) and not (array.ndim == 2 and channels == 1):
        raise ValueError(
            f"expected shape (height, width, {channels}), channels last, got {array.shape}"
        )
    _check_size(array.shape[1], array.shape[0])
    return array if array.ndim == 3 else array[..., None]


def _check_size(width: int, height: int) -> None:
    if min(width, height) < 2 or width * height > MAX_PIXELS:
        raise ValueError(
            f"{width}x{height} is not between 2x2 and {MAX_PIXELS // 10**6} megapixels"
        )


def _unpadded(
    data: Any,
    kind: str,
    dtype: np.dtype[Any],
    channels: int,
    width: int | None,
    height: int | None,
    step: int | None,
) -> NDArray[Any]:
    """[rows, width, channels]; a planar frame's chroma follows as further rows."""
    if width is None or height is None:
        raise ValueError("a flat buffer needs its width and height")
    _check_size(width, height)
    if isinstance(data, np.ndarray):
        if data.dtype.kind != "u" or data.itemsize not in (1, dtype.itemsize):
            raise ValueError(f"expected {dtype.name} values, got {data.dtype}")
        data = np.ascontiguousarray(data)
    if kind in ("nv12", "nv21") and height % 2:
        raise ValueError("its height must be even")
    buffer, used = np.frombuffer(data, np.uint8), width * channels * dtype.itemsize
    rows, step = _PLANAR.get(kind, 2) * height // 2, step or used
    # A longer buffer most likely has padded rows, which would be read as a sheared picture.
    if step < used or not step * (rows - 1) + used <= len(buffer) <= step * rows:
        raise ValueError(
            f"{len(buffer)} bytes are not {rows} rows of {max(step, used)}: "
            "check the width, the height and the step"
        )
    if kind == "nv24":  # a chroma row is twice as long, padding included
        planes = (
            buffer[: height * step].reshape(height, -1),
            buffer[height * step :].reshape(height, -1),
        )
        return np.vstack([planes[0][:, :width], planes[1][:, : 2 * width].reshape(-1, width)])[
            ..., None
        ]
    strides = (step, channels * dtype.itemsize, dtype.itemsize)
    return np.ndarray((rows, width, channels), dtype, buffer, strides=strides)


def _to_rgb(
    values: NDArray[Any], kind: str, bits: int | None, full_range: bool, halved: bool
) -> Image.Image:
    if kind in _PACKED[:4]:
        values = values[..., :3] if values.itemsize > 1 else values  # alpha is not the peak
    if values.itemsize > 1:
        values = to_8_bits(values, bits)
    if kind == "mono":
        return Image.fromarray(values[..., 0]).convert("RGB")
    if kind in _PACKED:
        mode = kind[:3].upper() + "X" * (values.shape[2] - 3)
        return Image.frombytes(
            "RGB", values.shape[1::-1], np.ascontiguousarray(values), "raw", mode
        )
    if kind in _BAYER:
        demosaic = _binned if halved else _demosaic
        return demosaic(values[..., 0], kind[-4:])
    if values.shape[1] % 2 and kind != "nv24":
        raise ValueError("its width must be even")
    if kind in _PLANAR:
        if len(values) % 3:
            raise ValueError(f"{len(values)} rows are not a luma plane and a chroma plane")
        height = len(values) * 2 // _PLANAR[kind]
        luma, chroma = values[:height, :, 0], values[height:, :, 0]
        chroma = chroma.reshape(height, -1) if kind == "nv24" else chroma
    else:
        luma, chroma = (values[..., index] for index in ((0, 1) if kind == "yuyv" else (1, 0)))
    u, v = (chroma[:, start::2] for start in ((1, 0) if kind == "nv21" else (0, 1)))
    return _from_yuv([luma, u, v], full_range, halved)


def _from_yuv(planes: Sequence[NDArray[np.uint8]], full_range: bool, halved: bool) -> Image.Image:
    images = [Image.fromarray(np.ascontiguousarray(plane)) for plane in planes]
    size = images[0].size
    if halved:
        images = [x.reduce((2 * x.width // size[0], 2 * x.height // size[1])) for x in images]
    if not full_range:
        images = list(map(Image.Image.point, images, (_LUMA, _CHROMA, _CHROMA)))
    whole = [image.resize(images[0].size, Image.Resampling.NEAREST) for image in images]
    return Image.merge("YCbCr", whole).convert("RGB")


def _sites(mosaic: NDArray[np.uint8]) -> dict[tuple[int, int], NDArray[np.uint8]]:
    """A view of each place in the 2x2 cell, by row and column, in the order of a pattern's name."""
    return {(row, column): mosaic[row::2, column::2] for row, column in np.ndindex(2, 2)}


def _binned(mosaic: NDArray[np.uint8], order: str) -> Image.Image:
    """One pixel from each 2x2 cell."""
    height, width = mosaic.shape
    sites = _sites(mosaic[: height // 2 * 2, : width // 2 * 2]).values()
    planes = [Image.fromarray(np.ascontiguousarray(site)) for site in sites]
    green = Image.blend(planes[order.index("g")], planes[order.rindex("g")], 0.5)
    return Image.merge("RGB", [planes[order.index("r")], green, planes[order.index("b")]])


def _demosaic(mosaic: NDArray[np.uint8], order: str) -> Image.Image:
    """Bilinear: each of the four sites is a half-size picture, enlarged in its own place."""
    height, width = mosaic.shape
    sites = list(zip(order, _sites(mosaic).items(), strict=True))
    planes: dict[str, list[Image.Image]] = {"r": [], "g": [], "b": []}
    for colour, ((row, column), site) in sites:
        padded = Image.fromarray(np.pad(site, 1, mode="edge"))
        left, top = 1.25 - column / 2, 1.25 - row / 2
        box = (left, top, left + width / 2, top + height / 2)
        planes[colour].append(padded.resize((width, height), Image.Resampling.BILINEAR, box))
    green = np.array(Image.blend(planes["g"][0], planes["g"][1], 0.5))
    for colour, (place, site) in sites:
        if colour == "g":  # measured values need no blending
            _sites(green)[place][:] = site
    return Image.merge("RGB", [planes["r"][0], Image.fromarray(green), planes["b"][0]])
