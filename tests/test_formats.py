"""Version 1 of the stored formats, which had no keywords, rehearsal memory or later settings."""

from dataclasses import replace

import onnx
import torch
from safetensors.numpy import save

from cwatr import Captioner
from cwatr.models.store import from_checkpoint
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import BUNDLE
from cwatr.runtime.store.checkpoint import FORMAT, WEIGHTS, Checkpoint
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.store.staging import write_folder

LATER = {"keywords", "lstm", "stages", "group", "bert", "weights", "keyword_scores"}
PARTS = ("standardize.", "detector.", "tagger.", "attributes.", "decoder.")


def write_version_1(format_, manifest, files, folder):
    def earlier(value):
        if not isinstance(value, dict):
            return value
        return {name: earlier(each) for name, each in value.items() if name not in LATER}

    write_folder(folder, replace(format_, version=1), earlier(manifest), files, lambda _: None)


def test_a_checkpoint_of_version_1(photos, tmp_path):
    current = Checkpoint.read(MODELS["small"].checkpoint)
    weights = {name: x for name, x in current.weights.items() if name.startswith(PARTS)}
    write_version_1(
        FORMAT, FORMAT.read(MODELS["small"].checkpoint), [(WEIGHTS, save(weights))], tmp_path
    )
    pixels = torch.tensor(read_frame(photos["cat"], 196).pixels)[None]
    with torch.no_grad():
        old, new = (
            model.decoder.prefill(model.perceive(model.backbone(pixels), pixels), 1)
            for model in map(from_checkpoint, (Checkpoint.read(tmp_path), current))
        )
    torch.testing.assert_close(old, new)


def test_a_bundle_of_version_1(bundle, captioner, photos, tmp_path):
    def files():
        for path in bundle.graphs("int8-cpu").values():
            model = onnx.load(path)
            for values in (model.graph.input, model.graph.output):
                for value in [value for value in values if value.name in LATER]:
                    values.remove(value)
            yield path.name, model.SerializeToString()

    write_version_1(BUNDLE, bundle.manifest, files(), tmp_path)
    old = Captioner.load(tmp_path, device="cpu").caption(photos["motorcycle"], detail="plain")
    new = captioner.caption(photos["motorcycle"], detail="plain")
    assert (old.text, old.objects, old.keywords) == (new.text, new.objects, {})
