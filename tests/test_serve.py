"""`cwatr serve`, called over HTTP on loopback."""

import io
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openapi_spec_validator
import psutil
import pytest
from PIL import Image

from cwatr.serve.limits import MAX_FILES
from tests.serving import CAPTION, form, head, reply_on, running, until
from tests.tiny import RELEASED

TINY = (RELEASED / "data" / "images" / "1.png").read_bytes()
BEARER = "Authorization: Bearer sesame"
TOKEN = dict([BEARER.split(": ")])
# Its pictures can crash a worker, or hold one for as long as a file exists.
RIGGED = f"""
import os, signal, time
from cwatr.batch.worker import main
from cwatr.serve import engine

def read_frame(picture, side, real=engine.read_frame):
    if isinstance(picture, bytes) and picture == b"crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if isinstance(picture, bytes) and picture == b"hold":
        picture = {TINY!r}
        hold()
    return real(picture, side)

def hold():
    while os.path.exists(os.environ["GATE"]):
        time.sleep(0.01)

engine.read_frame = read_frame
hold()
main()
"""


@pytest.fixture(scope="module")
def server(bundle):
    limits = "--max-body-mb 1 --max-megapixels 2 --client-timeout 2 --allow-host robot.test"
    with running("--model", bundle.folder, "--workers", 2, *limits.split()) as server:
        server.await_line("ready")
        yield server


@pytest.fixture(scope="module")
def cat(photos):
    return photos["cat"].read_bytes()


def record(result, source=None):
    return json.loads(json.dumps(result.to_dict() | {"source": source}))


def test_a_reply_is_the_record_of_the_caption_command(server, photos, bundle, cli):
    flags = "--detail rich --ban cat --ban kitten --n-best 2 --min-object-score 0.1".split()
    query = "detail=rich&banned=cat&banned=kitten&n_best=2&min_object_score=0.1"
    _, out, _ = cli("caption", photos["cat"], "--json", "--model", bundle.folder, *flags)
    expected = json.loads(out) | {"source": None}
    assert server.call(f"{CAPTION}?{query}", photos["cat"].read_bytes()) == (200, expected)


def test_concurrent_clients_get_their_own_pictures_and_controls(server, captioner, photos):
    def call(path, words):
        return server.call(f"{CAPTION}?max_words={words}", path.read_bytes())

    paths, limits = [*photos.values()], [4, 20] * 3
    with ThreadPoolExecutor(6) as clients:
        replies = [*clients.map(call, paths, limits)]
    results = (captioner.caption(x, max_words=n) for x, n in zip(paths, limits, strict=True))
    assert replies == [(200, record(result)) for result in results]


def test_a_form_gives_a_list_and_a_bad_file_spoils_no_other(server, captioner, cat):
    good = record(captioner.caption(cat), name := 'é; "a"; <b>.png')
    assert server.call(CAPTION, *form([(name, cat)])) == (200, [good])
    status, reply = server.call(CAPTION, *form([("half.png", cat[:5000]), (name, cat)]))
    assert status == 422
    assert reply["error"].startswith("half.png: damaged or truncated")
    assert reply["results"] == [{"source": "half.png", "error": reply["error"]}, good]


def test_a_path_or_a_url_is_no_picture(server, photos):
    for text in (str(photos["cat"]), f"{server.url}/health"):
        status, reply = server.call(body=text.encode())
        assert (status, reply["error"][:13]) == (422, "not a picture")
    assert server.call(CAPTION, *form([(str(photos["cat"]), b"")]))[0] == 422


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("model=base", "unknown parameter 'model'"),
        ("beams=many", "beams must be a whole number"),
        ("min_score=nan", "min_score must be from 0 to 1"),
        ("detail=rich&detail=plain", "more than once"),
        ("required=qzqzq", "does not know the required word"),
        ("names=@names.txt", "only the command line"),
        ("names=forklift", "has no lexicon"),
    ],
)
def test_wrong_controls(server, query, cause):
    status, reply = server.call(f"{CAPTION}?{query}", TINY)
    assert status == 400
    assert cause in reply["error"]


def test_wrong_bodies(server):
    body, headers = form([("a.png", TINY)])
    assert server.call(body=b"")[0] == 400
    assert server.call(CAPTION, body[:-20], headers)[0] == 400
    assert server.call(CAPTION, body, {"Content-Type": "multipart/form-data"})[0] == 400
    assert server.call(CAPTION, body.replace(b'; filename="a.png"', b""), headers)[0] == 400
    assert server.call(CAPTION, TINY, {"Content-Encoding": "gzip"})[0] == 415
    assert [server.call(path)[0] for path in (CAPTION, "/page.html")] == [405, 404]


