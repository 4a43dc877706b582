"""Writes the files beside it. Run it with commit 8c7892d on the path, as README.md says."""

import hashlib
import os
import shlex
import shutil
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

os.chdir(Path(__file__).parent)
os.environ |= {"HF_HUB_CACHE": tempfile.mkdtemp(), "CWATR_CACHE": tempfile.mkdtemp()}

import torch
from safetensors.torch import save_file

from cwatr.cli.main import main
from cwatr.models.backbone import Backbone
from cwatr.models.config import BackboneConfig
from cwatr.training import loop
from tests.shapes import write_shapes

torch.manual_seed(0)
tiny = BackboneConfig(width=16, heads=2, patch=8, pretrained_grid=4, grid=4, taps=(1, 2))
save_file(Backbone(tiny).state_dict(), "backbone.safetensors")
snapshot = Path(os.environ["HF_HUB_CACHE"], "models--cwatr--tiny", "snapshots", "0" * 40)
snapshot.mkdir(parents=True)
shutil.copy("backbone.safetensors", snapshot / "model.safetensors")
checksum = hashlib.sha256(Path("backbone.safetensors").read_bytes()).hexdigest()

Path("data").mkdir()
train = ["train", *map(str, write_shapes(Path("data"), 6)), "--set", f'backbone.sha256="{checksum}"']
train += shlex.split(Path("settings.txt").read_text())
save = loop._save


def save_and_stop(file, module, steppers, fingerprint, step, finished):
    stop = (file.stem, step) == ("self-critical", 95)
    if finished or stop:
        save(file, module, steppers, fingerprint, step, finished=finished)
    if stop:
        raise KeyboardInterrupt


with patch.multiple(loop, SAVE_EVERY_SECONDS=0, _save=save_and_stop), suppress(KeyboardInterrupt):
    main([*train, "--out", "interrupted"])
shutil.copytree("interrupted", "checkpoint")
assert main([*train, "--out", "checkpoint"]) == 0
assert main(["export", "checkpoint", "--out", "bundle"]) == 0
shutil.rmtree("checkpoint/stages")
for name, command in (("captions.jsonl", ["caption"]), ("report.json", ["bench", "--count", "3"])):
    with open(name, "w") as file, redirect_stdout(file):
        assert main([*command, "data/images", "--model", "bundle", "--device", "cpu", "--json"]) == 0
for lock in Path().rglob("*.lock"):
    lock.unlink()
