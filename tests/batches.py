"""Inputs, a job runner and a web server for the tests of `cwatr batch`."""

import functools
import http.server
import io
import json
import os
import tarfile
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cwatr.batch import process, run_batch
from cwatr.batch.parts import parts_in, read_part
from cwatr.batch.worker import Engine, Fetch, Setup
from tests.tiny import RELEASED

MODEL = RELEASED / "bundle"  # tiny, for the tests that do not read the captions


@functools.cache
def jpeg(number):
    """Its width is 120 + number. Number 1 is a cat, and 3 a motorcycle."""
    from skimage import data

    name = "astronaut.png chelsea.png coffee.png motorcycle_left.png rocket.jpg camera.png".split()
    image = Image.open(Path(data.__file__).parent / name[number % 6]).convert("RGB")
    image.resize((120 + number, 90)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_files(folder, contents):
    """From a dictionary, or from a list, which gives 0.jpg, 1.jpg and so on."""
    named = contents.items() if isinstance(contents, dict) else enumerate(contents)
    for name, data in named:
        path = folder / (name if isinstance(name, str) else f"{name}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return folder


def tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def tar_of(numbers):
    return tar((f"{place}.jpg", jpeg(number)) for place, number in enumerate(numbers))


def all_written(out):
    files = [path for path in out.rglob("*") if path.is_file()]
    return "".join(f"{path} {path.read_text()}" for path in files)


def table_of(numbers):
    pq.write_table(pa.table({"image": [*map(jpeg, numbers)]}), file := io.BytesIO())
    return file.getvalue()


def records(out):
    found = (record for part in parts_in(out) for record in read_part(part))
    return sorted(found, key=lambda record: record["source"])


def pictures(out, below):
    """Each record's source, and the number of the `jpeg` that it describes; None for an error."""
    found = [
        (x["source"].removeprefix(f"{below}/"), x["size"][0] - 120 if "size" in x else None)
        for x in records(out)
    ]
    assert len(dict(found)) == len(found), "a source has two records"
    return dict(found)


def counts(summary):
    return summary.captioned, summary.already_done, summary.errors


@functools.cache
def _engine(options):
    return Engine(Setup(json.loads(options), 1))


class InProcess:
    """In place of a worker process, whose start would take most of each test's time."""

    alive = True

    def __init__(self, place):
        self._engine = _engine(json.dumps(place.setup.options, default=os.fspath))

    def call(self, request, timeout):
        return self._engine.fetch(request) if isinstance(request, Fetch) else self._engine(request)

    def kill(self):
        pass


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def batch_in_processes(out):
    def run(inputs, out=out, **options):
        defaults = {"model": MODEL, "device": "cpu", "workers": 1, "threads": 1}
        return run_batch(inputs, out, **defaults | options)

    return run


@pytest.fixture
def batch(batch_in_processes, monkeypatch):
    monkeypatch.setattr(process, "Process", InProcess)
    return batch_in_processes


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        reply = self.server.answer(self)
        if isinstance(reply, int):
            self.reply(b"", reply)
        elif reply is not None:
            self.reply(reply)

    def reply(self, body, status=200, **headers):
        self.start(len(body), status, **headers)
        self.wfile.write(body)

    def start(self, length, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": length} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def site(monkeypatch):
    """Set `answer` to a function from the request to a body, a status, or None if it replies."""
    monkeypatch.setenv("no_proxy", "*")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.handle_error = lambda *_: None  # clients hang up on purpose
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
