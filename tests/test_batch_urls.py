"""URLs: each picture once, no secret anywhere, and servers as they really behave."""

import base64
import logging
import os
import re
import shutil
import sys
import time
from email.utils import formatdate

import pytest
import tenacity
from hypothesis import given
from hypothesis import strategies as st

from cwatr.batch import source_of, web
from cwatr.batch.storage import opened
from tests.batches import (
    all_written,
    counts,
    jpeg,
    pictures,
    records,
    table_of,
    tar,
    tar_of,
    write_files,
)
from tests.isolated import isolated

pytest_plugins = ["tests.batches"]

SECRET = "hunter2"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """Those between tries are noted, and not taken."""
    taken = []
    monkeypatch.setattr(
        web, "Retrying", lambda **options: tenacity.Retrying(sleep=taken.append, **options)
    )
    return taken


def number_in(request):
    return int(re.findall(r"\d+", request.path)[-1])


@pytest.mark.parametrize("pattern", ["get?token=", "get?id=", "a.jpg?secret=", "a.jpg?w="])
def test_each_picture_behind_one_address_has_a_record_that_joins_the_list(
    batch, site, out, pattern
):
    site.answer = lambda request: jpeg(number_in(request))
    urls = [f"{site.url}/{pattern}{n}" for n in range(10)]
    assert [counts(batch(urls)) for _ in range(2)] == [(10, 0, 0), (0, 10, 0)]
    assert pictures(out, "") == {source_of(url): n for n, url in enumerate(urls)}


def test_rows_that_select_equal_pictures_each_have_a_record(batch, site):
    site.answer = lambda _: jpeg(0)
    assert batch([f"{site.url}/thumb.jpg?id={n}" for n in range(3)]).captioned == 3


@pytest.mark.parametrize(
    "query",
    [
        "token={}",
        "never-heard-of={}",
        "X-Amz-Date={0}&X-Amz-Signature={0}",
        "sv=1&se={0}&sig={0}",
        "id=4&Expires={0}&Signature={0}",
    ],
)
def test_a_new_signature_is_not_a_new_picture(batch, site, out, query):
    def urls(signature):
        return [f"{site.url}/{name}?{query.format(signature)}" for name in ("a.jpg", "s.tar")]

    site.answer = lambda request: 403
    assert counts(batch(urls("expired"))) == (0, 0, 2)
    site.answer = lambda request: jpeg(0) if "a.jpg" in request.path else tar_of([1, 2])
    assert counts(batch(urls("first"))) == (3, 0, 0)
    assert counts(batch(urls("second"))) == (0, 3, 0)
    picture, shard = map(source_of, urls("second"))
    assert pictures(out, "") == {picture: 0, f"{shard}::0.jpg": 1, f"{shard}::1.jpg": 2}
    assert batch(urls("one") + urls("two"), out.with_name("both")).captioned == 3


def test_a_replaced_object_is_captioned_again_and_an_unreachable_one_kept(batch, site, out):
    def serve(number):
        bodies = {"/a.jpg": jpeg(number), "/s.tar": tar_of([number])}
        site.answer = lambda request: request.reply(bodies[request.path], ETag=number)

    urls = [f"{site.url}/a.jpg", f"{site.url}/s.tar"]
    for number, expected in ((0, (2, 0, 0)), (0, (0, 2, 0)), (1, (2, 0, 0))):
        serve(number)
        site.requests.clear()
        assert counts(batch(urls)) == expected
        assert site.requests.count("/s.tar") == 1 + number  # a changed one is asked, then read
    site.answer = lambda request: 503
    assert counts(batch(urls[0])) == (0, 1, 0)
    assert pictures(out, site.url) == {"a.jpg": 1, "s.tar::0.jpg": 1}


def test_secrets_reach_the_server_and_nothing_else(batch, site, out, tmp_path, capfd, caplog):
    login = base64.b64encode(f"me:p/@#{SECRET}".encode()).decode()
    bodies = {"/a.jpg": jpeg(0), "/s.tar": tar_of([1]), "/cut.tar": b"?", "/l.txt": b"a.jpg\n"}

    def answer(request):
        is_known = request.headers["Authorization"] == f"Basic {login}"
        return bodies.get(request.path.partition("?")[0], 404) if is_known else 401

    site.answer, host = answer, site.url.removeprefix("http://")
    names = (*bodies, "/none.jpg", "/none.tar", "/none.txt", "/*.png")
    urls = [f"http://me:p/@#{SECRET}@{host}{name}?odd={SECRET}/x#{SECRET}" for name in names]
    wrong = [f"http://{SECRET}@{host}/b.jpg", f"{host}/c.jpg?key={SECRET}", f"me:{SECRET}@{host}/d"]
    write_files(tmp_path, {"list.txt": "\n".join(wrong).encode()})
    caplog.set_level(logging.DEBUG, "httpx2")
    summary = batch([*urls, *wrong, tmp_path / "list.txt", f"nope://x?{SECRET}"], format="txt")
    assert (summary.captioned, summary.errors) == (2, 9)
    assert SECRET not in all_written(out) + "".join(capfd.readouterr()) + caplog.text


