"""A very small model on drawn shapes: train, kill, resume, export, caption."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import save

from cwatr import Captioner, ModelError
from cwatr.data.sources import read_annotations
from cwatr.models import config as sizes
from cwatr.models.backbone import Backbone
from cwatr.models.store import from_checkpoint
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import MIN_OBJECT_SCORE
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.files import sha256
from cwatr.training.decoder import refining, reinforce
from cwatr.training.engine import loop
from cwatr.training.engine.optimizer import Muon
from cwatr.training.heads import tagging
from cwatr.training.pipeline import train
from cwatr.training.recipe import FINE_TUNING, Schedule
from tests.isolated import isolated
from tests.shapes import write_kites, write_shapes
from tests.test_models import caption_of, context_of
from tests.tiny import REVISION, published


def random_backbone():
    """Its config and its weight file."""
    config = sizes.BackboneConfig(
        "cwatr/random", REVISION, width=64, heads=2, pretrained_grid=4, grid=4, taps=(1, 2)
    )
    torch.manual_seed(0)
    file = save(Backbone(config).state_dict())
    return replace(config, sha256=sha256(file)), file


BACKBONE, BACKBONE_FILE = random_backbone()
CONFIG = sizes.ModelConfig(
    BACKBONE,
    sizes.DetectorConfig(width=32, blocks=1, fine_width=16, candidates=32, objects=8),
    sizes.TaggerConfig(width=32, heads=2, queries=2),
    sizes.AttributeConfig(width=32, crop=4),
    sizes.DecoderConfig(
        48, layers=2, hidden=64, max_tokens=9, attributes=2, keywords=2, regions=3, scene_grid=2
    ),
    sizes.KeywordConfig(width=32, members=2),
)
SCHEDULES = {
    **dict.fromkeys(("detector", "tagger", "attributes", "decoder"), Schedule(1, 12, 5e-3)),
    "keywords": Schedule(1, 12, 2e-2, min_steps=60),
    "pretraining": Schedule(1, 12, 5e-3, min_steps=20),
    "self-critical": Schedule(1, 12, 1e-4, min_steps=5),
    "refining": Schedule(0, 12, 1e-4, min_steps=5),
}


@pytest.fixture(scope="module", autouse=True)
def backbone(tmp_path_factory):
    with published(BACKBONE_FILE, BACKBONE.repository, tmp_path_factory.mktemp("hub")):
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    files = write_shapes(folder, 48)
    # Words and boxes with no pictures, as a second pair of files.
    for file in list(files):
        content = json.loads(file.read_text())
        content["images"] = [image | {"file_name": None} for image in content["images"]]
        files.append(file.with_name(f"text_{file.name}"))
        files[-1].write_text(json.dumps(content))
    return folder, files


def run(data, out, seed=0, config=CONFIG, schedules=SCHEDULES):
    folder, files = data
    places = {"features": folder / "features"}
    train(read_annotations(files), out, **places, config=config, schedules=schedules, seed=seed)


@pytest.fixture(scope="module")
def checkpoint(data):
    run(data, data[0] / "checkpoint")
    return data[0] / "checkpoint"


def test_it_learns_exports_and_scores(checkpoint, data, cli, tmp_path):
    status, _, err = cli("export", checkpoint, "--out", tmp_path / "bundle")
    assert (status, err.count("differs from PyTorch")) == (0, 5)
    model = ("--model", tmp_path / "bundle", "--device", "cpu", "--json")
    scores = json.loads(cli("evaluate", *model, "--references", *data[1][:2], "--no-java")[1])
    assert scores["bleu4"] > 85
    assert scores["ap50"] > 80
    result = json.loads(cli("caption", *model, data[0] / "images" / "1.png")[1])
    assert result["text"] == "a blue box on the floor"
    assert (result["objects"][0]["label"], result["objects"][0]["attributes"]) == ("box", ["blue"])
    assert next(iter(result["keywords"])) == "blue"


def test_a_killed_run_resumes_to_the_same_weights(checkpoint, data, tmp_path, monkeypatch):
    real_step, steps = Muon.step, iter(range(10**6))

    def step(self):
        if next(steps) in (40, 430):  # in the detector, then in the decoder
            raise KeyboardInterrupt
        real_step(self)

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0.2)
    monkeypatch.setattr(Muon, "step", step)
    with next((data[0] / "features").glob("*.bin")).open("ab") as file:
        file.write(b"half a record")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(data, tmp_path)
    run(data, tmp_path)
    assert next(steps) < 485 + 300  # it did not start over
    np.testing.assert_equal(Checkpoint.read(tmp_path).weights, Checkpoint.read(checkpoint).weights)


def test_other_settings_do_not_overwrite_a_run(checkpoint, data, tmp_path):
    shutil.copytree(checkpoint, tmp_path / "run")
    with pytest.raises(ModelError, match="other data or settings"):
        run(data, tmp_path / "run", seed=1)


def test_a_changed_caption_counts_as_other_data(checkpoint, data, tmp_path):
    folder, files = data
    changed = files[0].with_name("changed.json")
    changed.write_text(files[0].read_text().replace("floor.", "floor!", 1))
    shutil.copytree(checkpoint, tmp_path / "run")
    with pytest.raises(ModelError, match="other data or settings"):
        run((folder, [changed, *files[1:]]), tmp_path / "run")


def test_refining_sees_held_out_tags_and_mirrored_crops(checkpoint, data, tmp_path, monkeypatch):
    shutil.copytree(checkpoint, tmp_path / "run")
    tags, refine = Mock(wraps=tagging.task), Mock(wraps=reinforce.task)
    monkeypatch.setattr(tagging, "task", tags)
    monkeypatch.setattr(reinforce, "task", refine)
    schedules = SCHEDULES | {"refining": Schedule(1, 12, 1e-4, 0, 5)}
    run(data, tmp_path / "run", schedules=schedules)
    model, corpus, contexts, _, view = refine.call_args.args
    pictures = np.arange(len(corpus.pictures))
    for (_, known, tagger), _ in tags.call_args_list:
        held = pictures[~np.isin(corpus.rows, known.rows)]
        scores = tagger(model.standardize(corpus.load(held)[0])).sigmoid().amax(1)
        assert len(held) in (9, 10)
        torch.testing.assert_close(contexts[held].tag_scores[:, 0], scores)

    views = view(pictures, np.random.default_rng(0))
    moved = pictures[views != pictures]
    assert 0 < len(moved) <= len(pictures) // 4
    before, after = (contexts[x].boxes[:, 0, ::2].mean(1) - 0.5 for x in (moved, views[moved]))
    mirrored = (views[moved] - len(pictures)) // (len(pictures) // 4) != 1
    sides = (before * after).numpy()
    assert sides[mirrored].sum() < 0 < sides[~mirrored].sum()
    old, new = (Checkpoint.read(x).weights for x in (checkpoint, tmp_path / "run"))
    changed = {name.split(".")[0] for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {"decoder"}

    (tmp_path / "run" / "stages" / f"refining-round-{refining.ROUNDS - 1}.safetensors").unlink()
    run(data, tmp_path / "run", schedules=schedules)  # as after a kill between two rounds
    np.testing.assert_equal(Checkpoint.read(tmp_path / "run").weights, new)


def test_a_saved_stage_is_refused_when_a_newer_setting_differs(checkpoint, data, tmp_path):
    shutil.copytree(checkpoint, tmp_path / "run")
    with pytest.raises(ModelError, match="other data or settings"):
        run(data, tmp_path / "run", config=CONFIG.changed({"detector": {"voting": True}}))
    with_dropout = SCHEDULES | {"detector": replace(SCHEDULES["detector"], dropout=0.1)}
    with pytest.raises(ModelError, match="other data or settings"):
        run(data, tmp_path / "run", schedules=with_dropout)


def test_each_round_of_refining_keeps_half_of_its_change():
    model = Mock(decoder=torch.nn.Linear(2, 2))
    start = model.decoder.weight.detach().clone()
    refining.refine(model, None, None, lambda _, decoder, __: decoder.weight.detach().add_(1))
    torch.testing.assert_close(model.decoder.weight.detach(), start + refining.ROUNDS / 2)


def test_refining_refuses_too_few_pictures(data, tmp_path):
    options = {"features": tmp_path, "config": CONFIG, "seed": 0}
    schedules = SCHEDULES | {"refining": Schedule(1, 12, 1e-4)}
    with pytest.raises(UsageError, match="needs 5 captioned pictures, not 4"):
        train(read_annotations(data[1][:2])[:4], tmp_path, schedules=schedules, **options)


def test_an_scn_lstm_ensemble_runs_through_the_same_captioner(data, cli, tmp_path, swap_module):
    # It sees the class token alone, which has a colour but no shape. So colour implies shape here.
    samples = [x for id_, x in enumerate(read_annotations(data[1][:2])) if id_ % 6 < 3]
    config = replace(CONFIG, lstm=sizes.LstmConfig(2, width=32, factors=16, embedding=24))
    skipped = dict.fromkeys(("tagger", "pretraining", "self-critical"), Schedule(0, 1, 0))
    options = {"features": data[0] / "features", "config": config, "seed": 0}
    train(samples, tmp_path / "run", schedules=SCHEDULES | skipped, **options)
    assert cli("export", tmp_path / "run", "--out", tmp_path / "bundle")[0] == 0
    captioner = Captioner.load(tmp_path / "bundle", device="cpu")
    texts = [result.text for result in captioner.caption_batch([x.path for x in samples[:6]])]
    things = ["red ball", "blue box", "green ball"] * 2
    assert texts == [f"a {thing} on the floor" for thing in things]
    assert captioner.bundle.beams == 5

    swap_module("tensorrt", pytest.importorskip("tensorrt_rtx"))
    from cwatr.runtime.engines.gpu.trt_builder import build_engine

    for graph in ("prefill", "step"):
        assert build_engine(captioner.bundle, graph, "fp16", (1, 8), tmp_path / "timings")


def test_every_stage_runs_in_mixed_precision(data, tmp_path, monkeypatch):
    """On the CPU's bfloat16, which mixes types where a GPU's would."""
    monkeypatch.setattr(loop, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    brief = {name: replace(each, epochs=0.01, min_steps=2) for name, each in SCHEDULES.items()}
    run(data, tmp_path, schedules=brief)
    stages = SCHEDULES.keys() - {"refining"}
    folds = {f"tagger-fold-{fold}" for fold in range(refining.FOLDS)}
    rounds = {f"refining-round-{number}" for number in range(refining.ROUNDS)}
    assert {file.stem for file in (tmp_path / "stages").iterdir()} == stages | folds | rounds
    assert all(np.isfinite(x).all() for x in Checkpoint.read(tmp_path).weights.values())


TWO_PROCESSES = """
import sys, numpy as np, torch
from pathlib import Path
from cwatr.training.engine import devices
from cwatr.training.engine import loop
from cwatr.training import recipe
torch.manual_seed(0)
layer, inputs = torch.nn.Linear(16, 16), torch.randn(32, 16)
task = loop.Task(np.ones(32), lambda items, _: iter([layer(inputs[items]).square().mean()]))
with devices.training_device():
    file = Path(sys.argv[1], f"{devices.processes()}.safetensors")
    schedule = recipe.Schedule(1, 8, 1e-2, 0, 9)
    loop.fit(layer, lambda: task, schedule, seed=0, file=file, fingerprint="")
    np.save(file.with_name(f"{devices.rank()}-of-{devices.processes()}"), layer.weight.detach())
