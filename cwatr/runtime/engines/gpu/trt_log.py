"""TensorRT reports failure with None or False, and tells the cause only to its logger."""

from collections import deque
from typing import TypeVar

import tensorrt as trt

from cwatr.runtime.errors import DeviceError

T = TypeVar("T")


class _Logger(trt.ILogger):
    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self.errors: deque[str] = deque(maxlen=4)
        self.warnings: deque[str] = deque(maxlen=20)  # often the only sign of a bad cast

    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        if "has Int64 binding" in msg:  # said of each such tensor, which would crowd out the rest
            return
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            self.errors.append(msg)
        elif severity == trt.ILogger.Severity.WARNING and msg not in self.warnings:
            self.warnings.append(msg)


LOGGER = _Logger()  # TensorRT keeps the first logger that it meets for the whole process


def succeeded(outcome: T | None, action: str) -> T:
    causes = "; ".join(LOGGER.errors) or "it gave no reason"
    LOGGER.errors.clear()
    if outcome is None or outcome is False:
        raise DeviceError(f"TensorRT could not {action}: {causes}")
    return outcome
