"""Fit the vision tower's SmoothQuant scales, so that its INT8 form needs no pictures later."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cwatr.models.siglip import Mlp, Siglip, Smoothing
from cwatr.runtime.pictures.reading import read_frame

_PICTURES = 24
_STRENGTH = 0.5  # how much of the activations' unevenness moves into the weights


@torch.no_grad()
def fit_smoothing(tower: Siglip, paths: Sequence[Path]) -> None:
    """On an unsmoothed tower, from a few of the pictures."""
    frames = [read_frame(path, tower.config.side) for path in paths[:: 1 + len(paths) // _PICTURES]]
    uncentred = {mlp.smooth_hidden for mlp in tower.modules() if isinstance(mlp, Mlp)}
    fitted: dict[Smoothing, tuple[Tensor, Tensor]] = {}

    def observe(layer: Smoothing, inputs: tuple[Tensor, ...]) -> None:
        rows, weight = inputs[0].flatten(0, 1), inputs[1]
        centre = rows.mean(0) * (layer not in uncentred)  # no bias before GELU could take it
        reach = (rows - centre).abs().amax(0)
        reach = reach.clamp(min=0.5 * reach.median())  # a quiet channel may still wake later
        columns = (weight / weight.abs().amax(1, keepdim=True)).abs().amax(0).clamp(min=0.01)
        scale = reach**_STRENGTH / columns ** (1 - _STRENGTH)
        fitted[layer] = centre, scale / scale.median()

    layers = [layer for layer in tower.modules() if isinstance(layer, Smoothing)]
    hooks = [layer.register_forward_pre_hook(observe) for layer in layers]
    tower(torch.as_tensor(np.stack([frame.pixels for frame in frames])))
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        for buffer, values in zip((layer.centre, layer.scale), fitted[layer], strict=True):
            buffer.copy_(values.half())  # as a checkpoint stores them
