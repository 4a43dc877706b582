"""A very small model with a lexicon, on drawn shapes: train, export, and copy an untaught name."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save

from cwatr import Captioner, UsageError
from cwatr.batch import run_batch
from cwatr.data.samples import Instance, Sample
from cwatr.data.sources import read_annotations
from cwatr.export.bundle import export
from cwatr.models import config as sizes
from cwatr.models.siglip import Siglip, unit
from cwatr.models.store import from_checkpoint
from cwatr.robotics import Stream
from cwatr.robotics.ros.parameters import checked, option_of
from cwatr.runtime.names import text_tower
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.files import sha256
from cwatr.runtime.text.lexicon import Name
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.features import FeatureCache
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.decoder.imagining import Imagination
from cwatr.training.finetune.inference import infer
from cwatr.training.lexicon.file import Lexicon
from cwatr.training.pipeline import train
from cwatr.training.preparation import cached
from cwatr.training.recipe import FINE_TUNING, PRESETS, SCHEDULES, Schedule
from tests.batches import records
from tests.serving import CAPTION, running
from tests.shapes import write_kites, write_shapes
from tests.tiny import REVISION, published

BACKBONE = replace(
    sizes.SIGLIP, repository="tiny/siglip", revision=REVISION, prefix="", width=48, heads=2, patch=8
)
BACKBONE = replace(BACKBONE, pretrained_grid=4, grid=4, taps=(1, 2), per_token=(2,), merge=(1, 12))
STAGES = dict.fromkeys(SCHEDULES, Schedule(0, 12, 0)) | {
    **dict.fromkeys(("attributes", "keywords"), Schedule(1, 12, 5e-3, min_steps=30)),
    "detector": Schedule(1, 12, 5e-3, min_steps=30, augmented=True),
    "decoder": Schedule(1, 12, 5e-3, min_steps=150),
    "self-critical": Schedule(1, 12, 1e-4, min_steps=3),
}
TEXTS = [
    Sample(x, None, True, [f"A red {x} on the floor."], [Instance(x, (0.2, 0.1, 0.6, 0.7))])
    for x in ("ball", "box")
]
FILLERS = [f"{start}{end}" for start in "bdfgkmprsaeo" for end in ("lip", "rob", "mun", "dek")]


def stripes():
    picture = Image.new("RGB", (96, 64), "lightgrey")
    for x in range(0, 96, 24):
        ImageDraw.Draw(picture).rectangle((x, 0, x + 11, 64), "orange")
    return picture


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    files = write_shapes(folder, 48)
    torch.manual_seed(0)
    tower = Siglip(BACKBONE).eval()
    weights = save({n: x for n, x in tower.state_dict().items() if n not in tower.own_weights})

    def embedded(pictures):
        pixels = np.stack([read_frame(picture, BACKBONE.side).pixels for picture in pictures])
        return tower(torch.as_tensor(pixels))[:, 0, -BACKBONE.width :].mean(0)

    # A random tower has no text tower, so a name's embedding is that of its pictures.
    balls, boxes = (embedded(folder / f"images/{i}.png" for i in range(n, 48, 2)) for n in (0, 1))
    known = torch.stack([balls, boxes, embedded([stripes()])]) - (balls + boxes) / 2
    texts = ["ball", "box", "orange awning", "person", *FILLERS]
    names = [Name(x, f"{x}s", "person" if x == "person" else "object", -1) for x in texts]
    others = unit(torch.randn(len(texts) - 3, BACKBONE.width)) * 0.3
    lexicon = Lexicon(tuple(names), torch.cat([unit(known), others]), torch.ones(len(texts)) > 0)
    lexicon.write(folder / "lexicon.safetensors")
    config = sizes.ModelConfig(
        replace(BACKBONE, sha256=sha256(weights)),
        sizes.DetectorConfig(32, 1, 16, candidates=32, objects=8, reach=1, stem=4, voting=True),
        attributes=sizes.AttributeConfig(width=32, crop=4),
        decoder=sizes.DecoderConfig(48, 2, hidden=64, max_tokens=9, attributes=2, regions=3),
        keywords=sizes.KeywordConfig(width=32),
        lexicon=sizes.LexiconConfig(names=4, copied=3, mean_share=1, temperature=0.1),
        naming=sizes.NamingConfig(candidates=16),
    )
    with published(weights, BACKBONE.repository, folder / "hub"):
        settings = {"config": config, "schedules": STAGES, "seed": 0}
        places = {"features": folder / "features", "lexicon": folder / "lexicon.safetensors"}
        train(
            [*read_annotations(files), *TEXTS],
            folder / "run",
            tuning=PRESETS["base"].tuning,
            **settings,
            **places,
        )
        export(folder / "run", folder / "bundle", ["Ball"])
        yield folder


def test_it_copies_a_name_that_no_caption_has_with_its_article(trained):
    result = Captioner.load(trained / "bundle", device="cpu", precision="fp32").caption(stripes())
    assert "orange awning" in result.text
    assert "a orange" not in result.text
    assert result.tags[0] == "orange awning"


def test_a_sample_without_a_picture_gets_a_context_of_its_own(trained):
    model = from_checkpoint(Checkpoint.read(trained / "run"))
    samples = [*read_annotations([*(trained / "annotations").iterdir()]), *TEXTS]
    corpus = cached(samples, model, Nouns(model.vocabulary.classes, ()), trained / "features")
    contexts = Contexts(model, corpus)
    balls, boxes = (
        np.flatnonzero([name in x.captions[0] for x in corpus.pictures])
        for name in ("red ball", "blue box")
    )
    before, after = contexts[boxes], contexts[boxes]
    rows, random = [*range(len(boxes))], np.random.default_rng(0)
    Imagination(model, corpus, contexts.stored).move(after, rows, [0] * len(rows), boxes, random)

    wanted = contexts[balls].scene[:, 0].mean(0)
    far, near = ((x.scene[:, 0].mean(0) - wanted).norm() for x in (before, after))
    assert near < far / 2
    moved = (after.boxes == torch.tensor(TEXTS[0].instances[0].box)).all(-1)
    assert {model.vocabulary.labels[x] for x in after.labels[moved]} == {"ball"}
    assert (after.scores.diff() <= 0).all()


def test_a_bundle_keeps_the_names_that_it_was_exported_with(trained):
    assert json.loads((trained / "bundle" / "bundle.json").read_text())["names"] == ["Ball"]
    captioner = Captioner.load(trained / "bundle", device="cpu")
    assert "Ball" in captioner.names
    # To the random tower a ball and a box are a tie, so no single picture is a safe case.
    results = captioner.caption_batch([trained / "images" / f"{i}.png" for i in range(0, 48, 2)])
    assert "Ball" in {result.tags[0] for result in results}


def test_fine_tuning_teaches_a_name_that_the_lexicon_lacks(trained, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(FINE_TUNING, "detector", Schedule(1, 8, 1e-3, 0, min_steps=200))
    monkeypatch.setattr("cwatr.training.finetune.views._MOST_VIEWS", 2)
    yolo, start = write_kites(tmp_path / "kites"), ("--from", trained / "run")
    status, out, _ = cli("train", yolo, *start, "--out", tmp_path / "run")
    assert status == 0
    assert re.search(r"kite +4 +0% -> 100% +0% -> 0% +0 -> (9.|100)\n", out), out

    # A second time, from a folder of pictures: the first name stays.
    (awnings := tmp_path / "striped_blind").mkdir()
    stripes().save(awnings / "1.png")
    status, out, _ = cli("train", awnings, "--from", tmp_path / "run", "--out", tmp_path / "again")
    assert (status, "training pictures" in out) == (0, True)
    model = from_checkpoint(checkpoint := Checkpoint.read(tmp_path / "again"))
    assert checkpoint.tuning["taught"] == ["kite", "striped blind"]
    paths = [awnings / "1.png", yolo / "val/images/19.png", trained / "images/0.png"]
    cache = FeatureCache(tmp_path / "features", model.backbone, model.config.backbone)
    rows = cache.add([Sample("", None)] * 3, paths)
    blind, kite, ball = (x.text for x in infer(model, checkpoint.tuning, cache, rows))
    assert ("striped blind" in blind, "kite" in kite) == (True, True)
    assert not {"blind", "kite"} & set(ball.split())


@pytest.fixture
def named(trained, tmp_path, monkeypatch):
    """Gives a file of stripes and its record, with the new name "Zebra crossing" for them.

    Only this process has a text tower, so workers must find that name in the cache.
    """
    stripes().save(file := tmp_path / "stripes.png")
    captioner = Captioner.load(trained / "bundle", device="cpu", embeddings=True)
    usual = [x.embedding for x in captioner.caption_batch(trained / "images")]
    own = captioner.caption(file).embedding - np.mean(usual, axis=0, keepdims=True)
    monkeypatch.setattr(text_tower, "embed_texts", lambda _: own / np.linalg.norm(own))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return file, lambda: json.loads(
        json.dumps(captioner.caption(file, names="Zebra crossing").to_dict())
    )


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_batch_jobs_take_names_and_give_embeddings(trained, named, tmp_path, format):
    (file, record), out = named, tmp_path / "out"
    options = {"model": trained / "bundle", "device": "cpu", "workers": 1, "format": format}
    inputs = [file, tmp_path / "missing.png"]
    run_batch(inputs, out, names="Zebra crossing", embeddings=True, **options)
    assert {"reason": None} | records(out)[1] == record()
    assert "Zebra crossing" in record()["tags"]
    if format == "parquet":
        table = pd.read_parquet(out).dropna(subset="embedding")
        assert np.linalg.norm(np.stack(table.embedding), axis=1) == pytest.approx([1], abs=1e-3)
    with pytest.raises(UsageError, match="with --names 'Zebra crossing' and with --embeddings"):
        run_batch(inputs, out, **options)


def test_the_server_takes_names_that_need_no_download(trained, named):
    file, record = named
    expected, picture = record() | {"source": None}, file.read_bytes()
    with running("--model", trained / "bundle", "--workers", 1, "--names", "Box") as server:
        server.await_line("ready")
        query = "names=Zebra+crossing&embeddings=true"
        assert server.call(f"{CAPTION}?{query}", picture) == (200, expected)
        assert "Zebra crossing" in expected["tags"]
        status, reply = server.call(CAPTION, picture)
        assert (status, "embedding" in reply, "Zebra crossing" in reply["tags"]) == (
            200,
            False,
            False,
        )
        status, reply = server.call(f"{CAPTION}?names=ball,gravel", picture)
        assert (status, "'gravel' would need a download" in reply["error"]) == (400, True)


def test_a_streams_names_change_on_a_still_scene_as_ros_gives_them(trained):
    captioner, tags = Captioner.load(trained / "bundle", device="cpu", precision="fp32"), []
    with Stream(captioner, names=["Orange Awning"]) as stream:
        for names in ("ORANGE AWNING, Box", [""], [""]):
            stream.submit(stripes())
            tags.append(stream.wait(60).result.tags[0])
            stream.configure(names=option_of("names", checked("names", names)))
    assert tags == ["Orange Awning", "ORANGE AWNING", "orange awning"]
