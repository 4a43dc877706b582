"""Tell a frame that shows nothing, such as a lens cap's or a dead camera's, from a faint scene."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_GRID = 28
_FAINTEST = 2.0  # grey levels: a block that stands out by less is rounding or compression
_NOISE_PEAK = 5.0  # standard deviations; a bird in an empty sky stands out by more
_NOISE_CORRELATION = 0.3
_BLACK = 32
# Smooth shading up to the fourth degree, as from vignetting or a light leak.
_POWERS = np.linspace(-1, 1, _GRID)[:, None] ** np.arange(5)
_SMOOTH = (_POWERS @ np.linalg.pinv(_POWERS)).astype(np.float32)


def why_blank(pixels: NDArray[np.uint8]) -> str | None:
    """ "black", "blank" or "noise"; None for a frame with something in it."""
    small = Image.fromarray(pixels).resize((_GRID, _GRID), Image.Resampling.BOX)
    blocks = np.asarray(small, np.float32).transpose(2, 0, 1)
    detail = blocks - _SMOOTH @ blocks @ _SMOOTH
    peak, variance = float(np.abs(detail).max()), float(np.square(detail).mean())
    if peak >= _FAINTEST:
        # Neighbouring blocks of a scene are alike both ways; of noise or banding, one way at most.
        across = (detail[:, :, 1:] * detail[:, :, :-1]).mean()
        down = (detail[:, 1:] * detail[:, :-1]).mean()
        if min(across, down) > _NOISE_CORRELATION * variance or peak**2 > _NOISE_PEAK**2 * variance:
            return None
    if blocks.mean() < _BLACK:
        return "black"
    return "noise" if pixels[::4, ::4].std(axis=(0, 1)).max() > 4 and peak >= _FAINTEST else "blank"
