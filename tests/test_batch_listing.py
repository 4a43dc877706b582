"""Folders, globs and lists: all that they name is listed, counted or an error."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cwatr.batch.items import PassedOver, Shard
from cwatr.batch.listing import Listing
from tests.batches import counts, jpeg, pictures, tar_of, write_files

pytest_plugins = ["tests.batches"]


def listed(*inputs):
    """Names, after a mark: + for a shard, - for what is passed over, ! for an error."""

    def mark(x):
        return {Shard: "+", PassedOver: "-"}.get(type(x)) or "!" * (x.content is None)

    return sorted(mark(x) + Path(x.source).name for x in Listing(Path("out"), 1)(map(str, inputs)))


def test_folders_globs_and_ranges(tmp_path):
    files = dict.fromkeys(("é.jpg", "s-09.tar", "s-10.tar", "n.zip"), b"")
    folder = write_files(tmp_path / "in [1]", files | {"deep/bare": jpeg(0), "README": b"text"})
    everything = ["+s-09.tar", "+s-10.tar", "-README", "-n.zip", "bare", "é.jpg"]
    assert listed(folder) == listed(tmp_path / "*" / "*") == listed(tmp_path / "**") == everything
    assert listed(folder / "s-{09..10}.tar") == ["+s-09.tar", "+s-10.tar"]
    assert listed(tmp_path / "*.gif") == ["!*.gif"]
    assert listed(tmp_path / "*" / "*.zip") == ["!*.zip", "-n.zip"]


def test_what_is_hidden_is_counted(batch, tmp_path):
    folder = write_files(tmp_path / "in", dict.fromkeys(("a.jpg", "d/.a.jpg", ".d/a.jpg"), jpeg(0)))
    for number, named in enumerate((folder, folder.as_uri())):
        summary = batch(named, tmp_path / str(number))
        assert (summary.captioned, summary.passed_over_by_kind) == (1, {"hidden": 2})


def test_a_list_is_told_from_a_sidecar_and_a_shard_from_a_picture(tmp_path):
    files = {"a.jpg": b"", "a.txt": b"a cat\n", "b.jpg": b"", "b.txt": b"a.jpg\n"}
    write_files(tmp_path, files | {"download": tar_of([0])})
    assert listed(tmp_path / "a.txt", tmp_path / "b.txt") == ["-a.txt", "a.jpg"]
    assert listed(tmp_path / "download") == ["+download"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_as_people_save_and_join_them(tmp_path, encoding):
    (tmp_path / "empty").mkdir()
    halves = ("in/é.jpg\r\n\r\n", f' "{tmp_path}/s.tar"\rempty')
    (tmp_path / "list.txt").write_bytes(b"".join(half.encode(encoding) for half in halves))
    assert listed(tmp_path / "list.txt") == ["!empty", "+s.tar", "é.jpg"]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["a.jpg", "é b.png", "猫.jpg"]), min_size=1, max_size=6),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.data(),
)
def test_a_damaged_list_gives_each_line_that_is_there_or_an_error(names, encoding, end, data):
    whole = "".join(name + end for name in names).encode(encoding)
    cut = data.draw(st.integers(0, len(whole)))

    def found(content):
        """None if the job would have an error: the list's own, or a missing file."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "list.txt").write_bytes(content)
            seen = listed(Path(folder, "list.txt"))
        return seen if {*seen} <= {*names} else None

    assert found(whole + whole) == sorted(2 * names)
    assert found(whole + bytes(cut)) in (None, sorted(names))
    assert found(whole[:cut].ljust(len(whole), b"\0")) in (None, sorted(names))
    there = whole[:cut].decode(encoding, "ignore").splitlines()
    assert found(whole[:cut]) in (None, sorted(there))
    assert found(whole[:cut]) != []


def test_the_error_of_a_whole_input_goes_when_it_is_mended(batch, out, tmp_path):
    inputs = [tmp_path / "unmounted", tmp_path / "list.txt"]
    assert [counts(batch(inputs)) for _ in range(2)] == [(0, 0, 2)] * 2
    write_files(tmp_path, {"unmounted/a.jpg": jpeg(0), "b.jpg": jpeg(1), "list.txt": b"b.jpg"})
    assert counts(batch(inputs)) == (2, 0, 0)
    assert pictures(out, tmp_path) == {"b.jpg": 1, "unmounted/a.jpg": 0}
