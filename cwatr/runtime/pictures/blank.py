"""Tell a frame that shows nothing, such as a lens cap's or a dead camera's, from a faint scene."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

GRID = 28
_FAINTEST = 2.0  # grey levels: a block that stands out by less is rounding or compression
_NOISE_PEAK = 5.0  # standard deviations; a bird in an empty sky stands out by more
_NOISE_CORRELATION, _BANDING_CORRELATION = 0.2, 0.85
_TEXTURE_CORRELATION, _STRIPE_CORRELATION = 0.06, 0.5
_LOUDEST_NOISE = 128  # grey levels: the deviation of pixels that are black or white at random
_FAINTEST_LINE, _SHORTEST_LINE = 4.0, 20  # grey levels, and pixels
_BLACK = 32
_LOW_CONTRAST, _MOST_GAIN = 80, 12.0


def why_blank(pixels: NDArray[np.uint8], size: tuple[int, int] | None = None) -> str | None:
    """One of "black", "blank" and "noise"; None for a frame with something in it.

    `size` is the picture's width and height, if `pixels` were resized from it.
    """
    return why_each_blank([pixels], [size], [None])[0]


def why_each_blank(
    frames: Sequence[NDArray[np.uint8]],
    sizes: Sequence[tuple[int, int] | None],
    known_means: Sequence[NDArray[np.uint8] | None],
) -> list[str | None]:
    """`why_blank` for a batch. The `block_means` alone clear nearly all photographs."""
    if not frames:
        return []
    means = [block_means(x) if m is None else m for x, m in zip(frames, known_means, strict=True)]
    blocks = np.array(means).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    detail = _without_shading(blocks)
    peaks = np.abs(detail).reshape(len(detail), -1).max(axis=1).tolist()
    # Each block's product with itself, with its neighbour across, and with the one below.
    pairs = (
        (detail, detail),
        (detail[..., 1:], detail[..., :-1]),
        (detail[:, :, 1:], detail[:, :, :-1]),
    )
    moments = [(np.einsum("ncij,ncij->n", a, b) / a[0].size).tolist() for a, b in pairs]
    return [*map(_reason, frames, sizes, blocks, peaks, zip(*moments, strict=True))]


def _reason(
    pixels: NDArray[np.uint8],
    size: tuple[int, int] | None,
    blocks: NDArray[Any],
    peak: float,
    moments: Sequence[float],
) -> str | None:
    is_flat = peak < _FAINTEST
    if not (is_flat or _is_noise(pixels, blocks, peak, moments)):
        return None
    if _has_texture(pixels, size or (pixels.shape[1], pixels.shape[0])):
        return None
    if blocks.mean() < _BLACK:
        return "black"
    return "blank" if is_flat or pixels[::4, ::4].std(axis=(0, 1)).max() < 4 else "noise"


def block_means(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(pixels).resize((GRID, GRID), Image.Resampling.BOX))


@cache
def _shading(length: int) -> NDArray[np.float32]:
    """Projects on polynomials up to the fourth degree, as from vignetting or a light leak."""
    powers = np.linspace(-1, 1, length)[:, None] ** np.arange(5)
    return np.asarray(powers @ np.linalg.pinv(powers), np.float32)


def _without_shading(planes: NDArray[np.float32]) -> NDArray[np.float32]:
    height, width = planes.shape[-2:]
    return np.asarray(planes - _shading(height) @ planes @ _shading(width))


def _is_noise(
    pixels: NDArray[np.uint8], blocks: NDArray[Any], peak: float, moments: Sequence[float]
) -> bool:
    variance, across, down = moments
    # Neighbouring blocks of noise are not alike. Those of a sensor's banding are, in just one way.
    least, most = sorted([across / variance, down / variance])
    if least > _NOISE_CORRELATION or 2 * _NOISE_CORRELATION < most < _BANDING_CORRELATION:
        return False
    if peak**2 > _NOISE_PEAK**2 * variance:
        return False
    # A busy scene still has light and dark areas, and its blocks differ more than its pixels.
    grain = sum(np.square(np.diff(pixels.astype(np.float32), axis=x)).mean() for x in (0, 1))
    return bool(variance < 0.3 * grain or blocks.var(axis=(1, 2)).mean() < 1.2 * variance)


def _has_texture(pixels: NDArray[np.uint8], size: tuple[int, int]) -> bool:
    """Gravel, cloth and print look even in blocks. Unlike noise, they have grains or a pattern."""
    detail = _without_shading(pixels.mean(axis=2, dtype=np.float32))
    if detail.std() < _FAINTEST:
        return _has_lines(detail)
    scales = size[1] / len(detail), size[0] / detail.shape[1]
    # Demosaicing and resizing make pixels alike up to here, even those of noise.
    near = tuple(math.ceil(1 + 1.3 / scale) for scale in scales)
    rows, columns = detail.mean(axis=1, keepdims=True), detail.mean(axis=0, keepdims=True)
    if any(_correlates(profile, near, _STRIPE_CORRELATION) for profile in (rows, columns)):
        return True
    grains = detail - rows - columns  # a sensor's banding is all in those two
    # Shrinking averages noise away, so contrast that survives much of it comes from grains.
    averaged = math.prod(max(1, 1.5 * scale) for scale in scales)
    if grains.std() * math.sqrt(averaged) > 1.25 * _LOUDEST_NOISE:
        return True
    # A small picture has few independent pixels, which chance alone makes somewhat alike.
    independent = grains.size * math.prod(min(1, scale) for scale in scales)
    return _correlates(grains, near, max(_TEXTURE_CORRELATION, 6 / math.sqrt(independent)))


def _has_lines(detail: NDArray[np.float32]) -> bool:
    """A diagram's hairlines vanish in blocks. Unlike hot pixels, they run on in some direction."""
    marks = np.abs(detail) > max(_FAINTEST_LINE, 9 * float(np.median(np.abs(detail))))
    runs = (
        marks & np.roll(marks, step, (0, 1)) & np.roll(marks, np.multiply(step, 2), (0, 1))
        for step in ((0, 1), (1, 0), (1, 1), (1, -1))
    )
    return bool(sum(run.sum() for run in runs) >= _SHORTEST_LINE)


def _correlates(values: NDArray[Any], near: tuple[int, ...], least: float) -> bool:
    """Whether values are visibly alike at some offset beyond `near` rows or columns."""
    covariance = np.fft.ifft2(np.abs(np.fft.fft2(values)) ** 2).real / values.size
    down, across = (np.minimum(np.arange(n), n - np.arange(n)) for n in values.shape)
    is_far = (down[:, None] >= near[0]) | (across >= near[1])
    return bool(covariance[is_far].max(initial=0) > max(least * covariance[0, 0], _FAINTEST**2))


def with_contrast(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """A dim or foggy frame, stretched to the range that the model knows."""
    darkest, brightest = int(pixels.min()), int(pixels.max())
    if brightest - darkest >= _LOW_CONTRAST:
        return pixels
    gain = min(255 / max(brightest - darkest, 1), _MOST_GAIN)
    return np.asarray(((pixels - darkest) * np.float32(gain)).round(), np.uint8)
