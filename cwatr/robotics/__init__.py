"""Captions for a live camera."""

from cwatr.robotics.frames import ENCODINGS, decode_frame
from cwatr.robotics.stream import Stream
from cwatr.robotics.updates import Update
from cwatr.robotics.watching import watch

__all__ = ["ENCODINGS", "Stream", "Update", "decode_frame", "watch"]
