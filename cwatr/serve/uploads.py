"""Read the pictures out of a request, within the limits on bytes and time."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from cwatr.serve.limits import MAX_FILES, HttpError, Limits


class Upload(NamedTuple):
    name: str | None  # None for a picture that is the whole body
    content: bytes


class Budget:
    """The bytes that requests hold. They count as they come, so a mere promise takes no room."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.held = limits, 0

    @contextmanager
    def reader(self) -> Iterator["BodyReader"]:
        reader = BodyReader(self)
        try:
            yield reader
        finally:
            self.held -= reader.size


class BodyReader:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._limits, self.size = budget, budget.limits, 0

    async def read(self, request: web.Request) -> list[Upload]:
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise HttpError(415, "send the picture as it is, without a Content-Encoding")
        self._check_size(request.content_length or 0)
        seconds = self._limits.client_timeout
        try:
            body = await asyncio.wait_for(self._body(request), seconds)
        except asyncio.TimeoutError:
            raise HttpError(408, f"the body took more than {seconds} s to arrive") from None
        except (web.RequestPayloadError, HttpProcessingError):
            raise HttpError(400, "the body is not valid HTTP") from None
        if not body:
            raise HttpError(400, "send a picture as the body, or files as multipart/form-data")
        kind, parameters = parse_options_header(request.headers.get("Content-Type", ""))
        if kind == "multipart/form-data":
            return files_in(body, parameters.get("boundary", ""))
        return [Upload(None, body)]

    async def _body(self, request: web.Request) -> bytes:
        chunks = []
        async for chunk in request.content.iter_any():
            self.size += len(chunk)
            self._budget.held += len(chunk)
            self._check_size(self.size)
            if self._budget.held > self._limits.held_bytes:
                raise HttpError(503, "the server holds as many bytes as it can")
            chunks.append(chunk)
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HttpError(413, f"the body is over the limit of {self._limits.max_body_mb} MB")


def files_in(body: bytes, boundary: str) -> list[Upload]:
    files: list[tuple[str, list[bytes]]] = []
    try:
        with PushMultipartParser(boundary) as parser:
            for event in parser.parse(body):
                if isinstance(event, MultipartSegment):
                    if event.filename is None:
                        raise HttpError(400, f"{event.name!r} is no file: controls go in the query")
                    if len(files) == MAX_FILES:
                        raise HttpError(413, f"a request can have at most {MAX_FILES} files")
                    files.append((event.filename, []))
                elif event:
                    files[-1][1].append(event)
    except MultipartError as error:
        raise HttpError(400, f"the form cannot be read ({error.args[0]})") from None
    if not files:
        raise HttpError(400, "the form has no files")
    return [Upload(name, b"".join(chunks)) for name, chunks in files]