def test_limits_on_size(server):
    assert reply_on(server.begin(head(10**6 + 1)))[0] == 413  # before any of the body
    assert server.call(body=iter([bytes(10**6), b"1"]))[0] == 413  # of no stated length
    assert server.call(CAPTION, *form([("a", b"")] * (MAX_FILES + 1)))[0] == 413
    Image.new("1", (2000, 1001)).save(file := io.BytesIO(), "PNG")
    too_large = {"error": "larger than the limit of 2 megapixels"}
    assert server.call(body=file.getvalue()) == (413, too_large)


def test_slow_clients_time_out_and_hold_only_so_many_bytes(server):
    idle, headers = server.begin(b""), server.begin(head(10)[:-4])
    bodies = [server.begin(head(10**6) + bytes(900_000)) for _ in range(9)]
    assert sorted(reply_on(each)[0] for each in bodies) == [408] * 8 + [503]
    assert reply_on(headers)[0] == 408
    with idle:
        assert idle.recv(1) == b""
    assert server.call(body=bytes(10**6))[0] == 422  # their bytes are free again


def test_other_origins_and_host_names(server):
    for headers, status in [
        ({"Origin": server.url}, 200),
        ({"Host": "Robot.test:80"}, 200),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.test", "Origin": "http://other.test"}, 403),
    ]:
        assert server.call(CAPTION, TINY, headers)[0] == status


def test_the_description_is_valid_and_fits_the_replies(server, cat):
    openapi_spec_validator.validate(description := server.call("/openapi.json")[1])
    responses = description["paths"][CAPTION]["post"]["responses"]
    for request in ([cat], form([("a", cat)]), [b"?"], form([("a", cat), ("b", b"?")])):
        status, reply = server.call(CAPTION, *request)
        schema = responses[str(status)]["content"]["application/json"]["schema"]
        jsonschema.validate(reply, schema | {"components": description["components"]})


def test_a_life_with_a_token_a_crash_a_full_queue_and_sigterm(tmp_path):
    def send(picture):
        return server.begin(head(len(picture), BEARER) + picture)

    def await_metric(name, value):
        until(lambda: server.metric(f"cwatr_{name}", TOKEN) == value)

    (gate := tmp_path / "gate").touch()
    before = f"from cwatr.batch import process; process.WORKER = {f'exec({RIGGED!a})'!a}"
    flags = "--model", RELEASED / "bundle", "--workers", 1, "--max-waiting", 2
    with running(*flags, before=before, CWATR_TOKEN="sesame", GATE=str(gate)) as server:
        assert server.call("/health") == (503, {"status": "loading"})
        assert reply_on(send(TINY))[0] == 503
        gate.unlink()
        server.await_line("ready")
        assert server.call("/health")[1]["status"] == "ready"
        assert server.call(body=TINY)[0] == server.call("/metrics")[0] == 401
        status, expected = reply_on(send(TINY))
        assert status == 200

        crash, innocent = send(b"crash"), send(TINY)
        cause = "the worker failed on this picture: it died with status -9"
        assert reply_on(crash) == (422, {"error": cause})
        assert reply_on(innocent) == (200, expected)
        for _ in range(2):
            server.await_line("a worker failed")

        gate.touch()
        held = send(b"hold")
        await_metric("batch_pictures_count", 4)
        sending = server.begin(head(len(TINY), BEARER) + TINY[:9])
        waiting, leaving = send(TINY), send(TINY)
        await_metric("waiting_pictures", 2)
        assert reply_on(send(TINY))[0] == 503
        leaving.close()
        await_metric("waiting_pictures", 1)

        workers = psutil.Process(server.process.pid).children()
        late = server.begin(b"")
        await_metric('requests_total{status="503"}', 2)
        os.killpg(server.process.pid, signal.SIGTERM)  # to the workers too, as systemd does
        server.await_line("stopping")
        late.sendall(head(len(TINY), BEARER) + TINY)
        assert reply_on(late) == (503, {"error": "the server is stopping"})
        sending.sendall(TINY[9:])
        gate.unlink()
        assert [*map(reply_on, (held, waiting, sending))] == [(200, expected)] * 3
        assert server.process.wait(60) == 0
        assert server.process.stderr.read() == ""
        assert not any(worker.is_running() for worker in workers)


def test_a_model_that_cannot_load_ends_the_server(tmp_path):
    with running("--model", tmp_path) as server:
        server.await_line(str(tmp_path))
        assert server.process.wait(60) == 1
