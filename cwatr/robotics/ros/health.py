"""What the node says of itself on /diagnostics."""

from typing import NamedTuple

from cwatr.robotics.updates import Update
from cwatr.runtime.output.results import UNSURE


class Health(NamedTuple):
    level: str  # the name of a constant of DiagnosticStatus
    message: str

    @classmethod
    def of(cls, latest: Update | None) -> "Health":
        if latest is None:
            return cls("OK", "waiting for frames")
        if latest.result is None:
            return cls("ERROR", str(latest.error))
        if latest.result.reason not in (None, UNSURE):
            return cls("WARN", f"the frames are empty: {latest.result.reason}")
        return cls("OK", "captioning")

    @classmethod
    def of_silence(cls, topic: str, seconds: float, publishers: int) -> "Health":
        return cls(
            "WARN",
            f"no frames on {topic} for {seconds:.0f} s ({publishers} publishers): "
            "check the topic, and the parameters `compressed` and `reliable`",
        )
