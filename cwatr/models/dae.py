"""The distinctive-attribute predictor (Kim et al. 2018, section 3.3). Its words are `keywords`."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import KeywordConfig


class Dense(nn.Module):
    """A fully connected layer and its batch norm, on [B, 1, C]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs)
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.norm(self.linear(x)[:, 0])[:, None]
        # Folded, so that a filled graph holds one matrix product.
        mean, variance = map(self.norm.get_buffer, ("running_mean", "running_var"))
        scale = self.norm.weight / (variance + self.norm.eps).sqrt()
        return F.linear(x, self.linear.weight * scale[:, None], self.norm.bias - mean * scale)


class Member(nn.Module):
    def __init__(self, config: KeywordConfig, channels: int, words: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, *[config.width] * 3]):
            layers += [Dense(inputs, outputs), nn.ReLU(), nn.Dropout(0.3)]
        self.hidden, self.head = nn.Sequential(*layers), Dense(config.width, words)
        # Scores are small and mostly 0. In these units the last batch norm starts near them, and
        # a step of the optimiser does not switch a rare word off.
        self.unit, self.offset = (2.0, -6.0) if config.binary else (0.04, -0.04)

    @torch.no_grad()
    def start_at(self, mean: Tensor, spread: Tensor) -> None:
        """A short run could not move a common word's scale this far."""
        self.head.norm.bias.copy_(mean / self.unit)
        self.head.norm.weight.copy_((spread / self.unit).clamp(min=1))

    def forward(self, summary: Tensor) -> Tensor:
        return self.head(self.hidden(summary))[:, 0] * self.unit + self.offset


class KeywordPredictor(nn.Module):
    idf: Tensor

    def __init__(self, config: KeywordConfig, channels: int, words: int) -> None:
        super().__init__()
        self.binary = config.binary
        self.ensemble = [Member(config, channels, words) for _ in range(config.members)]
        self.members = nn.ModuleList(self.ensemble)
        self.register_buffer("idf", torch.zeros(words))  # set from the captions, for fine-tuning

    def raw(self, summary: Tensor) -> Tensor:
        """[B, 1, C] -> each member's last layer before its activation, [members, B, words]."""
        return torch.stack([member(summary) for member in self.members])

    def forward(self, summary: Tensor) -> Tensor:
        raw = self.raw(summary)
        return (raw.sigmoid() if self.binary else raw.relu()).mean(0)
