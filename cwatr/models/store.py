"""Between a PyTorch model and a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from cwatr.models.config import ModelConfig
from cwatr.models.model import Model
from cwatr.models.open_model import new_model
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.text.vocabulary import Vocabulary


def load_weights(module: nn.Module, weights: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
    """Every weight of the module must be given; the backbone's file holds some more."""
    module.load_state_dict(
        {name: torch.tensor(weights[prefix + name]) for name in module.state_dict()}
    )


def from_checkpoint(checkpoint: Checkpoint) -> Model:
    model = new_model(
        ModelConfig().changed(checkpoint.config), Vocabulary.from_json(checkpoint.vocabulary)
    )
    load_weights(model, checkpoint.all_weights())
    return model.eval()


def to_checkpoint(
    model: Model, provenance: Mapping[str, Any], tuning: Mapping[str, Any] | None = None
) -> Checkpoint:
    weights = {
        name: (value.half() if value.is_floating_point() else value).cpu().numpy()
        for name, value in model.state_dict().items()
        if not name.startswith("backbone.")
    }
    backbone = model.backbone.state_dict()
    for name in getattr(model.backbone, "own_weights", ()):  # its publisher's file lacks these
        weights[f"backbone.{name}"] = backbone[name].cpu().numpy()
    config, vocabulary = asdict(model.config), asdict(model.vocabulary)
    return Checkpoint(config, vocabulary, provenance, weights, tuning or {})
