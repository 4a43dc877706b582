"""Open a picture's file or bytes, and decode it."""

import io
import os
import stat
from contextlib import suppress
from typing import IO

from PIL import Image, ImageFile
from pillow_heif import register_heif_opener

from cwatr.runtime.pictures import damage, deep
from cwatr.runtime.pictures.colour import CICP, cicp_in_header
from cwatr.runtime.pictures.limits import RefusedError, check_size, load, own_pixel_limit
from cwatr.runtime.pictures.reduced import reduced_heif, reduced_jpeg
from cwatr.runtime.pictures.zeros import check_zeros

register_heif_opener(thumbnails=False)

# Raster formats only: Pillow would hand PostScript to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
NOT_A_FILE = "a pipe, socket or device, not a picture file"
_MOST_PIPED = 1 << 30  # bytes
_AVIF_HEADER = 1 << 16

Sized = tuple[Image.Image, tuple[int, int]]  # an image, and its size before any shrinking


def open_picture(picture: object) -> IO[bytes]:
    """A pipe, as from a shell's `<(...)`, is read only if something is writing to it."""
    if isinstance(picture, bytes | bytearray | memoryview):
        return io.BytesIO(picture)
    if not isinstance(picture, str | os.PathLike):
        raise RefusedError("expected a path, bytes, a PIL image or an RGB uint8 array")
    try:
        path = os.fsencode(picture)
    except UnicodeEncodeError:  # the locale cannot spell it, but names on disk are UTF-8
        path = os.fspath(picture).encode(errors="surrogateescape")
    mode = os.stat(path).st_mode
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return open(path, "rb")
    if not stat.S_ISFIFO(mode):
        raise RefusedError(NOT_A_FILE)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        data = bytearray()
        while block := pipe.read(1 << 20):
            data += block
            if len(data) > _MOST_PIPED:
                raise RefusedError("a pipe with more than the limit of 1 GiB")
    if not data:
        raise RefusedError("a pipe that nothing was written to")
    return io.BytesIO(data)


def read_file(picture: object, at_least: int | None) -> Sized:
    """A JPEG or HEIC may shrink to `at_least` pixels a side."""
    with open_picture(picture) as stream:
        image, size = _decode_or_repair(stream, at_least)
        check_zeros(stream, image, lambda data: _decode_or_repair(io.BytesIO(data), at_least)[0])
        return image, size


def bytes_if_lossy(image: ImageFile.ImageFile) -> bytes | None:
    """The file of an image that is still to be loaded, if Pillow would drop bits or colour tags."""
    if not (stream := image.fp) or getattr(stream, "closed", False) or image.tell():
        return None
    is_lossy = deep.would_be_cut(image) or image.format == "JPEG2000" or _cicp(image, stream)
    return deep.read_all(stream) if is_lossy else None


def _cicp(image: ImageFile.ImageFile, stream: IO[bytes]) -> tuple[int, int] | None:
    """Of a PNG or AVIF that was just opened. Pillow does not read these tags."""
    if image.format not in ("PNG", "AVIF"):
        return None
    length = image.tile[0].offset if image.format == "PNG" and image.tile else _AVIF_HEADER
    stream.seek(0)
    return cicp_in_header(stream.read(length))


def _decode_or_repair(stream: IO[bytes], at_least: int | None) -> Sized:
    try:
        return _decode(stream, at_least)
    except (RefusedError, MemoryError, Image.DecompressionBombError):
        raise
    except Exception:  # decoders raise many kinds on damaged files
        with suppress(Exception):  # the first error names the cause
            for repaired in damage.repairs(stream):
                with suppress(Exception):
                    return _decode(io.BytesIO(repaired), at_least)
        raise


def _decode(stream: IO[bytes], at_least: int | None) -> Sized:
    if tiff := deep.deep_tiff(stream):
        return tiff, tiff.size
    with own_pixel_limit():
        image = Image.open(stream, formats=FORMATS)
    check_size(*(size := image.size))
    if codes := _cicp(image, stream):
        image.info[CICP] = codes
    if whole := deep.deep_colour(image, stream):
        return whole, whole.size
    if image.format in ("JPEG", "MPO"):
        return _decode_jpeg(image, stream, at_least), size
    if image.format == "HEIF" and at_least and (small := reduced_heif(image, stream, at_least)):
        return small, size
    load(image)
    return image, image.size  # TIFF and HEIF turn as they load


def _decode_jpeg(image: Image.Image, stream: IO[bytes], at_least: int | None) -> Image.Image:
    if at_least:
        size = image.size
        image.draft(None, (at_least, at_least))
        image = reduced_jpeg(image, stream, size) or image
    load(image)
    if damage.may_lack_scans(image, stream):
        damage.check_scans(deep.read_all(stream))
    return image