@given(st.text("idkey%._-", max_size=9), st.sampled_from(["get", "a.jpg"]))
def test_no_query_value_is_in_a_source(name, path):
    assert SECRET not in source_of(f"https://host.org/{path}?{name}={SECRET}&{SECRET}")


def test_each_status_is_named_and_a_busy_server_is_tried_again(batch, site, out, pauses):
    def answer(request):
        if request.path != "/busy":
            return number_in(request)
        waits = {1: 40, 2: formatdate(time.time() + 100, usegmt=True)}
        if wait := waits.get(site.requests.count("/busy")):
            return request.reply(b"", 429, Retry_After=wait)
        return jpeg(0)

    site.answer = answer
    assert counts(batch(f"{site.url}/busy")) == (1, 0, 0)
    assert pauses == [40, pytest.approx(100, abs=20)]
    batch([f"{site.url}/{status}" for status in (401, 403, 404, 429, 503)])
    assert [x["error"].split(": ")[1] for x in records(out)[:5]] == [
        "HTTP 401 Unauthorized",
        "HTTP 403 Forbidden",
        "HTTP 404 Not Found",
        "HTTP 429 Too Many Requests",
        "HTTP 503 Service Unavailable",
    ]
    assert [site.requests.count(f"/{status}") for status in (403, 404, 503)] == [1, 1, 6]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_broken_download_goes_on(site, has_ranges):
    body = os.urandom(6 << 20)

    def answer(request):
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) * has_ranges
        request.start(len(body) - start, 206 if start else 200, ETag=1)
        request.wfile.write(body[start : len(site.requests) << 20])

    site.answer = answer
    with opened(f"{site.url}/a", timeout=30) as stream:
        assert stream.file.read() == body


def test_a_stall_times_out_and_a_slow_download_does_not(batch_in_processes, site, out):
    def answer(request):
        if request.path == "/stalled.tar":
            request.start(10**6)
            request.wfile.write(tar([("a.txt", b"")])[:600])
            site.closing.wait()
            return
        request.start(len(data := jpeg(0)))
        for start in range(0, len(data), step := len(data) // 14):
            request.wfile.write(data[start : start + step])
            time.sleep(0.2)

    site.answer = answer
    batch_in_processes([f"{site.url}/slow.jpg", f"{site.url}/stalled.tar"], timeout=2)
    assert pictures(out, site.url) == {"slow.jpg": 0, "stalled.tar": None}
    assert "no data for 2 s" in records(out)[1]["error"]


def test_a_query_hides_no_type_and_a_path_is_sent_as_it_is(batch, site, out):
    bodies = {
        "/t.parquet?sig=a/b*": table_of([0]),
        "/get?id=1": tar_of([1]),
        "/get?id=2": table_of([2]),
        "/get?file=l.txt&x=/": b"a%2fb%7E%20c.jpg?s=%2b\n",
        "/a%2fb%7E%20c.jpg?s=%2b": jpeg(3),
    }
    site.answer = lambda request: bodies.get(request.path, 404)
    urls = [site.url + path for path in bodies][:4]
    assert [counts(batch(urls)) for _ in range(2)] == [(4, 0, 0), (0, 4, 0)]
    assert sorted(pictures(out, "").values()) == [0, 1, 2, 3]


def test_file_urls_and_a_glob_over_an_index_page(batch, site, out, tmp_path):
    folder = write_files(tmp_path / "in", {"a.jpg": jpeg(0), "d/s.tar": tar_of([1]), "n.zip": b""})
    assert batch(folder.as_uri()).passed_over_by_kind == {".zip": 1}
    assert pictures(out, folder.as_uri()) == {"a.jpg": 0, "d/s.tar::0.jpg": 1}
    site.answer = lambda request: jpeg(2) if ".jpg" in request.path else b'<a href="b.jpg">'
    batch(f"{site.url}/d/*.jpg")
    assert pictures(out, site.url)["d/b.jpg"] == 2


def test_an_s3_server(tmp_path):
    if not shutil.which("minio"):
        pytest.skip("needs minio on the PATH, where `make test` puts it")
    isolated(sys.executable, "-m", "tests.programs.s3_store", tmp_path)
