"""The routes."""

import asyncio
import base64
import hashlib
import json
import re
import time
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.exposition import choose_encoder

from cwatr.runtime.errors import CwatrError, UsageError
from cwatr.serve.access import Access
from cwatr.serve.connection import Connection
from cwatr.serve.engine import Failure, Outcome
from cwatr.serve.limits import HttpError, Limits
from cwatr.serve.metrics import Metrics
from cwatr.serve.openapi import CAPTION_PATH, description
from cwatr.serve.query import read_query
from cwatr.serve.scheduler import Scheduler
from cwatr.serve.uploads import Budget, Upload

_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
_HEADERS_OF = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class App:
    def __init__(self, access: Access, limits: Limits, metrics: Metrics) -> None:
        self._access, self._budget, self._metrics = access, Budget(limits), metrics
        self._scheduler: Scheduler | None = None
        self._health: dict[str, Any] = {"status": "loading"}
        self._accepted, self._idle = 0, asyncio.Event()
        self._page = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        self.web = web.Application(middlewares=[self._guard])
        self.web.add_routes(
            [
                web.post(CAPTION_PATH, self._caption),
                web.get("/", self._get_page),
                web.get("/health", self._get_health),
                web.get("/metrics", self._get_metrics),
                web.get("/openapi.json", self._get_description),
            ]
        )

    def open(self, scheduler: Scheduler, facts: Mapping[str, Any]) -> None:
        self._scheduler, self._health = scheduler, {"status": "ready", **facts}

    async def drain(self) -> None:
        """Refuse new requests, and wait for the others, also those that are still being sent."""
        self._scheduler, self._health = None, {"status": "stopping"}
        if self._accepted:
            await self._idle.wait()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        start = time.perf_counter()
        if not request.transport:
            raise asyncio.CancelledError  # the client has left
        connection = request.transport.get_protocol()
        assert isinstance(connection, Connection)
        with connection.handling():
            try:
                self._access.check(request.path, request.headers)
                response = await handler(request)
            except HttpError as error:
                response = _json({"error": str(error)}, error.status)
            except CwatrError as error:
                response = _json(
                    {"error": str(error)}, 400 if isinstance(error, UsageError) else 500
                )
            except web.HTTPClientError as error:  # no such route
                response = _json({"error": f"{error.reason}: see /openapi.json"}, error.status)
                if allowed := error.headers.get("Allow"):
                    response.headers["Allow"] = allowed
        response.headers.update(_HEADERS | _HEADERS_OF.get(response.status, {}))
        if not request.content.is_eof():  # the rest of the body may never come
            response.force_close()
            connection.is_done = True
        if request.path == CAPTION_PATH:
            self._metrics.requests.labels(response.status).inc()
            if response.status == 200:
                self._metrics.seconds.observe(time.perf_counter() - start)
        return response

    async def _caption(self, request: web.Request) -> web.Response:
        query = read_query(request.query.items())
        if not (scheduler := self._scheduler):
            raise HttpError(503, f"the server is {self._health['status']}")
        scheduler.check_room()  # before any time goes into the body
        self._accepted += 1
        self._idle.clear()
        try:
            with self._budget.reader() as reader:
                uploads = await reader.read(request)
                outcomes = await scheduler.caption(query, [each.content for each in uploads])
        finally:
            self._accepted -= 1
            if not self._accepted:
                self._idle.set()
        records = [*map(_record, uploads, outcomes)]
        is_form = uploads[0].name is not None
        for record, outcome in zip(records, outcomes, strict=True):
            if isinstance(outcome, Failure):
                others = {"results": records} if is_form else {}
                return _json({"error": record["error"], **others}, outcome.status)
        return _json(records if is_form else records[0])

    async def _get_page(self, _: web.Request) -> web.Response:
        headers = {"Content-Security-Policy": _policy(self._page)}
        return web.Response(text=self._page, content_type="text/html", headers=headers)

    async def _get_health(self, _: web.Request) -> web.Response:
        return _json(self._health, 200 if self._scheduler else 503)

    async def _get_metrics(self, request: web.Request) -> web.Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self._metrics.registry), headers={"Content-Type": kind})

    async def _get_description(self, _: web.Request) -> web.Response:
        return _json(description())


def _record(upload: Upload, outcome: Outcome) -> dict[str, Any]:
    if isinstance(outcome, Failure):
        cause = f"{upload.name}: {outcome.cause}" if upload.name else outcome.cause
        return {"source": upload.name, "error": cause}
    return outcome | {"source": upload.name}


def _json(content: object, status: int = 200) -> web.Response:
    return web.json_response(text=json.dumps(content) + "\n", status=status)


def _policy(page: str) -> str:
    """The page may run its own script and style, show the user's file, and call this server."""
    rules = ["default-src 'none'", "connect-src 'self'", "img-src blob: data:"]
    for kind, text in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        rules.append(f"{kind}-src 'sha256-{digest}'")
    return "; ".join([*rules, "base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"])
