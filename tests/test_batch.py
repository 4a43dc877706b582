"""`cwatr batch`: every input gets one record, whatever happens to the job."""

import errno
import functools
import http.server
import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from cwatr import DeviceError, UsageError
from cwatr.batch import ledger, pool, run_batch
from cwatr.batch.folder import claimed
from cwatr.batch.items import Item, Shard
from cwatr.batch.listing import listing
from cwatr.batch.shards import read_shard
from cwatr.batch.worker import Engine, Setup
from cwatr.runtime.pipeline import Pipeline
from tests.isolated import isolated

OFTEN = "import cwatr.batch.ledger as ledger; ledger.COMMIT_SECONDS = 0; import cwatr.__main__"
POISONED = """
import os, time, cwatr.batch.worker as worker
read = worker.read_frame
def poisoned(path, side):
    if "crash" in os.path.basename(path):
        os.kill(os.getpid(), 11)
    time.sleep(600 * ("hang" in os.path.basename(path)))
    return read(path, side)
worker.read_frame = poisoned
worker.main()
"""


@pytest.fixture(scope="module")
def jpegs(photos):
    """Forty different small pictures."""
    images = [Image.open(path).convert("RGB") for path in photos.values()]
    found = []
    for number in range(40):
        images[number % 6].resize((120 + number, 90)).save(data := io.BytesIO(), "JPEG")
        found.append(data.getvalue())
    return found


@pytest.fixture
def batch(bundle, tmp_path):
    def run(inputs, out="out", **options):
        return run_batch(
            inputs,
            tmp_path / out,
            **{"model": bundle.folder, "device": "cpu", "workers": 1} | options,
        )

    return run


def write_files(folder, contents):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items() if isinstance(contents, dict) else enumerate(contents):
        (folder / (name if isinstance(name, str) else f"{name}.jpg")).write_bytes(data)
    return folder


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def records(out):
    lines = (
        line for part in out.glob("**/*.jsonl") for line in part.read_text("utf-8").splitlines()
    )
    return sorted(map(json.loads, lines), key=lambda record: record["source"])


def names(out):
    return [Path(record["source"]).name + "!" * ("error" in record) for record in records(out)]


def test_records_errors_resume_and_retry(cli, bundle, captioner, jpegs, tmp_path):
    folder = write_files(tmp_path / "in", {"a.jpg": jpegs[0], "b.JPG": b"no", "é.jpg": jpegs[1]})

    def run(*more):
        options = ("--out", folder / "out", "--model", bundle.folder, "--device", "cpu", "--json")
        status, out, _ = cli("batch", folder, folder / "a.jpg", *options, *more)
        return status, *map(json.loads(out).get, ("captioned", "errors"))

    assert run() == (1, 2, 1)
    assert names(folder / "out") == ["a.jpg", "b.JPG!", "é.jpg"]
    assert records(folder / "out")[0] == json.loads(
        json.dumps(captioner.caption(folder / "a.jpg").to_dict())
    )
    write_files(folder, {"b.JPG": jpegs[2], os.fsdecode(b"\xe9.jpg"): jpegs[3]})
    assert run("--workers", 1) == (1, 1, 1)
    assert run("--retry-failed") == (0, 1, 0)
    assert names(folder / "out") == ["\\xe9.jpg", "a.jpg", "b.JPG", "é.jpg"]


