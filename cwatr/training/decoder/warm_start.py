"""Start a copying decoder from `small`'s, which has learned English from the same captions."""

import torch

from cwatr.models.config import ModelConfig
from cwatr.models.open_model import OpenModel
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import MODELS


@torch.no_grad()
def warm_start(model: OpenModel) -> None:
    """Only a decoder of the same sizes. What reads the backbone's features starts anew."""
    small = Checkpoint.read(MODELS["small"].checkpoint)
    if ModelConfig().changed(small.config).decoder != model.config.decoder:
        return
    theirs = {word: token for token, word in enumerate(small.vocabulary["words"])}
    shared = {i: theirs[x] for i, x in enumerate(model.vocabulary.own_words) if x in theirs}
    for name, weight in model.decoder.named_parameters():
        if (old := small.weights.get(f"decoder.{name}")) is None:
            continue
        if name in ("words", "word_bias"):
            weight[[*shared]] = torch.tensor(old[[*shared.values()]]).float()
        elif old.shape == weight.shape:
            weight.copy_(torch.tensor(old))
