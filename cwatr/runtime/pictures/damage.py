"""Tell damage that leaves the pixels whole from damage that does not."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

from PIL import Image

from cwatr.runtime.pictures.jpeg import JPEG, JPEG_END, lacks_refinement
from cwatr.runtime.pictures.limits import RefusedError, load, own_pixel_limit

PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_DISPLAY_CHUNKS = (b"eXIf", b"iCCP", b"cICP")
_JPEG_DISPLAY_SEGMENTS = (b"Exif\0\0", b"ICC_PROFILE\0", b"Adobe\0")
_ZEROS = bytes(64)
# Filler for a scan to run into, after each of the restart markers that it may be waiting for.
_FILLER = b"\xaa" * 32
_FILLERS = _FILLER + b"".join(bytes([0xFF, 0xD0 + n]) + _FILLER for n in range(8))


def repairs(stream: IO[bytes]) -> Iterator[bytes]:
    """Copies of a file that Pillow refused, each of which leaves out more of its metadata."""
    stream.seek(0)
    head = stream.read(12)
    if head.startswith(PNG):
        data = head + stream.read()
        yield without_metadata(data, keep=_PNG_DISPLAY_CHUNKS)
        yield without_metadata(data, keep=(b"eXIf",))
    elif head.startswith(JPEG):
        check_scans(plain := _without_segments(head + stream.read()))
        yield plain + JPEG_END
    elif head.endswith(b"WEBP"):
        chunks = _whole_chunks(stream.read())
        yield struct.pack("<4sI4s", b"RIFF", 4 + len(chunks), b"WEBP") + chunks
    elif head.endswith(b"ftypavif"):  # an item of unknown type is passed over; turns are not EXIF
        yield head + stream.read().replace(b"Exif", b"skip", 1)


def _whole_chunks(riff: bytes) -> bytes:
    """WebP keeps its metadata last, where a cut reaches it first."""
    end = 0
    while end + 8 <= len(riff):
        length = struct.unpack_from("<I", riff, end + 4)[0]
        if end + 8 + length > len(riff):
            break
        end += 8 + length + length % 2
    return riff[:end].ljust(end, b"\0")


def without_metadata(png: bytes, keep: tuple[bytes, ...] = ()) -> bytes:
    parts, start, view = [PNG], len(PNG), memoryview(png)
    while start + 8 <= len(png):
        length, name = struct.unpack_from(">I4s", png, start)
        chunk = view[start : start + length + 12]
        if name in _PNG_PIXEL_CHUNKS or (
            name in keep and zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")
        ):
            parts.append(bytes(chunk))
        start += length + 12
    return b"".join(parts)


def _without_segments(jpeg: bytes) -> bytes:
    parts, start = [JPEG], len(JPEG)
    while len(head := jpeg[start : start + 4]) == 4 and head[0] == 0xFF and head[1] >= 0xE0:
        segment = jpeg[start : start + 2 + int.from_bytes(head[2:], "big")]
        if segment.startswith(_JPEG_DISPLAY_SEGMENTS, 4) and len(segment) >= 16:
            parts.append(segment)
        start += len(segment)
    return b"".join([*parts, jpeg[start:]])


def may_lack_scans(image: Image.Image, stream: IO[bytes]) -> bool:
    """libjpeg fills with grey what an early end marker leaves out, and takes zeros for pixels."""
    corner = image.getpixel((image.width - 1, image.height - 1))
    return ends_in_zeros(stream) or corner in (128, (128, 128, 128))


def ends_in_zeros(stream: IO[bytes]) -> bool:
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - len(_ZEROS)))
    return stream.read() == _ZEROS


def check_scans(jpeg: bytes) -> None:
    """A JPEG is whole if its pixels do not depend on what follows its last byte."""
    scans = jpeg.rstrip(b"\0") if jpeg.endswith(_ZEROS) else jpeg
    if not scans.endswith(JPEG_END) and lacks_refinement(scans):
        raise RefusedError("damaged or truncated picture (its last scans are missing)")
    scans = scans.removesuffix(JPEG_END).removesuffix(b"\xff")
    if _jpeg_checksum(scans + JPEG_END) != _jpeg_checksum(scans + _FILLERS + JPEG_END):
        raise RefusedError("damaged or truncated picture (scan lines are missing)")


def _jpeg_checksum(jpeg: bytes) -> int:
    with own_pixel_limit():
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    image.draft(None, (1024, 1024))
    load(image)
    return zlib.crc32(image.tobytes())
