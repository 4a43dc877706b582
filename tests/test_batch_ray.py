"""`cwatr batch --ray`."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from cwatr import UsageError
from tests.batches import MODEL, jpeg, records, tar_of, write_files
from tests.isolated import isolated

pytest_plugins = ["tests.batches"]


def test_a_cluster_of_small_nodes_that_loses_one(batch, out, tmp_path):
    folder = write_files(tmp_path / "in", [*map(jpeg, range(4)), b"bad"])
    write_files(folder, {f"{n}.tar": tar_of(range(4 * n, 4 * n + 4)) for n in range(9)})
    batch(folder, tmp_path / "unbroken")
    script = Path(__file__).parent / "programs" / "ray_cluster.py"
    scratch = Path(f"/tmp/ray-{os.getpid()}")  # a socket's path must be short
    try:
        ray = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": str(scratch), "HOME": str(tmp_path)}
        ray["RAY_worker_niceness"] = "0"  # or other tests starve its workers
        printed = isolated(sys.executable, script, folder, out, MODEL, **ray)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    assert "lost a node with work left" in printed
    assert records(out) == records(tmp_path / "unbroken")


def test_a_client_address_is_refused_before_ray_starts(batch, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match="ray job submit"):
        batch([], ray="ray://127.0.0.1:10001")
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(UsageError, match="ray job submit"):
        batch([], ray=True)
