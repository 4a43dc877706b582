"""Errors whose message names the cause and is meant to be shown as it is."""

from collections.abc import Sequence
from typing import Any


class CwatrError(Exception):
    """Base of every error that cwatr raises on purpose."""


class PictureError(CwatrError, ValueError):
    """An input cannot be read as a picture."""

    def __init__(self, source: str, cause: str) -> None:
        super().__init__(source, cause)
        self.source, self.cause = source, cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class BatchError(PictureError):
    """Some pictures of a batch were unreadable. `results` has each one's result or error."""

    def __init__(self, source: str, cause: str, results: Sequence[Any] = ()) -> None:
        super().__init__(source, cause)
        self.results = list(results)


class ModelError(CwatrError, RuntimeError):
    """A bundle or checkpoint is missing, damaged or cannot be prepared."""


class DeviceError(CwatrError, RuntimeError):
    """The requested device cannot run the model."""


class InaccurateError(DeviceError):
    """A device's results are too far from the CPU's."""


class DataError(CwatrError, ValueError):
    """An annotation or results file cannot be used."""


class UsageError(CwatrError, ValueError):
    """An argument has a value that makes no sense."""