"""


def test_two_processes_take_the_steps_of_one(tmp_path):
    (script := tmp_path / "fit.py").write_text(TWO_PROCESSES)
    subprocess.run([sys.executable, script, tmp_path], check=True)
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1")
    isolated(sys.executable, *torchrun, script, tmp_path, GLOO_SOCKET_IFNAME="lo")
    alone, first, second = (np.load(tmp_path / f"{x}.npy") for x in ("0-of-1", "0-of-2", "1-of-2"))
    np.testing.assert_equal(first, second)
    np.testing.assert_allclose(first, alone, atol=1e-4)


@pytest.fixture
def brisk(monkeypatch):
    """A step moves so narrow a model's outputs far less."""
    for stage in ("detector", "decoder"):
        schedule = replace(FINE_TUNING[stage], rate=3e-4, min_steps=120)
        monkeypatch.setitem(FINE_TUNING, stage, schedule)
    monkeypatch.setattr("cwatr.training.finetune.views._MOST_VIEWS", 2)


def test_fine_tuning_adds_a_word_and_a_class_and_keeps_the_rest(
    checkpoint, data, cli, tmp_path, brisk
):
    rows = ["file_name;caption;label;x0;y0;x1;y1"]
    for sample in read_annotations(data[1][:2])[::3]:  # the red things
        shutil.copy(sample.path, tmp_path)
        box = np.multiply(sample.instances[0].box, sample.size * 2)
        text = sample.captions[0].replace("red", "crimson")
        rows.append(";".join([sample.file_name, text, "ruby", *map(str, box)]))
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    status, out, _ = cli("train", tmp_path, "--from", checkpoint, "--out", tmp_path / "run")
    assert (status, "on 3 held-out pictures" in out) == (0, True)
    model = from_checkpoint(Checkpoint.read(tmp_path / "run")).requires_grad_(False)
    contexts = [context_of(model, data[0] / "images" / f"{id_}.png") for id_ in (0, 2)]
    texts = [caption_of(model, context, beams=3)[0] for context in contexts]
    assert texts == ["a crimson ball on the floor", "a green ball on the floor"]
    new, old = ([model.vocabulary.classes[label] for label in x.labels[0, :2]] for x in contexts)
    assert (new[0], old[0]) == ("ruby", "ball")
    labels, scores = contexts[1].labels[0], contexts[1].scores[0]
    assert (scores[labels == model.vocabulary.classes.index("ruby")] < MIN_OBJECT_SCORE).all()


