"""Tars and Parquet files: every picture is read, or the shard has an error."""

import bz2
import gzip
import io
import lzma
import random
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cwatr.batch.items import Shard, ShardEnd
from cwatr.batch.shards import read_shard
from cwatr.runtime.errors import DataError
from tests.batches import counts, jpeg, pictures, tar, tar_of, write_files

pytest_plugins = ["tests.batches"]

A, B, C = (b"\xff\xd8\xff" + letter for letter in (b"a", b"b", b"c"))  # they start like a JPEG
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress]


def read(data, name="s.tar"):
    """The pictures by name, and what was passed over or else the shard's error."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(data)
        *items, last = read_shard(Shard(name, str(path)), timeout=1)
    found = {item.source.removeprefix(f"{name}::"): item.content for item in items}
    assert len(found) == len(items)
    return found, last.passed_over if isinstance(last, ShardEnd) else last.fields["error"]


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def test_members_are_known_by_name_or_content(tmp_path):
    members = {"d.1/a.left.jpg": b"?", "0.image": A, "1": B, "a.json": b"{}", "b.txt": b"BMW"}
    data = tar([*members.items(), ("._a.jpg", b"?"), ("1", C)])
    assert read(data) == (
        {"d.1/a.left.jpg": b"?", "0.image": A, "1": B, "1#2": C},
        {".json": 1, ".txt": 1, "hidden": 1},
    )
    write_files(tmp_path, {"s.tar": data})
    *items, _ = read_shard(Shard("s", str(tmp_path / "s.tar")), timeout=1)
    assert [item.fields["key"] for item in items] == ["d.1/a", "0", "1", "1"]


def test_a_shard_without_pictures_is_an_error():
    assert "no pictures are in this shard (only 1 .zip)" in read(tar([("a.zip", b"PK")]))[1]
    assert "no pictures" in read(tar([]))[1]
    assert "no pictures" in read(parquet({"jpg": pa.array([None], "binary")}), "s.parquet")[1]
    assert "give paths or URLs in a .txt" in read(parquet({"url": ["x"]}), "s.parquet")[1]


@pytest.mark.parametrize("record", [512, 10240, 1 << 16, 1 << 20])
def test_a_tar_may_have_any_usual_record_size(record):
    blocks = tar([("a.jpg", A)])[:2048]
    data = blocks + bytes(-len(blocks) % record)
    assert read(data + data) == ({"a.jpg": A, "a.jpg#2": A}, {})


SIZES = st.lists(st.lists(st.integers(0, 3000), min_size=1, max_size=3), min_size=1, max_size=3)


def tars(sizes):
    """Archives, and all their pictures. Each is longer than a tar's padding, even compressed."""
    noise = random.Random(0).randbytes
    contents = [[A + noise(12_000 + size) for size in each] for each in sizes]
    archives = [
        tar(x for n, data in enumerate(each) for x in ((f"{n}.json", b"{}"), (f"{n}.jpg", data)))
        for each in contents
    ]
    return archives, [data for each in contents for data in each]


@settings(max_examples=20)
@given(SIZES, st.sampled_from(COMPRESSORS), st.floats(0, 1))
def test_joined_tars_and_compressed_streams_are_read_whole(sizes, compress, place):
    archives, contents = tars(sizes)
    data = b"".join(archives)
    cut = int(place * len(data))
    found, passed_over = read(compress(data[:cut]) + compress(data[cut:]))
    assert (list(found.values()), passed_over) == (contents, {".json": len(contents)})


@settings(max_examples=100)
@given(SIZES, st.sampled_from(COMPRESSORS[:2]), st.data())
def test_a_damaged_tar_gives_all_its_pictures_or_an_error(sizes, compress, data):
    archives, contents = tars(sizes)
    *before, last = map(compress, archives)
    cut = data.draw(st.integers(1, len(last)) | st.sampled_from(range(0, len(last), 512)))

    def found(tail):
        """None if the shard has an error."""
        items, end = read(b"".join([*before, tail]))
        return None if isinstance(end, str) else list(items.values())

    assert found(last[: cut or 1]) in (None, contents)
    assert found(last + bytes(cut)) in (None, contents)
    assert found(last + b"x" * (cut or 1)) is None
    # A tar has no checksum of its contents: a picture's own cut end is for its decoder to find.
    for tail in (last[:cut].ljust(len(last), b"\0"), last[: cut or 1] + last):
        assert (items := found(tail)) is None or len(items) >= len(contents)


