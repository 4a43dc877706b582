"""Scale values of more than 8 bits to 8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_DEPTHS = (8, 10, 12, 14, 16)
_SAMPLES = 30_000  # values that the range is judged from
_OUTLIERS = 0.005  # the share of values that may be hot or dead pixels
_STRAYS = 0.0002  # the share just above a depth's range that still leaves a gap there
_NARROW = 32  # grey levels
_ROWS = 128  # converted at a time, to bound memory


def to_8_bits(values: NDArray[Any], bits: int | None = None) -> NDArray[np.uint8]:
    """`bits` is how many the values fill, or 0 for fractions. Without it the values tell."""
    low, span = _range(values) if bits is None else (0.0, 2.0**bits)
    result = np.empty(values.shape, np.uint8)
    for top in range(0, len(values), _ROWS):
        rows = values[top : top + _ROWS].astype(np.float32)
        if values.dtype.kind == "f":
            np.nan_to_num(rows, copy=False, nan=low, posinf=low, neginf=low)
            rows.clip(low, low + span, out=rows)
        rows -= low
        rows *= 256 / span  # then cut, which undoes both a shift and a scaling to the full range
        result[top : top + _ROWS] = rows.clip(0, 255, out=rows)
    return result


def _range(values: NDArray[Any]) -> tuple[float, float]:
    """The value that becomes black, and the span from there to white."""
    # At random: a regular stride could keep to one column, channel or Bayer site.
    is_small = values.size <= _SAMPLES
    places = None if is_small else np.random.default_rng(0).integers(values.size, size=_SAMPLES)
    sample = values if places is None else values[np.unravel_index(places, values.shape)]
    sample = sample[np.isfinite(sample)].astype(np.float64)
    # Depth cameras and maps mark "no data" with the type's last value.
    kind = np.finfo(values.dtype) if values.dtype.kind == "f" else np.iinfo(values.dtype)
    is_mark = np.abs(sample) >= kind.max
    if 2 * is_mark.sum() < sample.size:
        sample = sample[~is_mark]
    if not sample.size:
        return 0.0, 1.0
    low, high = map(float, np.quantile(sample, (_OUTLIERS, 1 - _OUTLIERS)))
    is_whole = values.dtype.kind != "f"
    if low < 0 and high > low:  # signed data has no agreed black
        return low, high - low
    if not is_whole and high < 64:  # fractions, or light with highlights above 1
        span = max(high, 1.0)
    else:
        span = next((2.0**n for n in _DEPTHS if _fits(sample, high, 2**n)), float(sample.max()))
    # A thermal camera uses a narrow band, of which a few grey levels would be left.
    if (_NARROW if is_whole else 0) < high - low < span * _NARROW / 256 and span != 256:
        return low, max(high - low, 256) if is_whole else high - low
    return 0.0, span


def _fits(sample: NDArray[np.float64], high: float, limit: int) -> bool:
    """Hot pixels lie far above a depth's range. A scene's highlights lead up from it."""
    return high < limit and bool(((sample >= limit) & (sample < 2 * limit)).mean() <= _STRAYS)