def test_kills_at_random_points_change_nothing(batch, bundle, jpegs, tmp_path):
    folder = write_files(tmp_path / "in", [*jpegs[:20], b"bad"])
    write_tar(folder / "s.tar", [(f"{n}.jpg", data) for n, data in enumerate(jpegs[20:])])
    batch(folder, "unbroken", workers=2)
    chance, out, kills = random.Random(0), tmp_path / "out", 0
    while True:
        options = ("--out", out, "--model", bundle.folder, "--workers", chance.randint(1, 2))
        command = map(
            str, [sys.executable, "-c", OFTEN, "batch", folder, "--device", "cpu", *options]
        )
        job = subprocess.Popen([*command], start_new_session=True, stderr=subprocess.DEVNULL)
        wanted = len([*out.glob(".state/*.keys")]) + chance.randint(1, 2)
        while job.poll() is None and len([*out.glob(".state/*.keys")]) < wanted:
            time.sleep(0.0005)  # the keys come just before their part, which is the worst moment
        if job.poll() is not None:
            break
        time.sleep(chance.choice([0, 0, 0.05]))
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
        kills += 1
    assert kills >= 3
    assert records(out) == records(tmp_path / "unbroken")


def test_a_full_disk_loses_nothing(batch, jpegs, tmp_path, monkeypatch):
    folder, syncs = write_files(tmp_path / "in", jpegs[:12]), iter(range(99))

    def fsync(_):
        if next(syncs) >= 4:  # the manifest, a part with its keys, and the next one's keys
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "COMMIT_SECONDS", 0)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            batch(folder)
    assert (batch(folder).already_done, names(tmp_path / "out")) == (4, sorted(os.listdir(folder)))


def test_a_crash_or_hang_costs_one_record(batch, jpegs, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "WORKER", f"exec({POISONED!r})")
    folder = write_files(
        tmp_path / "in", dict.fromkeys(("a.jpg", "crash.jpg", "hang.jpg", "z.jpg"), jpegs[0])
    )
    assert batch(folder, timeout=4).errors == 2
    assert names(tmp_path / "out") == ["a.jpg", "crash.jpg!", "hang.jpg!", "z.jpg"]
    assert [x["error"].split(": ")[-1] for x in records(tmp_path / "out")[1:3]] == [
        "it died with status -11",
        "it took over 4 s",
    ]


def test_a_gpu_out_of_memory_gets_smaller_batches(bundle, jpegs, monkeypatch):
    engine, real = Engine(Setup({"model": bundle.folder, "device": "cpu"}, 1)), Pipeline.run

    def answer(self, frames, request):
        if len(frames) > 2:
            raise DeviceError("cudaMalloc failed: out of memory")
        return real(self, frames, request)

    monkeypatch.setattr(Pipeline, "run", answer)
    engine.batch_size = 32
    done = engine([Item({"source": str(n)}, data) for n, data in enumerate(jpegs[:9])])
    assert (engine.batch_size, [x["size"][0] for x in done.records]) == (2, [*range(120, 129)])


def test_ranks_share_the_work_and_may_change_in_number(batch, jpegs, tmp_path):
    folder = write_files(tmp_path / "in", jpegs[:12])
    counts = [
        batch(folder, rank=rank, world_size=size).captioned
        for rank, size in ((0, 3), (0, 2), (1, 2))
    ]
    assert (sum(counts), names(tmp_path / "out")) == (12, sorted(os.listdir(folder)))


def test_other_settings_and_overlapping_jobs_are_refused(batch, tmp_path):
    batch([])
    with pytest.raises(UsageError, match="detail was 'normal'"):
        batch([], detail="rich")
    settings = json.loads((tmp_path / "out/batch.json").read_text())["settings"]
    assert "min_score" not in settings  # so jobs from before that control resume
    batch([], out="sure", min_score=0.5)
    with pytest.raises(UsageError, match=r"min_score was 0\.5"):
        batch([], out="sure")
    with claimed(tmp_path / "out", settings, 0, 2):
        batch([], rank=1, world_size=2)
        for share in ({}, {"rank": 0, "world_size": 2}):
            with pytest.raises(UsageError, match=r"another job \(rank 0 of 2\)"):
                batch([], **share)
    with pytest.raises(UsageError, match="holds other files"):
        batch([], out=".")