def test_fine_tuning_on_boxes_alone_puts_the_word_into_captions(checkpoint, cli, tmp_path, brisk):
    yolo = write_kites(tmp_path / "kites")
    status, out, _ = cli("train", yolo, "--from", checkpoint, "--out", tmp_path / "run")
    assert status == 0
    assert re.search(r"kite +4 +0% -> 100% +0% -> 0% +0 -> (9.|100)\n", out), out
    held_out = (tmp_path / "run" / "held-out.txt").read_text().splitlines()
    assert held_out == sorted(map(str, yolo.glob("val/images/*")))


def test_fine_tuning_that_learns_nothing_fails_with_advice(checkpoint, cli, tmp_path, brisk):
    brief = [x for stage in ("detector", "tagger", "decoder") for x in ("--epochs", f"{stage}=0")]
    yolo = write_kites(tmp_path / "kites")
    status, out, err = cli("train", yolo, "--from", checkpoint, "--out", tmp_path / "run", *brief)
    assert status == 1
    assert "Captions seldom say 'kite'" in out
    assert "learned nothing" in err


def test_missing_pictures_and_labels_are_named_before_training(cli, tmp_path):
    captions, instances = write_shapes(tmp_path, 6)
    assert "English captions" in cli("train", instances, "--out", tmp_path / "out")[2]
    (tmp_path / "images" / "3.png").unlink()
    status, _, err = cli("train", captions, instances, "--out", tmp_path / "out")
    assert (status, "3.png" in err) == (1, True)


def test_muon_takes_an_orthogonal_step():
    weight = torch.zeros(24, 8, requires_grad=True)
    weight.grad = torch.randn(24, 8, generator=torch.Generator().manual_seed(0))
    Muon([weight], lr=1, weight_decay=0).step()
    values = torch.linalg.svdvals(weight.detach())
    assert values.min() > 0.99 * values.max()
    assert (weight * weight.grad).sum() < 0
