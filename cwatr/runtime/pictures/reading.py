"""From a path, bytes, PIL image or array to upright 8-bit sRGB."""

import os
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from cwatr.runtime.engines.backend import StageTimer, untimed
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.alpha import flattened
from cwatr.runtime.pictures.arrays import from_array
from cwatr.runtime.pictures.colour import conversion_of
from cwatr.runtime.pictures.depth import to_8_bits
from cwatr.runtime.pictures.files import FORMATS, Sized, bytes_if_lossy, read_file
from cwatr.runtime.pictures.limits import TOO_LARGE, RefusedError, load
from cwatr.runtime.pictures.strided import GpuArray, is_on_gpu

_Encoded = str | os.PathLike[str] | bytes | bytearray | memoryview
Picture = _Encoded | Image.Image | NDArray[Any] | GpuArray
REDUCING_GAP = 2.0  # pixels are first averaged in blocks, down to this many times the side

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Frame:
    """A picture as the model sees it, and the upright size that its boxes refer to."""

    pixels: NDArray[np.uint8]  # [side, side, 3]
    size: tuple[int, int]  # width, height
    source: str | None
    block_means: NDArray[np.uint8] | None = None  # if a GPU has taken them for the blank check


def read_frame(picture: Picture, side: int, timer: StageTimer = untimed) -> Frame:
    """Stretch the whole picture to a square. Training and the runtime both call this."""
    image, size = _read(picture, least_side(side))
    timer("decode")
    square = image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=REDUCING_GAP)
    return Frame(np.asarray(_rgb(square)), size, path_of(picture))


def least_side(side: int) -> int:
    """How far a decoder may shrink a picture for a model of that side.

    With this margin a VGA file gives exactly the pixels of its array, and a 12-megapixel JPEG is
    still decoded at an eighth of its size.
    """
    return side * 7 // 4


def read_upright(picture: Picture, at_least: int | None = None) -> Sized:
    """The upright RGB image and its full size. It may shrink to `at_least` pixels a side."""
    image, size = _read(picture, at_least)
    return _rgb(image), size


def _rgb(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGB" else image.convert("RGB")


def _read(picture: Picture, at_least: int | None) -> Sized:
    """Grey stays grey, which is a quarter of the bytes to turn and resize."""
    source = path_of(picture) or f"<{type(picture).__name__}>"
    try:
        if isinstance(picture, ImageFile.ImageFile):
            picture = bytes_if_lossy(picture) or picture
        if is_on_gpu(picture):
            raise RefusedError("it is on a GPU: copy it to the host, or use a GPU device")
        if hasattr(picture, "__dlpack__") and not isinstance(picture, np.ndarray):
            picture = np.from_dlpack(cast(Any, picture))
        if isinstance(picture, np.ndarray | Image.Image):
            image = from_array(picture) if isinstance(picture, np.ndarray) else picture
            load(image)  # a reduced decode would alter the caller's image
            size = image.size
        else:
            image, size = read_file(cast(_Encoded, picture), at_least)
        orientation = _orientation(image)
        result = _to_srgb(image, at_least)
    except Exception as error:  # decoders raise many kinds on damaged files
        raise PictureError(source, _cause(error)) from error
    if orientation in _UPRIGHT:
        result = result.transpose(_UPRIGHT[orientation])
    if result is not image:
        result.info = {}  # or reading it again would turn and convert it again
    return result, (size[1], size[0]) if orientation >= 5 else size


def path_of(picture: object) -> str | None:
    path = picture if isinstance(picture, str | os.PathLike) else getattr(picture, "filename", None)
    return os.fsdecode(path) if path else None


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return f"not a picture, or its header is damaged (formats read: {', '.join(FORMATS)})"
    if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
        return TOO_LARGE
    if isinstance(error, RefusedError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return f"damaged or truncated picture ({str(error).strip() or type(error).__name__})"


def _orientation(image: Image.Image) -> int:
    """Ask after loading: the TIFF and HEIF decoders turn the picture and clear the tag."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # broken EXIF leaves the pixels usable
        return 1
    return int(orientation) if orientation in _UPRIGHT else 1


def _to_srgb(image: Image.Image, at_least: int | None) -> Image.Image:
    info, alpha = image.info, None
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        layers = image if image.mode in ("RGBA", "LA") else image.convert("RGBA")
        image, alpha = layers.convert(layers.mode[:-1]), layers.getchannel("A")
    if image.mode not in ("RGB", "L", "CMYK"):
        image = image.convert("RGB")
    if convert := conversion_of(info, image.mode):
        # Converting costs more than decoding, so it is done on no more pixels than are needed.
        if at_least and (factor := min(image.size) // at_least) > 1:
            image, alpha = image.reduce(factor), alpha and alpha.reduce(factor)
        image = convert(image)
    image = image.convert("RGB") if image.mode == "CMYK" else image
    return flattened(image, alpha) if alpha else image


def probe_pictures(count: int, side: int) -> NDArray[np.uint8]:
    """Seeded pictures of coloured blobs, for checks that must work without a photograph."""
    blobs = np.random.default_rng(0).integers(256, size=(count, 6, 6, 3), dtype=np.uint8)
    return np.stack([np.asarray(Image.fromarray(each).resize((side, side))) for each in blobs])
