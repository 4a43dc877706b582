"""A job follows its inputs when they are replaced or moved, and never has a picture twice."""

import os
import shutil

import pytest

from cwatr.batch import fetching, ledger, pool
from cwatr.batch.parts import parts_in
from tests.batches import counts, jpeg, pictures, records, tar_of, write_files

pytest_plugins = ["tests.batches"]

MIXED = {"a.jpg": 0, "bad.jpg": None, "d/a.jpg": 1, "e/a.jpg": 0}
MIXED |= {"s.tar::0.jpg": 2, "s.tar::1.jpg": 3}


@pytest.fixture
def folder(tmp_path):
    files = {"a.jpg": jpeg(0), "bad.jpg": b"bad", "d/a.jpg": jpeg(1), "e/a.jpg": jpeg(0)}
    return write_files(tmp_path / "in", files | {"s.tar": tar_of([2, 3])})


def test_what_is_finished_is_not_opened(batch, folder, monkeypatch):
    batch(folder)
    os.utime(folder / "a.jpg")
    os.utime(folder / "s.tar")
    assert counts(batch(folder)) == (0, 6, 1)
    monkeypatch.setattr(pool, "read_shard", None)
    monkeypatch.setattr(fetching, "local_stamp", None)
    assert counts(batch(folder)) == (0, 6, 1)


def test_a_part_that_is_deleted_is_done_again(batch, out, tmp_path, monkeypatch):
    folder = write_files(tmp_path / "in", {"s.tar": tar_of(range(12))})
    monkeypatch.setattr(ledger, "COMMIT_SECONDS", 0)
    batch(folder)
    whole = records(out)
    parts_in(out)[1].unlink()
    assert (counts(batch(folder)), records(out)) == ((4, 8, 0), whole)
    for index in out.glob(".state/*.index"):
        index.unlink()
    assert (counts(batch(folder)), records(out)) == ((0, 12, 0), whole)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_replaced_pictures_and_shards(batch, folder, out, format):
    padded = {"a.jpg": jpeg(0).ljust(9000), "s.tar": tar_of([2, 3, 4])}
    batch(write_files(folder, padded), format=format)
    times = {name: (folder / name).stat() for name in padded}
    replacements = {"a.jpg": jpeg(6).ljust(9000), "s.tar": tar_of([2, 9]), "d/a.jpg": b"bad"}
    write_files(folder, replacements)
    for name, old in times.items():  # as `cp -p` does
        os.utime(folder / name, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert counts(batch(folder, format=format)) == (2, 3, 2)
    assert pictures(out, folder) == MIXED | {"a.jpg": 6, "d/a.jpg": None, "s.tar::1.jpg": 9}


def test_a_kill_before_the_old_record_goes_leaves_no_duplicate(batch, folder, out, monkeypatch):
    batch(folder)
    write_files(folder, {"a.jpg": jpeg(6)})
    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "_edit", lambda *_: set())
        batch(folder)
    assert len(records(out)) == 7
    assert counts(batch(folder)) == (0, 6, 1)
    assert pictures(out, folder) == MIXED | {"a.jpg": 6}


def test_a_shard_that_is_mended_loses_its_error(batch, out, tmp_path):
    whole = tar_of(range(10))
    cut = whole.index(b"3.jpg")
    shard = write_files(tmp_path, {"s.tar": whole[:cut].ljust(len(whole), b"\0")}) / "s.tar"
    assert [counts(batch(shard)) for _ in range(2)] == [(3, 0, 1), (0, 3, 1)]
    shard.write_bytes(whole)
    assert counts(batch(shard)) == (7, 3, 0)
    away = shard.rename(tmp_path / "away")
    assert batch(shard).errors == 1
    away.rename(shard)
    assert counts(batch(shard)) == (0, 10, 0)
    assert pictures(out, tmp_path) == {f"s.tar::{n}.jpg": n for n in range(10)}


@pytest.mark.parametrize(("world_size", "format"), [(1, "jsonl"), (3, "parquet")])
def test_a_moved_folder_keeps_its_records(batch, folder, out, tmp_path, world_size, format):
    write_files(folder, {"cut.tar": tar_of([4, 5])[:-9000]})
    batch(folder, format=format)
    before, moved = pictures(out, folder), shutil.copytree(folder, tmp_path / "elsewhere")
    shutil.rmtree(folder)
    shares = [{"rank": rank, "world_size": world_size} for rank in range(world_size)]
    assert sum(batch(moved, format=format, **share).captioned for share in shares) == 0
    assert pictures(out, moved) == before
    assert all(x["error"].startswith(x["source"]) for x in records(out) if "error" in x)


def test_a_second_path_to_a_folder_adds_nothing(batch, folder, out, tmp_path):
    batch(folder)
    (tmp_path / "link").symlink_to(folder)
    assert counts(batch(tmp_path / "link")) == (0, 6, 1)
    assert pictures(out, folder) == MIXED


def test_other_pictures_of_the_same_names_and_copies_are_no_move(batch, out, tmp_path):
    batch(write_files(tmp_path / "first", [jpeg(0), jpeg(1)]))
    shutil.rmtree(tmp_path / "first")
    write_files(tmp_path / "second", [jpeg(2), jpeg(1)])
    write_files(tmp_path / "third", [jpeg(2), jpeg(1)])
    batch([tmp_path / "second", tmp_path / "third"])
    expected = {f"{name}/{n}.jpg": 2 - n for name in ("second", "third") for n in (0, 1)}
    assert pictures(out, tmp_path) == expected | {"first/0.jpg": 0}
