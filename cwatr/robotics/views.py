"""Compare two frames by their pixels alone, so that the answer holds for any model."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.runtime.pictures.blank import block_means
from cwatr.runtime.pictures.reading import Frame

_NOISE = 10  # grey levels in any one block; sensor noise averages out below this
_GAIN, _HIGHLIGHT = 1.5, 200  # the most gain that repeats a result; the level that may be clipped
_GRID = 48
_SHAKE = 4  # cells; a longer shift is a pan
_EXPOSURE, _FOCUS = 2.5, 2.0  # factors beyond which the model may see more, or less
_CHANGE, _FEWEST_CELLS = 16, 3  # grey levels, and the cells that must differ by them
_LEAST_PEAK = 0.2  # unrelated photographs stay below this phase correlation
_LARGE_SHARE = 0.25  # of the cells
_WINDOW = np.outer(*[np.hanning(_GRID + 2)[1:-1] ** 0.5] * 2)

Cells = NDArray[np.float32]  # [rows, columns, 3]


class Motion(NamedTuple):
    shift: tuple[float, float] = (0, 0)  # of the whole picture, in pixels across and down
    is_large: bool = False  # much of the picture is new
    is_cut: bool = False  # and the rest has nothing to do with the earlier one


class View:
    def __init__(self, frame: Frame) -> None:
        self._pixels, self._size = frame.pixels, frame.size
        self._blocks = block_means(frame.pixels).astype(np.int16)
        self._contrast = min(1.0, float(np.ptp(self._blocks)) / 128)  # a dim scene changes less

    def repeats(self, other: "View") -> bool:
        """Only noise differs, so even the boxes are the same."""
        return self._matches(other, other._blocks)

    def repeats_but_for_exposure(self, other: "View") -> bool:
        """Only noise and one gain for the whole picture differ, so nothing has moved."""
        dark, bright = sorted((self, other), key=lambda view: view._blocks.sum())
        unclipped = (dark._blocks > 0) & (bright._blocks < _HIGHLIGHT)
        if not unclipped.any():
            return False
        gain = np.median(bright._blocks[unclipped] / dark._blocks[unclipped])
        levels = (np.arange(256) * gain).round().clip(0, 255).astype(np.uint8)
        return bool(gain <= _GAIN) and bright._matches(dark, block_means(levels[dark._pixels]))

    def _matches(self, other: "View", blocks: NDArray[np.integer[Any]]) -> bool:
        limit = max(2, _NOISE * max(self._contrast, other._contrast))
        return self._size == other._size and np.abs(self._blocks - blocks).max() < limit

    def shows_same_scene(self, other: "View") -> bool:
        """Only noise, a shake and the exposure differ."""
        shift, _ = self._registration(other)
        brightness = sorted(float(view._cells.mean()) + 1 for view in (self, other))
        sharpness = sorted(view._sharpness for view in (self, other))
        return bool(
            max(map(abs, shift)) <= _SHAKE
            and brightness[1] <= _EXPOSURE * brightness[0]
            and sharpness[1] <= _FOCUS * sharpness[0]
            and self._changed(other, shift).sum() < _FEWEST_CELLS
        )

    def motion_since(self, other: "View") -> Motion:
        shift, peak = self._registration(other)
        down, across = shift if peak >= _LEAST_PEAK else (0, 0)
        is_large = bool(self._changed(other, (down, across)).mean() > _LARGE_SHARE)
        is_cut = self._size != other._size or (is_large and peak < _LEAST_PEAK)
        width, height = self._size
        return Motion((across * width / _GRID, down * height / _GRID), is_large, is_cut)

    @cached_property
    def _cells(self) -> Cells:
        small = Image.fromarray(self._pixels).resize((_GRID, _GRID), Image.Resampling.BILINEAR)
        return np.asarray(small, np.float32)

    @cached_property
    def _sharpness(self) -> float:
        grey = self._cells.sum(axis=2)
        curvature = sum(np.abs(np.diff(grey, 2, axis)).mean() for axis in (0, 1))
        return float((curvature + 1) / (grey.std() + 1))

    @cached_property
    def _phases(self) -> NDArray[np.complex128]:
        grey = self._cells.sum(axis=2)
        spectrum = np.fft.rfft2((grey - grey.mean()) * _WINDOW)
        return np.asarray(spectrum / (np.abs(spectrum) + 1e-3))

    def _registration(self, other: "View") -> tuple[tuple[int, int], float]:
        """Phase correlation: the shift in rows and columns, and how well it fits, up to 1."""
        fits = np.fft.fftshift(np.fft.irfft2(self._phases * other._phases.conj()))
        row, column = divmod(int(fits.argmax()), _GRID)
        return (row - _GRID // 2, column - _GRID // 2), float(fits.max())

    def _changed(self, other: "View", shift: tuple[int, int]) -> NDArray[np.bool_]:
        """The cells, of those that both views have, whose colour is nowhere near in the other."""
        dark, bright = sorted(
            (_overlap(self._cells, *shift), _overlap(other._cells, -shift[0], -shift[1])),
            key=np.mean,
        )
        # Histogram matching, in this direction because the brighter one may have lost highlights.
        ranks = np.linspace(0, dark.size - 1, 128).astype(np.intp)
        old, new = (np.sort(cells, axis=None)[ranks] for cells in (dark, bright))
        dark = np.interp(np.arange(256), old, new).astype(np.float32)[dark.astype(np.intp)]
        limit = max(4, _CHANGE * max(self._contrast, other._contrast))
        return np.asarray(np.maximum(_beyond(dark, bright), _beyond(bright, dark)) > limit)


def _overlap(cells: Cells, down: int, across: int) -> Cells:
    return cells[max(down, 0) : _GRID + min(down, 0), max(across, 0) : _GRID + min(across, 0)]


def _beyond(cells: Cells, other: Cells) -> NDArray[np.float32]:
    """How far each inner cell lies outside the range of the other's 3x3 cells around it."""
    bounds = []
    for extreme in (np.minimum, np.maximum):
        rows = extreme(extreme(other[:-2], other[1:-1]), other[2:])
        bounds.append(extreme(extreme(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))
    inner, (low, high) = cells[1:-1, 1:-1], bounds
    slack = (high - low) / 2  # a thin line's contrast depends on where it falls in a cell
    return np.asarray((np.maximum(low - inner, inner - high) - slack).max(axis=2))