def test_shards_are_resumed_whole_or_in_part(batch, jpegs, tmp_path, monkeypatch):
    shard = write_tar(tmp_path / "s.tar", [(f"{n}.jpg", data) for n, data in enumerate(jpegs[:12])])
    monkeypatch.setattr(ledger, "COMMIT_SECONDS", 0)
    batch(shard)
    whole = records(tmp_path / "out")
    next(part for part in tmp_path.glob("out/part-*") if "::0.jpg" in part.read_text()).unlink()
    assert (batch(shard).captioned, records(tmp_path / "out")) == (4, whole)
    monkeypatch.setattr(pool, "read_shard", None)  # a finished one is not opened
    assert batch(shard).already_done == 12


def test_a_shard_that_is_mended_loses_its_error(batch, jpegs, tmp_path):
    shard = write_tar(tmp_path / "s.tar", [("a.jpg", jpegs[0]), ("b.jpg", jpegs[1])])
    whole = shard.read_bytes()
    shard.write_bytes(whole[: whole.index(b"b.jpg") + 99])
    assert [batch(shard).errors for _ in range(2)] == [1, 1]
    shard.write_bytes(whole)
    summary = batch(shard)
    assert (summary.captioned, summary.already_done, summary.errors) == (1, 1, 0)
    assert not list((tmp_path / "out").glob("errors-*"))
    assert len(records(tmp_path / "out")) == 2
    away = shard.rename(tmp_path / "away")
    assert batch(shard).errors == 1
    away.rename(shard)
    assert batch(shard).errors == 0


def test_webdataset_keys_duplicates_and_truncation(jpegs, tmp_path):
    members = [
        ("d.1/a.left.jpg", jpegs[0]),
        ("d.1/a.json", b"{}"),
        ("b.jpg", b"1"),
        ("b.jpg", b"2"),
        ("c.png", b"3"),
    ]
    whole = write_tar(tmp_path / "s.tar", members).read_bytes()
    *items, _ = read_shard(Shard(str(tmp_path / "s.tar")))
    assert [(x.fields["key"], x.content) for x in items] == [
        ("d.1/a", jpegs[0]),
        ("b", b"1"),
        ("b", None),
        ("c", b"3"),
    ]
    assert "duplicate" in items[2].fields["error"]
    for cut in (0, 700, whole.index(b"c.png"), whole.index(b"c.png") + 99):
        (tmp_path / "s.tar").write_bytes(whole[:cut])
        *before, last = read_shard(Shard(str(tmp_path / "s.tar")))
        assert (before, "truncated" in last.fields["error"]) == (items[: 3 * (cut > 700)], True)


def test_parquet_in_and_out(batch, jpegs, tmp_path):
    (folder := tmp_path / "in").mkdir()
    images = [{"bytes": jpegs[1], "path": None}, None]
    pq.write_table(pa.table({"image": images, "id": [7, 8]}), folder / "hub.parquet")
    pq.write_table(pa.table({"url": ["x"]}), folder / "00000.parquet")  # img2dataset's
    write_tar(folder / "00000.tar", [("000.jpg", jpegs[3])])
    batch(folder, format="parquet")
    assert batch(folder, format="parquet", retry_failed=True).captioned == 0
    rows = sorted(
        pq.read_table([*tmp_path.glob("out/*.parquet")]).to_pylist(), key=lambda x: x["key"]
    )
    assert [(x["key"], x["objects"] and x["objects"][0]["label"]) for x in rows] == [
        ("000", "motorcycle"),
        ("7", "cat"),
        ("8", None),
    ]
    assert "no picture" in rows[2]["error"]


