"""The server's rules, with no model."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwatr import UsageError
from cwatr.serve.access import Access
from cwatr.serve.connection import Connections
from cwatr.serve.limits import HttpError, Limits
from cwatr.serve.metrics import Metrics
from cwatr.serve.query import CONTROLS, read_query
from cwatr.serve.scheduler import Scheduler
from cwatr.serve.uploads import files_in
from tests.serving import form


def status_of(access, path="/v1/caption", **headers):
    try:
        access.check(path, {name.replace("_", "-"): x for name, x in headers.items()})
    except HttpError as error:
        return error.status
    return 200


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.test"])
def test_other_addresses_need_a_token_or_a_decision(host):
    with pytest.raises(UsageError, match="CWATR_TOKEN"):
        Access(host)
    assert status_of(Access(host, no_token=True), Host="192.0.2.1:80") == 200
    assert status_of(Access(host, no_token=True), Host="other.test") == 403
    assert status_of(Access(host, "key"), Host="other.test", Authorization="bearer key") == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_none(host):
    for name in ("localhost:8000", "127.0.0.1", "[::1]:8000"):
        assert status_of(Access(host), Host=name, Origin=f"http://{name}") == 200
    link = {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}
    assert [status_of(Access(host), path, **link) for path in ("/", "/metrics")] == [200, 403]


@given(st.text().filter(lambda text: text.strip() != "key"))
def test_no_other_token_opens(text):
    assert status_of(Access("::1", "key"), Authorization=f"Bearer {text}") == 401


@given(st.lists(st.tuples(st.sampled_from([*CONTROLS]), st.text() | st.sampled_from("0128"))))
def test_a_query_is_refused_or_can_name_a_batch(parameters):
    try:
        query = read_query(parameters)
    except UsageError:
        return
    assert {query} == {read_query(sorted(parameters, key=lambda each: each[0]))}


NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n%\\"))


@given(st.lists(st.tuples(NAMES, st.binary()), min_size=1, max_size=4), st.integers(3))
def test_a_form_is_read_whole_or_refused(files, cut):
    body, _ = form(files)
    assert files_in(body, "edge") == files
    with pytest.raises(HttpError):
        files_in(body[:-cut], "edge")


def test_batches_form_only_while_workers_are_busy_and_never_mix_controls():
    chunks, gate = [], threading.Event()

    def run(_, work):
        chunks.append(work)
        gate.wait(60)
        if work.query == "wrong":
            raise UsageError("no such word")
        return [f"{work.query}{picture}" for picture in work.pictures]

    async def main():
        workers = SimpleNamespace(lanes=[SimpleNamespace(alive=True)], batch_size=3, run=run)
        scheduler = Scheduler(workers, 6, Metrics(), print)
        queries = ["a", "a", "b", "wrong", "a", "a", "a", "b"]
        calls = (scheduler.caption(query, [number]) for number, query in enumerate(queries))
        replies = asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0)
        gate.set()
        return [type(x) if isinstance(x, Exception) else x[0] for x in await replies]

    assert asyncio.run(main()) == ["a0", "a1", "b2", UsageError, "a4", "a5", "a6", HttpError]
    assert [work.pictures for work in chunks] == [[0], [1, 4, 5], [2], [3], [6]]
    assert [work.overlapped for work in chunks] == [False, True, True, True, False]


def test_one_connection_too_many_is_told_so():
    async def main():
        written, limits = [], Limits()
        connections = Connections(asyncio.Protocol, limits, Metrics())
        for _ in range(limits.connections + 1):
            connections().connection_made(SimpleNamespace(write=written.append, abort=print))
        return written

    (reply,) = asyncio.run(main())
    assert reply.startswith(b"HTTP/1.1 503 ")
