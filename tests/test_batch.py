"""`cwatr batch` as processes: every input gets one record, whatever happens to the job."""

import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import pytest

from cwatr import DeviceError, UsageError
from cwatr.batch import ledger, process
from cwatr.batch.folder import claimed, stored_settings
from cwatr.batch.items import Item
from cwatr.batch.worker import Engine, Setup
from cwatr.runtime.pipeline import Pipeline
from tests.batches import MODEL, counts, jpeg, pictures, records, tar, tar_of, write_files

pytest_plugins = ["tests.batches"]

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


def test_records_errors_resume_and_retry(cli, batch, bundle, captioner, tmp_path):
    folder = write_files(tmp_path / "in", {"a.jpg": jpeg(0), "b.JPG": b"no", "c.zip": b"PK"})

    def run(*more):
        options = ("--out", folder / "out", "--model", bundle.folder, "--device", "cpu", "--json")
        status, out, _ = cli("batch", folder, folder / "a.jpg", *options, "--threads", 1, *more)
        return status, json.loads(out)

    status, summary = run()
    assert (status, summary["repeated"], summary["passed_over_by_kind"]) == (1, 1, {".zip": 1})
    assert pictures(folder / "out", folder) == {"a.jpg": 0, "b.JPG": None}
    assert records(folder / "out")[0] == json.loads(
        json.dumps(captioner.caption(folder / "a.jpg").to_dict())
    )
    assert [run(*more)[1]["already_done"] for more in ((), ["--retry-failed"])] == [2, 1]
    write_files(folder, {"b.JPG": jpeg(2), os.fsdecode(b"\xe9.jpg"): jpeg(3)})
    assert run()[0] == 0
    assert pictures(folder / "out", folder) == {"\\xe9.jpg": 3, "a.jpg": 0, "b.JPG": 2}


def test_kills_at_random_points_change_nothing(batch, out, tmp_path):
    folder = write_files(tmp_path / "in", [*map(jpeg, range(14)), b"bad"])
    write_files(folder, {"s.tar": tar_of(range(14, 28))})
    batch(folder, tmp_path / "unbroken")
    chance, kills = random.Random(0), 0
    while True:
        options = ("--out", out, "--model", MODEL, "--workers", chance.randint(1, 2))
        command = map(
            str, [sys.executable, "-c", OFTEN, "batch", folder, "--device", "cpu", *options]
        )
        job = subprocess.Popen([*command], start_new_session=True, stderr=subprocess.DEVNULL)
        wanted = len([*out.glob(".state/*.index")]) + chance.randint(2, 3)
        while job.poll() is None and len([*out.glob(".state/*.index")]) < wanted:
            time.sleep(0.0005)  # an index comes just before its part, which is the worst moment
        if job.poll() is not None:
            break
        time.sleep(chance.choice([0, 0, 0.05]))
        os.killpg(job.pid, signal.SIGKILL)
        job.wait()
        kills += 1
    assert kills >= 2
    assert records(out) == records(tmp_path / "unbroken")


def test_a_full_disk_loses_nothing(batch, out, tmp_path, monkeypatch):
    folder, syncs = write_files(tmp_path / "in", map(jpeg, range(12))), iter(range(99))
    batch([])

    def fsync(_):
        if next(syncs) >= 3:  # a part with its index, and the next one's index
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "COMMIT_SECONDS", 0)
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            batch(folder)
    assert counts(batch(folder)) == (8, 4, 0)
    assert pictures(out, folder) == {f"{n}.jpg": n for n in range(12)}


def test_a_crash_or_hang_costs_one_record(batch_in_processes, out, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "WORKER", f"exec({POISONED!r})")
    names = ("a.jpg", "crash.jpg", "hang.jpg", "z.jpg")
    folder = write_files(tmp_path / "in", dict.fromkeys(names, jpeg(0)))
    assert counts(batch_in_processes(folder, timeout=4)) == (2, 0, 2)
    assert [x["error"].split(": ")[-1] for x in records(out)[1:3]] == [
        "it died with status -11",
        "it took over 4 s",
    ]
    assert counts(batch_in_processes(folder, timeout=4)) == (0, 4, 2)


def test_a_gpu_out_of_memory_gets_smaller_batches(monkeypatch):
    engine, real = Engine(Setup({"model": MODEL, "device": "cpu"}, 1)), Pipeline.run

    def run(self, frames, request, overlapped):
        if len(frames) > 2:
            raise DeviceError("cudaMalloc failed: out of memory")
        return real(self, frames, request)

    monkeypatch.setattr(Pipeline, "run", run)
    engine.batch_size = 32
    done = engine([Item({"source": str(n)}, jpeg(n)) for n in range(9)])
    assert (engine.batch_size, [x.fields["size"][0] for x in done.items]) == (2, [*range(120, 129)])


def test_a_pipe_among_the_pictures_is_an_error(batch, out, tmp_path):
    folder = write_files(tmp_path / "in", [jpeg(0)])
    names = ("found.jpg", "shard.tar", "list.txt", "plain")
    for name in names:
        os.mkfifo(folder / name)
    batch([folder, folder / "list.txt", folder / "plain"])
    assert pictures(out, folder) == {"0.jpg": 0} | dict.fromkeys(names)
    assert all("a pipe" in record["error"] for record in records(out)[1:])


def test_other_alphabets_in_an_ascii_locale_and_a_list_on_standard_input(batch, out, tmp_path):
    files = {"é.jpg": jpeg(0), "猫.jpg": jpeg(1), "ü.tar": tar([("ñ.jpg", jpeg(2))])}
    folder = write_files(tmp_path / "ça", files)
    options = ("--out", out, "--model", MODEL, "--format", "txt", "--workers", 1)
    subprocess.run(
        [*map(str, (sys.executable, "-m", "cwatr", "batch", "-", folder, *options))],
        input=f"{folder}/猫.jpg\n".encode(),
        env=os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"},
        check=True,
    )
    assert pictures(out, folder) == {"é.jpg": 0, "猫.jpg": 1, "ü.tar::ñ.jpg": 2}
    assert (folder / "猫.txt").read_text() == records(out)[-1]["text"] + "\n"
    assert counts(batch(folder, format="txt")) == (0, 3, 0)


def test_ranks_share_the_work_and_may_change_in_number(batch, out, tmp_path):
    folder = write_files(tmp_path / "in", map(jpeg, range(12)))
    shares = ((0, 3), (0, 2), (1, 2))
    assert sum(batch(folder, rank=x, world_size=size).captioned for x, size in shares) == 12
    assert pictures(out, folder) == {f"{n}.jpg": n for n in range(12)}


def test_a_refusal_to_resume_names_the_remedy(batch, out, tmp_path):
    batch([], banned=["hot dog"], min_score=0.5)
    remedy = "with --detail normal and with --ban 'hot dog' and without --max-words and with --min-"
    with pytest.raises(UsageError, match=f"run this {remedy}score 0.5.*another --out"):
        batch([], detail="rich", max_words=9)
    with pytest.raises(UsageError, match="holds other files"):
        batch([], tmp_path)


def test_overlapping_jobs_are_refused(batch, out):
    batch([])
    with claimed(out, stored_settings(out), 0, 2):
        batch([], rank=1, world_size=2)
        for share in ({}, {"rank": 0, "world_size": 2}):
            with pytest.raises(UsageError, match=r"another job \(rank 0 of 2\)"):
                batch([], **share)
