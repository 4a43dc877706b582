"""Jobs that version 0.2.0 wrote, with its default model, and that were killed inside b.tar.

They ran on `inputs_in(/tmp/released-job-inputs)` with a commit after each chunk. The one in JSON
Lines also had `urls_at(http://127.0.0.1:8123)`. The one in Parquet had `--precision fp32`, whose
boxes differ least between processors.
"""

import json
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from cwatr import UsageError
from cwatr.batch import source_of
from cwatr.runtime.store import registry
from tests.batches import counts, jpeg, pictures, records, tar_of, write_files

pytest_plugins = ["tests.batches"]

JOBS = Path(__file__).parent / "released" / "batch"
LOCAL = {"loose/0.jpg": 0, "loose/1.jpg": 1, "loose/bad.jpg": None}
LOCAL |= {f"a.tar::{n}.jpg": 2 + n for n in range(2)} | {f"b.tar::{n}.jpg": 4 + n for n in range(8)}


def inputs_in(root):
    files = {"loose/0.jpg": jpeg(0), "loose/1.jpg": jpeg(1), "loose/bad.jpg": b"bad"}
    write_files(root, files | {"a.tar": tar_of([2, 3]), "b.tar": tar_of(range(4, 12))})
    for path in root.rglob("*"):
        os.utime(path, (0, 0))
    return [root / name for name in ("loose", "a.tar", "b.tar")]


def urls_at(site):
    queries = ("12.jpg?key=hunter2", "13.jpg?X-Amz-Signature=1", "get?token=14", "get?token=15")
    return [f"{site}/{query}" for query in queries]


def serve(request):
    return jpeg(int(re.search(r"\d+", request.path)[0]))


@pytest.fixture
def batch(batch, bundle):
    return partial(batch, model=bundle.folder)


@pytest.fixture
def job(out, site, tmp_path):
    """The one in JSON Lines, as if it had run on this test's folder and server."""
    shutil.copytree(JOBS / "jsonl", out)
    for part in out.glob("*.jsonl"):
        text = part.read_text().replace("/tmp/released-job-inputs", str(tmp_path / "in"))
        part.write_text(text.replace("http://127.0.0.1:8123", site.url))
    site.answer = serve
    return [*urls_at(site.url), *inputs_in(tmp_path / "in")]


def test_the_same_command_finishes_it_with_its_own_model(
    job, cli, batch, bundle, out, tmp_path, monkeypatch
):
    before = {x["size"][0]: x | {"source": ""} for x in records(out) if "size" in x}
    monkeypatch.delenv("CWATR_MODEL")
    monkeypatch.setitem(registry.MODELS, "other", registry.NamedModel("other", "no files"))
    monkeypatch.setattr(registry, "DEFAULT_MODEL", "other")
    monkeypatch.setattr(registry.NamedModel, "cache", bundle.folder)
    status, printed, _ = cli("batch", *job, "--out", out, "--threads", 1, "--json")
    assert (status, json.loads(printed)["errors"]) == (1, 1)  # bad.jpg
    remote = {source_of(url): 12 + n for n, url in enumerate(job[:4])}
    assert pictures(out, tmp_path / "in") == LOCAL | remote
    after = {x["size"][0]: x | {"source": ""} for x in records(out) if "size" in x}
    del before[120 + 14]  # it shared a name with 15, so it is captioned again to tell them apart
    assert (len(before), before.items() <= after.items()) == (10, True)
    assert json.loads(printed)["captioned"] in (5, 6)  # 14 may differ by processor
    assert not any(b"hunter2" in path.read_bytes() for path in out.rglob("*.*") if path.is_file())
    assert counts(batch(job)) == (0, 17, 1)


def test_a_picture_that_was_replaced_since_is_captioned_again(job, batch, out, tmp_path):
    write_files(tmp_path / "in", {"loose/0.jpg": jpeg(20), "a.tar": tar_of([21])})
    for part in out.glob("*.jsonl"):
        os.utime(part, (1, 1))
    batch(job[4:])
    expected = LOCAL | {"loose/0.jpg": 20, "a.tar::0.jpg": 21}
    del expected["a.tar::1.jpg"]
    assert {x: n for x, n in pictures(out, tmp_path / "in").items() if "://" not in x} == expected


def test_parquet_is_migrated_and_resumes_from_another_folder(cli, batch, out, tmp_path):
    shutil.copytree(JOBS / "parquet", out)
    before = records(out)
    with pytest.raises(UsageError, match="with --format parquet and with --precision fp32"):
        batch([])
    assert cli("batch", "--migrate", "--out", out)[0] == 0
    table = pd.read_parquet(out).dropna(subset="text").sort_values("source")
    assert [{x["word"]: x["score"] for x in each} for each in table.keywords] == [
        x["keywords"] for x in before if "text" in x
    ]
    assert (records(out), len(table)) == (before, 7)
    summary = batch(inputs_in(tmp_path / "in"), format="parquet", precision="fp32")
    assert (counts(summary), pictures(out, tmp_path / "in")) == ((5, 7, 1), LOCAL)
