"""How large a picture may be."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

MAX_PIXELS = 250_000_000
TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"

_megapixels = MAX_PIXELS // 10**6
_pillow_limit_lock = threading.Lock()


class RefusedError(Exception):
    """A cause that still lacks the picture's name."""


class TooLargeError(RefusedError):
    """It has too many pixels."""


def lower_pixel_limit(megapixels: int) -> None:
    """For this whole process."""
    global _megapixels
    _megapixels = min(_megapixels, megapixels)


def check_size(width: int, height: int) -> None:
    if width * height > _megapixels * 10**6:
        raise TooLargeError(
            f"{width}x{height} is larger than the limit of {_megapixels} megapixels"
        )
    if width * height == 0:
        raise RefusedError("the picture has no pixels")


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Pillow's limit is global and below ours: raise it briefly, then restore it."""
    with _pillow_limit_lock:
        previous, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS * 2
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous


def load(image: Image.Image) -> None:
    """TIFF and AVIF check Pillow's limit again as they load."""
    check_size(*image.size)
    if image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS):
        with own_pixel_limit():
            image.load()
    else:
        image.load()
