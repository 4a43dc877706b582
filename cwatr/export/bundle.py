"""From a checkpoint to a checked bundle."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from cwatr.export.graphs import trace_all
from cwatr.export.parity import check_parity
from cwatr.models.config import ModelConfig
from cwatr.models.store import from_checkpoint, to_checkpoint
from cwatr.runtime.build.assembly import assemble
from cwatr.runtime.store.checkpoint import FORMAT, Checkpoint
from cwatr.runtime.store.registry import MODELS


def export(
    checkpoint_folder: Path, out: Path, names: Sequence[str] = ()
) -> dict[str, dict[str, float]]:
    """Write the bundle, and give the parity check's errors."""
    stored = Checkpoint.read(checkpoint_folder)
    model = from_checkpoint(stored)
    checkpoint = to_checkpoint(model, stored.provenance, stored.tuning)  # in today's format
    errors: dict[str, dict[str, float]] = {}
    templates = trace_all(model, _shipped_backbone(model.config))
    assemble(checkpoint, templates, out, lambda b: errors.update(check_parity(model, b)), names)
    return errors


def _shipped_backbone(config: ModelConfig) -> dict[str, onnx.ModelProto]:
    """A template holds no weights, so a named model's serves every model with its backbone."""
    for named in MODELS.values():
        if (
            ModelConfig().changed(FORMAT.read(named.checkpoint)["config"]).backbone
            == config.backbone
        ):
            return {"backbone": onnx.load(named.templates["backbone"])}
    return {}
