"""What version 0.2.0 stored opens whole. See released/models/README.md for the files."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from cwatr import Captioner, ModelError
from cwatr.export.parity import check_parity
from cwatr.models.store import from_checkpoint, to_checkpoint
from cwatr.runtime.store.bundle import BUNDLE, GRAPHS, Bundle
from cwatr.runtime.store.checkpoint import FORMAT, Checkpoint
from cwatr.training.engine.optimizer import Muon
from tests.tiny import RELEASED, published

RESULTS = [json.loads(line) for line in (RELEASED / "captions.jsonl").read_text().splitlines()]


@pytest.fixture
def backbone(tmp_path):
    weights = (RELEASED / "backbone.safetensors").read_bytes()
    with published(weights, "cwatr/tiny", tmp_path / "hub"):
        yield


def flattened(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, each in items for k, v in flattened(each, (*path, key)).items()}


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_released_bundle_gives_its_results(cli, monkeypatch, precision):
    monkeypatch.chdir(RELEASED)
    options = ("--model", "bundle", "--device", "cpu", "--precision", precision, "--json")
    _, out, _ = cli("caption", "data/images", *options)
    found, expected = flattened([*map(json.loads, out.splitlines())]), flattened(RESULTS)
    assert {path: found[path] for path in expected} == pytest.approx(expected, abs=0.011)
    assert Bundle.open(Path("bundle")).graphs("mixed").keys() == set(GRAPHS)


def test_a_released_checkpoint_computes_what_its_bundle_does(backbone):
    stored = Checkpoint.read(RELEASED / "checkpoint")
    model = from_checkpoint(stored).requires_grad_(False)
    trained = {name: x for name, x in stored.weights.items() if not name.startswith("rehearsal.")}
    np.testing.assert_equal(to_checkpoint(model, {}).weights, trained)
    errors = check_parity(model, Bundle.open(RELEASED / "bundle"))
    assert all(errors[graph]["fp32"] < 1e-4 for graph in GRAPHS)


def test_a_released_training_run_goes_on_where_it_stopped(backbone, cli, tmp_path):
    out = shutil.copytree(RELEASED / "interrupted", tmp_path / "run")
    expected = Checkpoint.read(RELEASED / "checkpoint")
    settings = shlex.split((RELEASED / "settings.txt").read_text())
    settings += ["--set", f'backbone.sha256="{expected.config["backbone"]["sha256"]}"']
    data = sorted((RELEASED / "data" / "annotations").iterdir())
    with patch.object(Muon, "step", autospec=True, side_effect=Muon.step) as step:
        status, _, err = cli("train", *data, *settings, "--out", out)
    assert (status, step.call_count) == (0, 5), err
    found = Checkpoint.read(out).weights
    assert found.keys() == expected.weights.keys()
    for name, weight in expected.weights.items():  # to within FP16's last bit
        np.testing.assert_allclose(found[name], weight, rtol=2e-3, atol=1e-4, err_msg=name)


def test_a_released_benchmark_report(cli):
    stored = json.loads((RELEASED / "report.json").read_text())
    _, out, _ = cli("bench", "--compare", RELEASED / "report.json", "--json")
    found, expected = flattened(json.loads(out)), flattened(stored)
    assert {path: found[path] for path in expected} == expected
    assert stored["model"] in cli("bench", "--compare", RELEASED / "report.json")[1]


@pytest.mark.parametrize(("format_", "read"), [(BUNDLE, Captioner.load), (FORMAT, Checkpoint.read)])
def test_version_1_is_refused(format_, read, tmp_path):
    replace(format_, version=1).write(tmp_path, format_.read(RELEASED / format_.kind))
    with pytest.raises(ModelError, match=f"{format_.kind} format 1.*train the model again"):
        read(tmp_path)


def test_a_bundle_of_version_1_that_was_calibrated_later_is_refused(tmp_path):
    manifest = BUNDLE.read(RELEASED / "bundle")
    del manifest["weights"]
    replace(BUNDLE, version=2).write(tmp_path, manifest)
    with pytest.raises(ModelError, match=r"format 1.*train the model again"):
        Captioner.load(tmp_path)


def test_a_checkpoint_is_written_in_a_format_that_the_released_version_refuses(tmp_path):
    tuned = replace(Checkpoint.read(RELEASED / "checkpoint"), tuning={"bias": 0.5})
    tuned.write(tmp_path)
    assert Checkpoint.read(tmp_path).tuning == {"bias": 0.5}
    with pytest.raises(ModelError, match="upgrade cwatr"):
        replace(FORMAT, version=2).read(tmp_path)
