"""What the server takes from its clients, and how it refuses the rest."""

from dataclasses import dataclass

MAX_FILES = 64  # in one request
PICTURE_SECONDS = 60  # after which a worker counts as hung
_BODIES_HELD, _IDLE_CONNECTIONS = 8, 512


@dataclass(frozen=True)
class Limits:
    max_body_mb: int = 32
    max_megapixels: int = 64
    max_waiting: int = 128  # pictures that no worker has taken yet
    client_timeout: int = 20  # seconds for a request's headers, and again for its body

    @property
    def body_bytes(self) -> int:
        return self.max_body_mb * 10**6

    @property
    def held_bytes(self) -> int:
        """Of all requests together."""
        return self.body_bytes * _BODIES_HELD

    @property
    def connections(self) -> int:
        return self.max_waiting + _IDLE_CONNECTIONS


class HttpError(Exception):
    """Its text is shown to the client."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status
