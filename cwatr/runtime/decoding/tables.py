"""A sparse table of which score bears on which word."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Support:
    def __init__(self, bears_on: NDArray[np.bool_]) -> None:
        """`bears_on` is [words, scores], with few true in each row."""
        most = max(1, bears_on.sum(axis=1).max(initial=0))
        self._columns = np.argsort(~bears_on, axis=1, kind="stable")[:, :most].T
        self._mask = np.take_along_axis(bears_on.T, self._columns, axis=0)

    def best(self, scores: NDArray[Any]) -> NDArray[Any]:
        """[pictures, scores] -> [pictures, words], with 0 for a word that has no score."""
        best: NDArray[Any] = (scores.take(self._columns, axis=1) * self._mask).max(
            axis=1, initial=0
        )
        return best
