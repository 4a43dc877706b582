"""Bootstrap intervals over pictures."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000


def ratio(totals: Sequence[float]) -> float:
    return totals[0] / totals[1] if totals[1] else 0.0


def with_interval(
    name: str, counts: NDArray[Any], statistic: Callable[[Sequence[float]], float], scale: int = 100
) -> dict[str, float]:
    """The statistic of the sums of `counts` [pictures, columns], and its 95% interval."""
    random = np.random.default_rng(0)
    resampled = [
        statistic(counts[random.integers(len(counts), size=len(counts))].sum(axis=0).tolist())
        for _ in range(_RESAMPLES)
    ]
    values = [statistic(counts.sum(axis=0).tolist()), *np.percentile(resampled, [2.5, 97.5])]
    keys = (name, f"{name}_low", f"{name}_high")
    return {key: round(scale * float(value), 2) for key, value in zip(keys, values, strict=True)}
