"""What a job writes, as other tools read it."""

import io
import json
import sys
from functools import partial

import duckdb
import pandas as pd
import pytest
from PIL import Image

from cwatr import Result
from cwatr.batch import ledger
from cwatr.batch.columns import COLUMNS
from tests.batches import jpeg, pictures, tar, tar_of, write_files
from tests.isolated import isolated

pytest_plugins = ["tests.batches"]

LOAD = """
import sys, datasets
for folder in sys.argv[1:]:
    rows = datasets.load_dataset(folder, split="train")
    print(len(rows), sum("cat" in str(row["keywords"]) for row in rows))
"""


@pytest.fixture
def batch(batch, bundle):
    """These tests read the captions."""
    return partial(batch, model=bundle.folder)


def blank():
    Image.new("RGB", (64, 64), "white").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_every_field_of_a_result_has_a_column():
    assert {*Result.__dataclass_fields__} <= {*COLUMNS}


def test_pandas_duckdb_and_datasets_load_a_job(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "COMMIT_SECONDS", 0)  # the first part has only empty lists
    blanks = write_files(tmp_path / "blank", 4 * [blank()])
    others = write_files(tmp_path / "in", {"bad.jpg": b"bad", "s.tar": tar_of([1, 3])})
    outs = [tmp_path / format for format in ("parquet", "jsonl", "coco")]
    for out in outs:
        batch([blanks, others], out, format=out.name)
    table = pd.read_parquet(outs[0]).set_index("source")
    cat = table.loc[f"{others}/s.tar::0.jpg"]
    assert (len(table), table.error.count()) == (7, 1)
    assert (cat["key"], cat.objects[0]["label"], cat.keywords[0]["word"]) == ("0", "cat", "cat")
    for files in (f"{outs[0]}/*.parquet", f"{outs[1]}/*.jsonl"):
        assert duckdb.sql(f"SELECT count(*), count(text) FROM '{files}'").fetchall() == [(7, 6)]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    assert isolated(sys.executable, "-c", LOAD, *outs, **offline).splitlines() == 3 * ["7 1"]


def test_sidecars_replace_and_share_nothing(batch, out, tmp_path):
    files = {"a.jpg": jpeg(1), "a.PNG": jpeg(3), "b.jpg": jpeg(1), "b.txt": b"mine"}
    files |= {"c.jpg": jpeg(1), "blank.png": blank(), "s.tar": tar([("../../up.jpg", jpeg(1))])}
    folder = write_files(tmp_path / "in", files)
    summary = batch(folder, format="txt")
    texts = {path.name: path.read_text() for path in folder.glob("*.txt")}
    assert texts.keys() == {"a.jpg.txt", "a.PNG.txt", "b.txt", "c.txt"}
    assert ("cat" in texts["a.jpg.txt"], "motorcycle" in texts["a.PNG.txt"]) == (True, True)
    assert (texts["b.txt"], summary.sidecars_kept, summary.sidecars_renamed) == ("mine", 1, 2)
    assert len([*out.glob("txt/s.tar-*/*up.jpg.txt")]) == 1

    write_files(folder, {"d.jpg": jpeg(1), "d.txt/in the way": b"", "c.txt": b"edited"})
    summary = batch([folder / "d.jpg", *folder.glob("b.*")], format="txt", overwrite_sidecars=True)
    assert [(folder / name).read_text() for name in ("b.txt", "c.txt")] == [
        texts["c.txt"],
        "edited",
    ]
    assert (summary.captioned, summary.errors, pictures(out, folder)["d.jpg"]) == (0, 1, None)


def test_sidecars_follow_their_pictures_but_edits_stay(batch, out, tmp_path):
    folder = write_files(tmp_path / "in", 3 * [jpeg(1)])
    batch(write_files(folder, {"s.tar": tar_of([1, 1, 1])}), format="txt")
    changes = {"0.jpg": jpeg(3), "1.jpg": blank(), "2.jpg": jpeg(3), "2.txt": b"edited"}
    batch(write_files(folder, changes | {"s.tar": tar_of([3, 7])}), format="txt")
    batch(folder := folder.rename(tmp_path / "moved"), format="txt")
    texts = {path.name: path.read_text() for path in (*folder.glob("*.txt"), *out.glob("txt/*/*"))}
    assert texts.keys() == {"0.txt", "2.txt", "0.jpg.txt", "1.jpg.txt"}
    assert ("motorcycle" in texts["0.txt"], texts["2.txt"]) == (True, "edited")
    assert (texts["0.jpg.txt"], len([*out.glob("txt/*")])) == (texts["0.txt"], 1)


@pytest.mark.parametrize(("other", "is_unique"), [("x.jpg", True), ("42.jpg", False)])
def test_coco_results(batch, out, tmp_path, other, is_unique):
    name = "COCO_val2014_000000000042.jpg"
    folder = write_files(tmp_path / "in", {name: jpeg(1), other: jpeg(0)})
    batch(folder, format="coco")
    results = json.loads((out / "results.json").read_text())
    assert {x["image_id"]: "cat" in x["caption"] for x in results} == {
        42 if is_unique else str(folder / name): True,
        str(folder / other): False,
    }
