"""Sample a power sensor in the background, and integrate it."""

import threading
import time
from collections.abc import Sequence

import numpy as np

from cwatr.bench.sensors import Sensor

_PERIOD = 0.02
_LONGEST_GAP = 1.0  # seconds without a reading; beyond this the integral would be a guess

Trace = Sequence[tuple[float, float]]  # seconds on `time.perf_counter`, and watts


def joules(trace: Trace, start: float, end: float) -> float | None:
    """By the trapezoid rule. None if the readings do not cover the span."""
    if not trace:
        return None
    times, watts = np.array(trace).T
    points = np.concatenate([[start], times[(times > start) & (times < end)], [end]])
    if len(points) < 4 or np.diff(points).max() > _LONGEST_GAP:
        return None
    heights = np.interp(points, times, watts)
    return float((np.diff(points) * (heights[1:] + heights[:-1]) / 2).sum())


class Meter:
    def __init__(self, sensor: Sensor | None) -> None:
        self.sensor, self._stopped = sensor, threading.Event()
        self.trace: list[tuple[float, float]] = []
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def mean_watts(self, start: float, end: float) -> float | None:
        energy = joules(list(self.trace), start, end)
        return None if energy is None else energy / (end - start)

    def close(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _sample(self) -> None:
        while self.sensor and not self._stopped.wait(_PERIOD):
            if (watts := self.sensor.watts()) is not None:
                self.trace.append((time.perf_counter(), watts))
