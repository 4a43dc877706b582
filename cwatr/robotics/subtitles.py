"""Write timed captions as WebVTT."""

from html import escape
from typing import TextIO


class WebVtt:
    """A cue lasts until the caption changes."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._start, self._text = file, 0.0, ""
        print("WEBVTT\n", file=file, flush=True)

    def show(self, seconds: float, text: str) -> None:
        """An empty text ends the last cue."""
        if text == self._text:
            return
        if self._text:
            seconds = max(seconds, self._start + 0.001)  # a cue has a length, and none overlap
            times = f"{_clock(self._start)} --> {_clock(seconds)}"
            print(times, escape(self._text, quote=False), "", sep="\n", file=self._file, flush=True)
        self._start, self._text = seconds, text


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
