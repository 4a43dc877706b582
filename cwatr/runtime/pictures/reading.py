"""From a path, bytes, PIL image or array to upright 8-bit RGB."""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from cwatr.runtime.engines.backend import StageTimer, untimed
from cwatr.runtime.errors import PictureError

register_heif_opener(thumbnails=False)

Picture = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | NDArray[Any]

MAX_PIXELS = 250_000_000
# Raster formats only: Pillow would hand PostScript to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_pillow_limit_lock = threading.Lock()


class _RefusedError(Exception):
    """A cause that still lacks the picture's name."""


@dataclass(frozen=True)
class Frame:
    """A picture as the model sees it, and the upright size that its boxes refer to."""

    pixels: NDArray[np.uint8]  # [side, side, 3]
    size: tuple[int, int]  # width, height
    source: str | None


def read_frame(picture: Picture, side: int, timer: StageTimer = untimed) -> Frame:
    """Stretch the whole picture to a square. Training and the runtime both call this."""
    image, size = _read(picture, least_side(side))
    timer("decode")
    square = image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=2.0)
    return Frame(np.asarray(square.convert("RGB")), size, path_of(picture))


def least_side(side: int) -> int:
    """How far a decoder may shrink a picture for a model of that side.

    With this margin a VGA file gives exactly the pixels of its array, and a 12-megapixel JPEG is
    still decoded at an eighth of its size.
    """
    return side * 7 // 4


def read_upright(
    picture: Picture, at_least: int | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """The upright RGB image and its full size. A JPEG may shrink to `at_least` pixels a side."""
    image, size = _read(picture, at_least)
    return image if image.mode == "RGB" else image.convert("RGB"), size


def _read(picture: Picture, at_least: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """Grey stays grey, which is a quarter of the bytes to turn and resize."""
    try:
        if isinstance(picture, np.ndarray):
            return _upright(_from_array(picture), None)
        if isinstance(picture, Image.Image):
            return _upright(picture, None)  # a reduced decode would alter the caller's image
        with _stream(picture) as stream:
            with _own_pixel_limit():
                image = Image.open(stream, formats=FORMATS)
            return _upright(image, at_least)
    except Exception as error:  # decoders raise many kinds on damaged files
        raise PictureError(
            path_of(picture) or f"<{type(picture).__name__}>", _cause(error)
        ) from error


def path_of(picture: object) -> str | None:
    path = picture if isinstance(picture, str | os.PathLike) else getattr(picture, "filename", None)
    return os.fsdecode(path) if path else None


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return f"not a picture, or its header is damaged (formats read: {', '.join(FORMATS)})"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    if isinstance(error, _RefusedError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"damaged or truncated picture ({str(error).strip() or type(error).__name__})"


def _stream(picture: object) -> IO[bytes]:
    if isinstance(picture, bytes | bytearray | memoryview):
        return io.BytesIO(picture)
    if isinstance(picture, str | os.PathLike):
        return open(picture, "rb")
    raise _RefusedError("expected a path, bytes, a PIL image or an RGB uint8 array")


@contextmanager
def _own_pixel_limit() -> Iterator[None]:
    """Pillow's limit is global and below ours: raise it briefly, then restore it."""
    with _pillow_limit_lock:
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS * 2
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _RefusedError(
            f"{width}x{height} is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if width * height == 0:
        raise _RefusedError("the picture has no pixels")


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8:
        raise _RefusedError(f"expected uint8 values from 0 to 255, got {array.dtype}")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise _RefusedError(
            f"expected shape (height, width, 3) with channels last, got {array.shape}"
        )
    _check_size(array.shape[1], array.shape[0])
    if array.shape[2:] == (3,) and array[..., ::-1].flags.c_contiguous:  # OpenCV's, turned round
        return Image.frombytes("RGB", array.shape[1::-1], array[..., ::-1].data, "raw", "BGR")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _upright(image: Image.Image, at_least: int | None) -> tuple[Image.Image, tuple[int, int]]:
    width, height = image.size
    _check_size(width, height)
    reduced = at_least is not None and image.draft(None, (at_least, at_least)) is not None
    huge = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    with _own_pixel_limit() if huge else nullcontext():  # TIFF checks again as it loads
        image.load()
    if not reduced:
        width, height = image.size
    # Read after loading: the TIFF and HEIF decoders turn the picture and clear the tag.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    image = _opaque(image)
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
        if orientation >= 5:
            width, height = height, width
    return image, (width, height)


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode in ("RGB", "L") else image.convert("RGB")


def to_8_bits(values: NDArray[Any], bits: int | None = None) -> NDArray[np.uint8]:
    """Cameras store 10, 12 or 14 bits in 16: scale by the smallest depth that holds the data."""
    depths = (1, 8, 10, 12, 14, 16) if values.dtype.kind == "f" else (8, 10, 12, 14, 16)
    is_unsigned, values = values.dtype.kind == "u", values.astype(np.float32)
    if not is_unsigned:
        np.nan_to_num(values, copy=False, posinf=0, neginf=0)
        values -= min(values.min(), 0)
    peak = 2**bits - 1 if bits else float(values.max())
    values *= 255 / next(
        (2**n - 1 for n in ([bits] if bits else depths) if peak < 2**n - 0.5), peak
    )
    np.rint(values.clip(0, 255, out=values), out=values)
    return values.astype(np.uint8)


def probe_pictures(count: int, side: int) -> NDArray[np.uint8]:
    """Seeded pictures of coloured blobs, for checks that must work without a photograph."""
    blobs = np.random.default_rng(0).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
    return np.stack([np.asarray(Image.fromarray(each).resize((side, side))) for each in blobs])
