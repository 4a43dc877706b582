"""Cues to where an object ends. The backbone's features say much more of what it is."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig
from cwatr.models.siglip import unit


class Affinity(nn.Module):
    """How like each patch is to those around it. That holds for objects of any class."""

    pairs: Tensor
    inside: Tensor

    def __init__(self, backbone: BackboneConfig, reach: int, width: int) -> None:
        super().__init__()
        self.grid, self.taps = backbone.grid, len(backbone.taps)
        places, side = torch.arange(self.grid**2), 2 * reach + 1
        padded = F.pad(places.view(self.grid, -1), [reach] * 4, value=-1)
        around = padded.unfold(0, side, 1).unfold(1, side, 1).reshape(len(places), -1)
        pairs = places[:, None] * len(places) + around.clamp(min=0)
        self.register_buffer("pairs", pairs.ravel().int(), persistent=False)
        self.register_buffer("inside", around >= 0, persistent=False)  # [patches, neighbours]
        self.embed = nn.Linear(self.taps * side**2, width, bias=False)

    def forward(self, patches: Tensor) -> Tensor:
        """[B, grid², taps * C] -> [B, grid, grid, width]"""
        parts = []
        for tap in patches.chunk(self.taps, dim=-1):
            own = unit((tap - tap.mean(1, keepdim=True)) / 8)  # the sum of squares fits FP16
            likeness = (own @ own.transpose(1, 2)).flatten(1)
            parts.append(
                likeness.index_select(1, self.pairs).view(-1, *self.inside.shape) * self.inside
            )
        return self.embed(3 * torch.cat(parts, dim=-1)).unflatten(1, (self.grid, self.grid))


class Stem(nn.Module):
    """Two convolutions on the pixels, to a quarter of a patch and then to a half."""

    def __init__(self, patch: int, channels: int, fine: int, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, channels, patch // 4 + 2, patch // 4, padding=1)
        self.second = nn.Conv2d(channels, fine, 4, 2, padding=1)
        self.detail, self.summary = nn.Linear(fine, fine), nn.Linear(4 * fine, width)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """[B, 2 * grid, 2 * grid, fine] and [B, grid, grid, width]"""
        x = self.first((pixels.float() / 64 - 2).permute(0, 3, 1, 2)).abs()
        x = self.second(x).relu().permute(0, 2, 3, 1)
        grid = x.shape[1] // 2
        quads = x.reshape(-1, grid, 2, grid, 2 * x.shape[3]).transpose(2, 3).flatten(3)
        return self.detail(x), self.summary(quads)