def test_sidecars_replace_and_share_nothing(batch, jpegs, tmp_path):
    files = {
        "a.jpg": jpegs[1],
        "a.PNG": jpegs[3],
        "b.jpg": jpegs[1],
        "b.txt": b"mine",
        "c.jpg": jpegs[1],
    }
    folder = write_files(tmp_path / "in", files)
    write_tar(folder / "s.tar", [("../../escape.jpg", jpegs[1])])
    summary = batch(folder, format="txt")
    texts = {path.name: path.read_text() for path in folder.glob("*.txt")}
    assert texts.keys() == {"a.jpg.txt", "a.PNG.txt", "b.txt", "c.txt"}
    assert ("cat" in texts["a.jpg.txt"], "motorcycle" in texts["a.PNG.txt"]) == (True, True)
    assert (texts["b.txt"], summary.sidecars_kept, summary.sidecars_renamed) == ("mine", 1, 2)
    assert len([*tmp_path.glob("out/txt/s.tar-*/*escape.jpg.txt")]) == 1
    write_files(folder / "d.txt", {})  # a folder is in the way
    inputs = [write_files(folder, {"d.jpg": jpegs[1]}) / "d.jpg", *folder.glob("b.*")]
    batch(inputs, "again", format="txt", overwrite_sidecars=True)
    assert (folder / "b.txt").read_text() == texts["c.txt"]
    assert names(tmp_path / "again") == ["b.jpg", "d.jpg!"]


def test_coco_results(batch, jpegs, tmp_path):
    folder = write_files(
        tmp_path / "in", {"COCO_val2014_000000000042.jpg": jpegs[1], "x.jpg": jpegs[0]}
    )
    batch(folder, format="coco")
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert {x["image_id"]: "cat" in x["caption"] for x in results} == {
        42: True,
        str(folder / "x.jpg"): False,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lists_globs_and_ranges(tmp_path, encoding):
    folder = write_files(
        tmp_path / "in [1]", dict.fromkeys(("é.jpg", "s-09.tar", "s-10.tar", "n.txt"), b"")
    )
    (tmp_path / "list.txt").write_bytes(
        f'in [1]/é.jpg\r\n\r\n "{folder}/s-09.tar"\r\n'.encode(encoding)
    )

    def listed(given):
        units = listing([str(given)], tmp_path / "out")
        return sorted(
            Path(x.location if isinstance(x, Shard) else x.content or "!").name for x in units
        )

    assert listed(tmp_path / "list.txt") == ["s-09.tar", "é.jpg"]
    assert listed(folder) == listed(tmp_path / "*" / "*") == ["s-09.tar", "s-10.tar", "é.jpg"]
    assert listed(folder / "s-{09..10}.tar") == ["s-09.tar", "s-10.tar"]
    assert listed(tmp_path / "*.gif") == ["!"]


def test_remote_inputs_and_their_secrets(batch, jpegs, tmp_path):
    folder = write_files(tmp_path / "site", jpegs[:1])
    write_tar(folder / "s.tar", [("m.jpg", jpegs[1])])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://me:hunter2@127.0.0.1:{server.server_port}"
        batch([f"{site}/0.jpg?token=hunter2", f"{site}/s.tar", f"{site}/x.jpg", folder.as_uri()])
        server.shutdown()
    assert names(tmp_path / "out") == ["0.jpg", "s.tar::m.jpg", "0.jpg", "s.tar::m.jpg", "x.jpg!"]
    assert "hunter2" not in json.dumps(records(tmp_path / "out"))


def test_a_ray_cluster_that_loses_a_node(batch, bundle, jpegs, tmp_path):
    folder = write_files(tmp_path / "in", [*jpegs[:4], b"bad"])
    for shard in range(9):
        write_tar(folder / f"{shard}.tar", [(f"{n}.jpg", jpegs[4 * shard + n]) for n in range(4)])
    batch(folder, "unbroken", workers=2)
    script = Path(__file__).parent / "programs" / "ray_cluster.py"
    scratch = Path(f"/tmp/ray-{os.getpid()}")  # a socket's path must be short
    try:
        arguments = (folder, tmp_path / "out", bundle.folder)
        ray = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(scratch), "HOME": str(tmp_path)}
        out = isolated(sys.executable, script, *arguments, **ray)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    assert "lost a node with work left" in out
    assert records(tmp_path / "out") == records(tmp_path / "unbroken")
