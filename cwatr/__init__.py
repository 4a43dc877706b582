"""Captions with object attributes, and the boxes behind the words."""

from cwatr.runtime.captioner import Captioner
from cwatr.runtime.errors import (
    BatchError,
    CwatrError,
    DeviceError,
    ModelError,
    PictureError,
    UsageError,
)
from cwatr.runtime.options import Controls, LoadOptions
from cwatr.runtime.output.drawing import draw
from cwatr.runtime.output.results import Caption, DetectedObject, Mention, Result

__version__ = "0.3.0"
__all__ = [
    "BatchError",
    "Caption",
    "Captioner",
    "Controls",
    "CwatrError",
    "DetectedObject",
    "DeviceError",
    "LoadOptions",
    "Mention",
    "ModelError",
    "PictureError",
    "Result",
    "UsageError",
    "draw",
]
