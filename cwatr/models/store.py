"""Between a PyTorch model and a checkpoint."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from cwatr.models.config import ModelConfig
from cwatr.models.model import Model
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.text.vocabulary import Vocabulary


def load_weights(module: nn.Module, weights: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
    """Every weight of the module must be given; the backbone's file holds some more."""
    module.load_state_dict(
        {name: torch.tensor(weights[prefix + name]) for name in module.state_dict()}
    )


def from_checkpoint(checkpoint: Checkpoint) -> Model:
    config = ModelConfig().changed(checkpoint.config)
    vocabulary, weights = Vocabulary.from_json(checkpoint.vocabulary), checkpoint.all_weights()
    if vocabulary.keywords:
        model = Model(config, vocabulary)
    else:  # format 1 has no keyword predictor, so it gets one that is always silent
        model = Model(config, replace(vocabulary, keywords=vocabulary.tags[:1]))
        blank = model.keywords.state_dict(prefix="keywords.")
        weights |= {name: value.cpu().numpy() * 0 for name, value in blank.items()}
    load_weights(model, weights)
    return model.eval()


def to_checkpoint(
    model: Model, provenance: Mapping[str, Any], tuning: Mapping[str, Any] | None = None
) -> Checkpoint:
    weights = {
        name: (value.half() if value.is_floating_point() else value).cpu().numpy()
        for name, value in model.state_dict().items()
        if not name.startswith("backbone.")
    }
    config, vocabulary = asdict(model.config), asdict(model.vocabulary)
    return Checkpoint(config, vocabulary, provenance, weights, tuning or {})
