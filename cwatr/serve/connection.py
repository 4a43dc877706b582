"""What aiohttp leaves open: a deadline for a request's headers, and the number of connections."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import cast

from cwatr.serve.limits import Limits
from cwatr.serve.metrics import Metrics

_LINGER = 1  # seconds; to close on a client that still sends would lose the reply


class Connections:
    """The listener's protocol factory."""

    def __init__(
        self, http: Callable[[], asyncio.Protocol], limits: Limits, metrics: Metrics
    ) -> None:
        self.http, self.limits, self.metrics = http, limits, metrics
        self.open: set[Connection] = set()

    def __call__(self) -> "Connection":
        return Connection(self)


class Connection(asyncio.Protocol):
    """Passes everything on to aiohttp's protocol, until it refuses the client."""

    def __init__(self, connections: Connections) -> None:
        self._all, self._http = connections, connections.http()
        self._deadline: asyncio.TimerHandle | None = None
        self._unanswered = self._refused = False
        self.is_done = False  # it has had its last reply

    @contextmanager
    def handling(self) -> Iterator[None]:
        """While a request is handled, the time is the server's."""
        self._cancel_deadline()
        try:
            yield
        finally:
            self._await_request()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        if len(self._all.open) >= self._all.limits.connections:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the server has too many connections")
        else:
            self._all.open.add(self)
            self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.open.discard(self)
        self._cancel_deadline()
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._refused:
            self._unanswered = True
            self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()

    def _await_request(self) -> None:
        self._unanswered = False
        if self in self._all.open:
            self._set_deadline(self._all.limits.client_timeout, self._expire)

    def _expire(self) -> None:
        if self._unanswered and not (self.is_done or self._transport.is_closing()):
            seconds = self._all.limits.client_timeout
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, f"the request took more than {seconds} s")
        else:  # it is idle, or does not read its reply
            self._transport.abort()

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        self._refused, body = True, json.dumps({"error": cause}) + "\n"
        head = [f"HTTP/1.1 {status.value} {status.phrase}", "Connection: close", "Retry-After: 1"]
        head += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
        self._transport.write("\r\n".join([*head, "", body]).encode())
        self._all.metrics.requests.labels(status.value).inc()
        self._set_deadline(_LINGER, self._transport.abort)

    def _set_deadline(self, seconds: float, action: Callable[[], None]) -> None:
        self._deadline = asyncio.get_running_loop().call_later(seconds, action)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
