"""Find files that were cut and filled up with zeros, as an unfinished download is.

Most decoders take such zeros for data, and make up the rest of the picture.
"""

import io
import struct
import zlib
from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from cwatr.runtime.pictures.damage import ends_in_zeros
from cwatr.runtime.pictures.deep import is_deep_ppm, read_all, tiff_tags
from cwatr.runtime.pictures.jpeg import JPEG
from cwatr.runtime.pictures.limits import RefusedError, own_pixel_limit

_Tag = ExifTags.Base
_OWN = 16  # a whole file may end in this many zeros of its own
_EDGE = 8  # bytes: a pixel, and a row's padding


def check_zeros(
    stream: IO[bytes], image: Image.Image, decode: Callable[[bytes], Image.Image]
) -> None:
    """`image` is what `decode` makes of the stream. JPEG has its own check."""
    if not ends_in_zeros(stream) or (data := read_all(stream)).startswith(JPEG):
        return
    end = len(data.rstrip(b"\0"))
    if rows := _plain_rows(data, end, image.width):
        is_cut = _stops_inside_a_row(data, end, *rows)
    else:
        is_cut = _were_decoded(data, end, image, decode)
    if is_cut:
        raise RefusedError(f"damaged or truncated picture (only zeros from byte {end})")


def _were_decoded(
    data: bytes, end: int, image: Image.Image, decode: Callable[[bytes], Image.Image]
) -> bool:
    """In a compressed file, zeros may be padding or metadata, but no pixel may depend on them."""
    checksum = zlib.crc32(image.tobytes())

    def is_same(changed: bytes) -> bool:
        try:
            return zlib.crc32(decode(changed).tobytes()) == checksum
        except Exception:  # decoders raise many kinds on damaged files
            return False

    def filled_from(start: int) -> bytes:
        return data[:start].ljust(len(data), b"\xaa")

    if is_same(data[: end + _OWN]) or is_same(filled_from(end + _OWN)):
        return False
    # WebP does write a plain area as zeros. Its decoder then needs them up to the last one.
    return data[8:12] != b"WEBP" or is_same(filled_from(len(data) - _OWN))


def _stops_inside_a_row(data: bytes, end: int, start: int, stride: int) -> bool:
    """Uncompressed zeros may be a black border, but no border begins with a part of a row."""
    column = (end - start) % stride
    if not column or end - start < stride or len(data) - end < 2 * stride:
        return False
    above, row = np.frombuffer(data, np.uint8, 2 * stride, end - column - stride).reshape(2, -1)
    is_full = above[:_EDGE].any() and above[-_EDGE:].any()
    is_alike = 2 * int(row.sum()) >= int(above[:column].sum())
    rest = above[column:]  # if it is short or dark, the row below may well be black there
    is_bright = len(rest) >= 6 and int(rest.sum()) > 128 + 4 * len(rest)
    return bool(is_full and is_alike and is_bright)


def _plain_rows(data: bytes, end: int, width: int) -> tuple[int, int] | None:
    """For an uncompressed file: where its rows start, and the bytes in each."""
    if data.startswith(b"BM"):
        start, header = struct.unpack_from("<II", data, 10)
        (bits,) = struct.unpack_from("<H", data, 24 if header == 12 else 28)
        return start, (width * bits + 31) // 32 * 4
    if data.startswith(b"P"):  # PNM
        with own_pixel_limit():
            pnm = Image.open(io.BytesIO(data), formats=["PPM"])
        bits = {"1": 1, "L": 8, "I": 16, "RGB": 24}.get(pnm.mode, 32) * (1 + is_deep_ppm(pnm))
        return pnm.tile[0].offset, (width * bits + 7) // 8
    tags = tiff_tags(io.BytesIO(data))
    if not tags or tags.get(_Tag.Compression, 1) != 1:
        return None
    channels = 1 if tags.get(_Tag.PlanarConfiguration) == 2 else tags.get(_Tag.SamplesPerPixel, 1)
    bits = tags.get(_Tag.BitsPerSample, (1,))[0] * channels
    stride = (tags.get(_Tag.TileWidth, tags[_Tag.ImageWidth]) * bits + 7) // 8
    if _Tag.TileOffsets not in tags:
        return min(tags[_Tag.StripOffsets]), stride
    # In one narrow tile, a slanted border looks like a cut. It also crosses the tile before.
    start = max((offset for offset in tags[_Tag.TileOffsets] if offset < end), default=end)
    return start if any(data[start - _EDGE : start]) else end, stride
