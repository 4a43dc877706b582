"""Fetching a part of a published weight file, from a hub on loopback that misbehaves."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save

from cwatr import ModelError
from cwatr.runtime.store.files import sha256
from cwatr.runtime.store.hub import published_weights
from tests.test_bundle import python
from tests.tiny import REVISION, published

RANDOM = np.random.default_rng(0)
TOWER = {"a": RANDOM.random((300, 200), np.float32), "b.bias": RANDOM.random(7, np.float32)}
OTHERS = {name: RANDOM.random(90_000, np.float32) for name in ("text.a", "zoo.a")}
FILE = save(OTHERS | {f"vision.{name}": value for name, value in TOWER.items()})
WANTED = b"".join(value.tobytes() for value in TOWER.values())
HEADER = 8 + int.from_bytes(FILE[:8], "little")
SOURCE = {"repository": "a/b", "revision": REVISION, "sha256": sha256(WANTED), "prefix": "vision."}
FETCH = """
import json, sys
from cwatr.runtime.store.hub import published_weights
print(sorted(published_weights(json.loads(sys.argv[1]))))
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        if self.path == f"/a/b/resolve/{REVISION}/model.safetensors":  # as the real hub does
            return self.answer(302, b"", Location="/storage")
        if self.path != "/storage":
            return self.answer(404, b"")
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.answer(*((206, hub.file[first : last + 1]) if hub.has_ranges else (200, hub.file)))

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        is_data = len(body) > HEADER
        body = self.server.fault(body) if is_data else body
        self.server.sent += len(body)
        self.wfile.write(body)
        if is_data:
            self.server.may_close.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.file, server.has_ranges, server.sent, server.fault = FILE, True, 0, lambda body: body
    server.may_close = threading.Event()
    server.may_close.set()
    address = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", address)
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.may_close.set()
    server.shutdown()
    server.server_close()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_only_the_header_and_the_tensors_are_fetched_and_only_once(hub, capsys, monkeypatch):
    np.testing.assert_equal(published_weights(SOURCE), TOWER)
    assert "100%" in capsys.readouterr().err
    monkeypatch.setenv("CWATR_CACHE", "elsewhere")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_equal(published_weights(SOURCE), TOWER)
    assert hub.sent == HEADER + len(WANTED)


def test_connections_that_break_lose_nothing(hub):
    hub.fault = lambda body: body[:70_000]
    np.testing.assert_equal(published_weights(SOURCE), TOWER)
    assert hub.sent == HEADER + len(WANTED)


def test_a_mirror_may_ignore_ranges(hub):
    hub.has_ranges = False
    np.testing.assert_equal(published_weights(SOURCE), TOWER)


def test_twins_share_what_a_killed_download_left(hub, tmp_path):
    def kept():
        return sum(file.stat().st_size for file in tmp_path.rglob("*.partial"))

    hub.fault = lambda body: body[:150_000]
    hub.may_close.clear()
    killed = python(FETCH, json.dumps(SOURCE))
    while killed.poll() is None and kept() < 100_000:
        time.sleep(0.01)
    killed.kill()
    killed.communicate()
    hub.fault, hub.sent = lambda body: body, 0
    hub.may_close.set()
    twins = [python(FETCH, json.dumps(SOURCE)) for _ in range(2)]
    assert [twin.communicate()[0] for twin in twins] == ["['a', 'b.bias']\n"] * 2
    assert 0 < hub.sent < len(WANTED) - 90_000
    assert kept() == 0


@pytest.mark.parametrize("suffix", [".safetensors", ".partial"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data + b"more",
        lambda data: flipped(data, 5),
        lambda data: flipped(data, len(data) - 9),
        lambda data: data.replace(b"[300, 200]", b"[200, 300]"),
    ],
)
def test_a_damaged_copy_is_mended(hub, tmp_path, suffix, damage):
    published_weights(SOURCE)
    (file,) = tmp_path.rglob("*.safetensors")
    data = file.read_bytes()
    assert damage(data) != data
    file.rename(file.with_suffix(suffix)).write_bytes(damage(data))
    np.testing.assert_equal(published_weights(SOURCE), TOWER)


@pytest.mark.parametrize(
    ("served", "message"),
    [
        (flipped(FILE, FILE.index(WANTED) + 99), "does not match its checksum"),
        (FILE[: FILE.index(WANTED) + 99], "ends too soon"),
        (b"<html>Please sign in</html>", "not a safetensors file"),
        (save(OTHERS), "no tensors named vision"),
    ],
    ids=["changed", "short", "page", "other"],
)
def test_a_wrong_file_is_refused_and_does_not_stick(hub, served, message):
    hub.file = served
    with pytest.raises(ModelError, match=message):
        published_weights(SOURCE)
    hub.file = FILE
    np.testing.assert_equal(published_weights(SOURCE), TOWER)


def test_a_missing_repository_and_offline_mode_give_the_remedy(hub, monkeypatch):
    with pytest.raises(ModelError, match=r"404.*cwatr export --out"):
        published_weights(SOURCE | {"repository": "a/c"})
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"offline mode.*cwatr export --out"):
        published_weights(SOURCE)
    assert hub.sent == 0


@pytest.mark.parametrize("cached", [FILE, FILE[:-400_000], b""], ids=["whole", "short", "empty"])
def test_the_whole_file_in_the_hubs_cache_is_used_if_it_is_sound(hub, tmp_path, cached):
    with published(cached, "a/b", tmp_path / "hub", offline=cached == FILE):
        np.testing.assert_equal(published_weights(SOURCE), TOWER)
    assert (hub.sent == 0) == (cached == FILE)
