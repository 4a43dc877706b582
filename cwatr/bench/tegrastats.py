"""Read the lines that a Jetson's `tegrastats` prints."""

import re
import subprocess
import threading
import time

_RAIL = re.compile(r"\b([A-Z][A-Z0-9_]+) (\d+)mW/")  # the first value; the average lags behind
_STALE_SECONDS = 2.0


def rails(line: str) -> dict[str, float]:
    """Watts by rail."""
    return {name: int(milliwatts) / 1e3 for name, milliwatts in _RAIL.findall(line) if name != "NC"}


class Tegrastats:
    """Runs the program, and keeps its newest line."""

    def __init__(self, program: str) -> None:
        command = [program, "--interval", "50"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self._line, self._read_at, self._started = "", 0.0, threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()
        self._started.wait(3)

    @property
    def line(self) -> str:
        return self._line if time.monotonic() - self._read_at < _STALE_SECONDS else ""

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()

    def _follow(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._line, self._read_at = line, time.monotonic()
                self._started.set()
        self._started.set()
