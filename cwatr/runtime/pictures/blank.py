"""Tell a frame that shows nothing, such as a lens cap's or a dead camera's, from a faint scene."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_GRID = 28
_FAINTEST = 2.0  # grey levels: a block that stands out by less is rounding or compression
_NOISE_PEAK = 5.0  # standard deviations; a bird in an empty sky stands out by more
_NOISE_CORRELATION, _BANDING_CORRELATION = 0.2, 0.85
_BLACK = 32
_LOW_CONTRAST, _MOST_GAIN = 80, 12.0
# Smooth shading up to the fourth degree, as from vignetting or a light leak.
_POWERS = np.linspace(-1, 1, _GRID)[:, None] ** np.arange(5)
_SMOOTH = (_POWERS @ np.linalg.pinv(_POWERS)).astype(np.float32)


def why_blank(pixels: NDArray[np.uint8]) -> str | None:
    """One of "black", "blank" and "noise"; None for a frame with something in it."""
    blocks = block_means(pixels).astype(np.float32).transpose(2, 0, 1)
    detail = blocks - _SMOOTH @ blocks @ _SMOOTH
    is_flat = np.abs(detail).max() < _FAINTEST
    if not (is_flat or _is_noise(pixels, blocks, detail)):
        return None
    if blocks.mean() < _BLACK:
        return "black"
    return "blank" if is_flat or pixels[::4, ::4].std(axis=(0, 1)).max() < 4 else "noise"


def block_means(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(pixels).resize((_GRID, _GRID), Image.Resampling.BOX))


def _is_noise(pixels: NDArray[np.uint8], blocks: NDArray[Any], detail: NDArray[Any]) -> bool:
    variance = np.square(detail).mean()
    # Neighbouring blocks of noise are not alike. Those of a sensor's banding are, in just one way.
    across = (detail[:, :, 1:] * detail[:, :, :-1]).mean()
    down = (detail[:, 1:] * detail[:, :-1]).mean()
    least, most = sorted([across / variance, down / variance])
    if least > _NOISE_CORRELATION or 2 * _NOISE_CORRELATION < most < _BANDING_CORRELATION:
        return False
    if np.square(detail).max() > _NOISE_PEAK**2 * variance:
        return False
    # A busy scene still has light and dark areas, and its blocks differ more than its pixels.
    grain = sum(np.square(np.diff(pixels.astype(np.float32), axis=x)).mean() for x in (0, 1))
    return bool(variance < 0.3 * grain or blocks.var(axis=(1, 2)).mean() < 1.2 * variance)


def with_contrast(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A dim or foggy frame, stretched to the range that the model knows."""
    darkest, brightest = int(pixels.min()), int(pixels.max())
    if brightest - darkest >= _LOW_CONTRAST:
        return pixels
    gain = min(255 / max(brightest - darkest, 1), _MOST_GAIN)
    return ((pixels - darkest) * np.float32(gain)).round().astype(np.uint8)
