"""Read an HTTP resource as a stream that survives busy servers and broken connections."""

import io
import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx2
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from cwatr.batch.items import ReadError
from cwatr.batch.kinds import HEAD_BYTES
from cwatr.batch.sources import digest_of
from cwatr.runtime.addresses import Url

BACKOFF = wait_random_exponential(multiplier=1, min=0.5, max=30)
LONGEST_RETRY_AFTER = 300  # seconds
_BUSY = (408, 425, 429, *range(500, 600))
_TRIES_IF_BUSY, _TRIES_IF_BROKEN, _TRIES_IF_STALLED = 6, 3, 2

T = TypeVar("T")

# httpx2 logs each whole URL. This silences it for our requests alone.
_is_ours: ContextVar[bool] = ContextVar("is_ours", default=False)
logging.getLogger("httpx2").addFilter(lambda _: not _is_ours.get())


class _TransientError(ReadError):
    def __init__(self, cause: str, tries: int, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.tries, self.retry_after = tries, retry_after


class Download(io.RawIOBase):
    """`timeout` limits each silence, not the whole download. Byte ranges are used if offered."""

    def __init__(self, url: Url, timeout: float, retry: bool) -> None:
        self._url, self._timeout, self._retry = url, timeout, retry
        self._response: httpx2.Response | None = None
        self._blocks: Iterator[bytes] = iter(())
        self._block = memoryview(b"")
        self._received = self._repeated = 0  # the latter: bytes to skip after starting again
        self._version: str | None = None
        self._is_encoded = False
        headers = self._with_retries(self._connect).headers
        # A date has whole seconds, so it proves nothing about a file from this very second.
        is_sure = "etag" in headers or self._version not in ("", headers.get("date"))
        self.stamp = digest_of(f"{self._version} {headers.get('content-length')}") * is_sure

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._block = self._block or memoryview(self._with_retries(self._receive))
        # The first read must show what kind of file it is, however the network has cut it up.
        while 0 < self._received < HEAD_BYTES and (more := self._with_retries(self._receive)):
            self._block = memoryview(bytes(self._block) + more)
        count = min(len(buffer), len(self._block))
        buffer[:count], self._block = self._block[:count], self._block[count:]
        return count

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _connect(self) -> httpx2.Response:
        headers = {"Accept-Encoding": "identity"}
        if self._received and not self._is_encoded:
            headers["Range"] = f"bytes={self._received}-"
        user, _, password = map(unquote, self._url.credentials.partition(":"))
        request = _client().build_request(
            "GET", self._url.address + self._url.query, headers=headers, timeout=self._timeout
        )
        mark = _is_ours.set(True)
        try:
            login = (user, password) if self._url.credentials else None
            self._response = response = _client().send(request, stream=True, auth=login)
        finally:
            _is_ours.reset(mark)
        _check_status(response)
        version = response.headers.get("etag") or response.headers.get("last-modified", "")
        if self._version not in (None, version):
            raise ReadError("it changed on the server while it was read")
        self._version, self._is_encoded = version, "content-encoding" in response.headers
        self._repeated = 0 if response.status_code == 206 else self._received
        self._blocks = response.iter_bytes()
        return response

    def _receive(self) -> bytes:
        if self._response is None:
            self._connect()
        for whole in self._blocks:
            block, self._repeated = whole[self._repeated :], max(0, self._repeated - len(whole))
            if block:
                self._received += len(block)
                return block
        return b""

    def _disconnect(self) -> None:
        if self._response:
            self._response.close()
        self._response = None

    def _with_retries(self, step: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return step()
            except Exception as error:
                self._disconnect()
                raise _translated(error, self._timeout) from None  # its text may hold the URL

        return Retrying(
            retry=retry_if_exception_type(_TransientError),
            stop=lambda state: not self._retry or state.attempt_number >= _error(state).tries,
            wait=lambda state: max(BACKOFF(state), _error(state).retry_after),
            reraise=True,
        )(attempt)


@cache
def _client() -> httpx2.Client:
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))  # they would pile up
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=64)
    return httpx2.Client(follow_redirects=True, cookies=no_cookies, limits=limits)


def _error(state: RetryCallState) -> _TransientError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, _TransientError)
    return error


def _check_status(response: httpx2.Response) -> None:
    if response.is_success:
        return
    status = response.status_code
    cause = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    if status not in _BUSY:
        raise ReadError(cause)
    asked = response.headers.get("retry-after", "").strip()
    date = parsedate_tz(asked)
    seconds = float(asked) if asked.isdecimal() else mktime_tz(date) - time.time() if date else 0
    if seconds > LONGEST_RETRY_AFTER:
        raise ReadError(f"{cause} (the server asks for a pause of {seconds:.0f} s)")
    raise _TransientError(cause, _TRIES_IF_BUSY, seconds)


def _translated(error: Exception, timeout: float) -> ReadError:
    if isinstance(error, ReadError):
        return error
    if isinstance(error, httpx2.TimeoutException):
        return _TransientError(f"timed out: no data for {timeout:g} s", _TRIES_IF_STALLED)
    if isinstance(error, httpx2.ConnectError):
        reason: BaseException | None = error
        while reason and not isinstance(reason, OSError):
            reason = reason.__cause__ or reason.__context__
        cause = f"cannot connect ({getattr(reason, 'strerror', None) or 'no answer'})"
        is_unknown = isinstance(reason, socket.gaierror) and reason.errno != socket.EAI_AGAIN
        is_final = is_unknown or isinstance(reason, ssl.SSLCertVerificationError)
        return ReadError(cause) if is_final else _TransientError(cause, _TRIES_IF_BROKEN)
    if isinstance(error, httpx2.NetworkError | httpx2.RemoteProtocolError):
        return _TransientError("the connection broke", _TRIES_IF_BROKEN)
    return ReadError(f"the request failed ({type(error).__name__})")
