"""The server's life: listen, load, serve, and finish what was accepted."""

import asyncio
import logging
import signal
import sys
from contextlib import closing

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cwatr.runtime.options import Options
from cwatr.serve.access import Access
from cwatr.serve.app import App
from cwatr.serve.connection import Connections
from cwatr.serve.limits import Limits
from cwatr.serve.metrics import Metrics
from cwatr.serve.scheduler import Scheduler
from cwatr.serve.workers import Workers

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LONGEST_URL = 1 << 16  # room for the longest lists of names and banned words
_LAST_REPLIES = 2  # seconds for clients to take them


async def serve(
    host: str, port: int, access: Access, limits: Limits, options: Options, count: int | None
) -> None:
    """Until a signal comes, or a worker cannot start."""
    loop, metrics = asyncio.get_running_loop(), Metrics()
    app, stopped = App(access, limits, metrics), asyncio.Event()
    failures: list[Exception] = []

    def stop(failure: Exception | None = None) -> None:
        failures.extend([failure] if failure else [])
        _die_on_signals()
        stopped.set()

    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    runner = web.AppRunner(
        app.web,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        max_line_size=_LONGEST_URL,
        shutdown_timeout=_LAST_REPLIES,
    )
    await runner.setup()
    assert runner.server
    connections = Connections(runner.server, limits, metrics)
    listener = await loop.create_server(connections, host, port, backlog=limits.connections)
    address, port = listener.sockets[0].getsockname()[:2]
    url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    print(f"cwatr: loading the model for {url}", file=sys.stderr)
    with closing(listener), closing(Workers(options, count, limits, metrics)) as workers:
        _die_on_signals()  # nothing is accepted yet, and a download may take minutes
        await asyncio.to_thread(workers.start)
        for number in _SIGNALS:
            loop.add_signal_handler(number, stop)
        device, precision, _ = workers.choice
        facts = {"device": device, "precision": precision, "workers": len(workers.all)}
        app.open(Scheduler(workers, limits.max_waiting, metrics, stop), facts)
        summary = f"{device}, {precision}, workers: {len(workers.all)}"
        print(f"cwatr: ready at {url} ({summary})", file=sys.stderr)
        await stopped.wait()
        listener.close()
        print("cwatr: stopping when the accepted requests are answered", file=sys.stderr)
        await app.drain()
        await runner.cleanup()
    if failures:
        raise failures[0]


def _die_on_signals() -> None:
    """The workers follow, when their pipes close."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A client's invalid HTTP gets a 400. The log would quote it, token and all."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
