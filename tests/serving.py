"""A real `cwatr serve` on a free port of loopback, and a plain client for it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse

CAPTION = "/v1/caption"


class Server:
    def __init__(self, process):
        self.process = process
        self.port = int(process.stderr.readline().rpartition(":")[2])
        self.url = f"http://127.0.0.1:{self.port}"

    def await_line(self, word):
        line = self.process.stderr.readline()
        assert word in line, line

    def call(self, path=CAPTION, body=None, headers=None):
        """The status, and the reply as JSON if it is that."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            return _content(connection.getresponse())

    def begin(self, data):
        """A connection on which these bytes were sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection

    def metric(self, name, headers=None):
        text = self.call("/metrics", headers=headers)[1]
        return float(re.search(rf"^{re.escape(name)} (.*)", text, re.MULTILINE)[1])


@contextmanager
def running(*arguments, before="", **environment):
    """`before` is Python that runs first. The model is still loading."""
    program = f"{before}\nfrom cwatr.cli.main import main\nraise SystemExit(main())"
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--device", "cpu"]
    with subprocess.Popen(
        [*command, *map(str, arguments)],
        env=os.environ | {"CWATR_TOKEN": ""} | environment,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield Server(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def head(length, *more):
    lines = [f"POST {CAPTION} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *more]
    return "\r\n".join([*lines, "", ""]).encode()


def reply_on(connection):
    with connection, HTTPResponse(connection) as reply:
        reply.begin()
        return _content(reply)


def form(files):
    """The body and headers that a browser sends for these names and contents."""
    start = '--edge\r\nContent-Disposition: form-data; name="file"; filename="{}"\r\n\r\n'
    parts = (start.format(name.replace('"', "%22")).encode() + x + b"\r\n" for name, x in files)
    return b"".join(parts) + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def _content(reply):
    text = reply.read().decode()
    return reply.status, json.loads(text) if "json" in reply.headers["Content-Type"] else text