def test_a_picture_that_ends_in_a_hole_is_not_captioned():
    data = tar_of(range(12))
    cut = data.index(jpeg(2)) + 900
    found, error = read(data[:cut].ljust(len(data), b"\0"))
    assert (list(found), "unfinished download" in error) == (["0.jpg", "1.jpg"], True)


CELL = pa.struct({"bytes": pa.binary(), "path": pa.string()})
LAYOUTS = {
    "bytes": ({"data": [A, None, b""]}, {"0": A}, {"empty row": 2}),
    "cell": ({"image": pa.array([{"bytes": A}, None], CELL)}, {"0": A}, {"empty row": 1}),
    "list": (
        {"images": [[{"bytes": A}, {"bytes": B}], []]},
        {"0/0": A, "0/1": B},
        {"empty row": 1},
    ),
    "large": ({"x": pa.array([[A]], pa.large_list(pa.large_binary()))}, {"0/0": A}, {}),
    "lists in a cell": ({"x": [{"bytes": [A, B], "path": None}]}, {"0/0": A, "0/1": B}, {}),
    "nested": ({"x": [[{"role": "user", "image": {"bytes": A}}]]}, {"0/0/image": A}, {}),
    "dictionary": ({"jpg": pa.array([A, A]).dictionary_encode()}, {"0": A, "1": A}, {}),
    "two": ({"before": [A], "after": [B]}, {"0/before": A, "0/after": B}, {}),
    "mask": ({"image": [A], "mask": [B], "md5": [b"?"]}, {"0": A, "0/mask": B}, {"other cell": 1}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_parquet_layouts(layout):
    columns, *expected = LAYOUTS[layout]
    assert [*read(parquet(columns), "s.parquet")] == expected


@given(st.lists(st.sampled_from([A, B, C, None]), min_size=1, max_size=40), st.data())
def test_a_damaged_table_gives_all_its_rows_or_an_error(rows, data):
    options = {"row_group_size": data.draw(st.integers(1, 40))}
    whole = parquet({"image": [*rows, A]}, write_page_index=data.draw(st.booleans()), **options)
    expected = {str(n): row for n, row in enumerate([*rows, A]) if row}
    found, passed_over = read(whole, "s.parquet")
    assert (found, passed_over.get("empty row", 0)) == (expected, rows.count(None))
    cut = data.draw(st.integers(5, len(whole) - 1))
    for damaged in (
        whole[:cut],
        whole[:cut].ljust(len(whole), b"\0"),
        whole + bytes(cut),
        whole + whole,
        whole[:cut] + whole,
        whole + bytes(cut) + whole,
    ):
        assert isinstance(read(damaged, "s.parquet")[1], str)


def test_paths_in_a_table_and_tables_of_addresses(batch, out, tmp_path):
    cells = pa.array([{"path": "files/cat"}, {"path": "none.jpg"}], CELL)
    files = {
        "00000.parquet": parquet({"url": ["x"]}),
        "00000.tar": tar_of([3]),
        "hub.parquet": parquet({"image": cells, "id": [7, 8]}),
    }
    folder = write_files(tmp_path / "in", files | {"files/cat": jpeg(1)})
    inputs = [folder / name for name in files]
    assert batch(inputs).passed_over_by_kind == {"table of addresses": 1}
    expected = {"00000.tar::0.jpg": 3, "hub.parquet::0": 1, "hub.parquet::1": None}
    assert pictures(out, folder) == expected
    write_files(folder, {"files/cat": jpeg(7), "none.jpg": jpeg(2)})
    summary = batch(inputs)
    assert (counts(summary), summary.passed_over) == ((2, 1, 0), 1)
    assert pictures(out, folder) == expected | {"hub.parquet::0": 7, "hub.parquet::1": 2}
    with pytest.raises(DataError, match="no pictures"):
        batch(inputs[0], tmp_path / "alone")
