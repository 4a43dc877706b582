"""Decode the files that Pillow would cut to their upper 8 bits, or cannot open at all."""

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin
from pillow_heif import open_heif

from cwatr.runtime.pictures.colour import is_hdr
from cwatr.runtime.pictures.damage import without_metadata
from cwatr.runtime.pictures.depth import to_8_bits
from cwatr.runtime.pictures.limits import RefusedError, check_size

_Tag = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED, _STRAIGHT = 1, 2
_MOST_CHANNELS = 8


def tiff_tags(stream: IO[bytes]) -> TiffImagePlugin.ImageFileDirectory_v2 | None:
    """Of the first page. None unless this is a TIFF."""
    head = stream.read(16)
    if head[:4] not in TiffImagePlugin.PREFIXES:
        return None
    tags = TiffImagePlugin.ImageFileDirectory_v2(head if head[2] == 43 else head[:8])  # BigTIFF
    stream.seek(tags.next)
    tags.load(stream)
    return tags


def deep_tiff(stream: IO[bytes]) -> Image.Image | None:
    """None unless this is a grey or RGB TIFF of more than 8 bits."""
    if (tags := tiff_tags(stream)) is None:
        return None
    kind, bits = tags.get(_Tag.PhotometricInterpretation), max(tags.get(_Tag.BitsPerSample, (1,)))
    if bits <= 8 or kind not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return None
    width, height = tags[_Tag.ImageWidth], tags[_Tag.ImageLength]
    check_size(width, height)
    if (channels := tags.get(_Tag.SamplesPerPixel, 1)) > _MOST_CHANNELS:
        raise RefusedError(f"it has {channels} channels, and at most {_MOST_CHANNELS} are read")
    if channels == 1 and kind == _BLACK_IS_ZERO and bits in (12, 16):  # Pillow keeps these whole
        return None
    values = _decoded("tiff", read_all(stream))
    if tags.get(_Tag.PlanarConfiguration) == 2 and channels > 1:
        values = np.moveaxis(values, 0, -1)
    colours = 3 if kind == _RGB else 1
    extra = tags.get(_Tag.ExtraSamples, (_STRAIGHT,))[0]
    values = values.reshape(height, width, -1)[
        ..., : colours + (extra in (_PREMULTIPLIED, _STRAIGHT))
    ]
    exif = Image.Exif()
    exif[_Tag.Orientation] = tags.get(_Tag.Orientation, 1)
    info = {"exif": exif.tobytes(), "icc_profile": tags.get(_Tag.InterColorProfile)}
    return _image(
        values, info, inverted=kind == _WHITE_IS_ZERO, premultiplied=extra == _PREMULTIPLIED
    )


def would_be_cut(image: Image.Image) -> bool:
    """Whether this is a first frame, still to be loaded, that has 16 bits for each colour."""
    tiles = getattr(image, "tile", None)
    return bool(
        image.mode in ("RGB", "RGBA") and tiles and ";16" in str(tiles[0]) and not image.tell()
    )


def deep_colour(image: ImageFile.ImageFile, stream: IO[bytes]) -> Image.Image | None:
    """None unless `image`, just opened from `stream`, has colour of more than 8 bits."""
    if image.format == "HEIF" and image.info["bit_depth"] > 8 and is_hdr(image.info):
        # libheif cuts before it converts to RGB, a green cast that HDR's steep curve shows.
        heif = open_heif(read_all(stream), convert_hdr_to_8bit=False)
        values = np.atleast_3d(np.asarray(heif))
        return _image(values, image.info, premultiplied=heif.premultiplied_alpha)
    if image.format not in ("PNG", "PPM", "JPEG2000") or image.mode not in ("RGB", "RGBA"):
        return None
    if image.format == "PNG" and would_be_cut(image):
        values = _decoded("png", without_metadata(read_all(stream)))
    elif is_deep_ppm(image):
        count, offset = image.width * image.height * 3, image.tile[0].offset
        values = np.frombuffer(read_all(stream), ">u2", count, offset).reshape(image.height, -1, 3)
    elif image.format == "JPEG2000" and _jpeg2000_bits(data := read_all(stream)) > 8:
        values = _decoded("jpeg2k", data)
    else:
        return None
    return _image(values, image.info)


def is_deep_ppm(image: ImageFile.ImageFile) -> bool:
    """Whether this file, just opened, is a binary PPM with two bytes for each colour."""
    codec, _, _, arguments = image.tile[0]
    is_wide = codec == "ppm" and isinstance(arguments, tuple) and arguments[-1] > 255
    return is_wide and image.mode == "RGB"


def read_all(stream: IO[bytes]) -> bytes:
    stream.seek(0)
    return stream.read()


def _jpeg2000_bits(data: bytes) -> int:
    """Of the first component, from the SIZ segment."""
    return (data[data.index(b"\xff\x4f\xff\x51") + 42] & 0x7F) + 1


def _decoded(codec: str, data: bytes) -> NDArray[Any]:
    import imagecodecs  # ordinary pictures never need it

    return np.asarray(getattr(imagecodecs, f"{codec}_decode")(data))


def _image(
    values: NDArray[Any], info: dict[Any, Any], inverted: bool = False, premultiplied: bool = False
) -> Image.Image:
    """From [height, width, channels], of which a second or a fourth is alpha."""
    colours = 1 if values.shape[2] < 3 else 3
    is_float = values.dtype.kind == "f"
    full_range = 0 if is_float else 8 * values.itemsize
    pixels = to_8_bits(values[..., :colours], full_range if is_hdr(info) else None)
    pixels, mode = 255 - pixels if inverted else pixels, "L" if colours == 1 else "RGB"
    if values.shape[2] > colours:
        alpha = values[..., colours:]
        bits = 0 if is_float else max(8, int(alpha.max()).bit_length())
        pixels, mode = np.dstack([pixels, to_8_bits(alpha, bits)]), mode + "Aa"[premultiplied]
    image = Image.frombytes(mode, values.shape[1::-1], pixels.data)
    image = image.convert(mode.upper()) if mode.endswith("a") else image
    image.info = {key: value for key, value in info.items() if key != "transparency"}
    return image
