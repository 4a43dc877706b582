"""ML-Decoder (Ridnik et al. 2021): fixed queries, one cross-attention, a class group each."""

import math

import torch
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig, TaggerConfig
from cwatr.models.layers import attend, feed_forward, merge_heads, split_heads
from cwatr.models.regions import grid_pooling


class Tagger(nn.Module):
    queries: Tensor
    pooling: Tensor

    def __init__(self, config: TaggerConfig, backbone: BackboneConfig, tags: int) -> None:
        super().__init__()
        self.heads, self.tags, width = config.heads, tags, config.width
        pooling = grid_pooling(backbone.grid, backbone.grid // 2)
        self.register_buffer("pooling", pooling, persistent=False)
        self.register_buffer("queries", torch.randn(config.queries, width))
        self.embed = nn.Sequential(nn.Linear(backbone.channels, width), nn.ReLU())
        self.dropout = nn.Dropout(0.1)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.mlp = feed_forward(width, 2 * width)
        self.norm = nn.LayerNorm(width)
        group = config.group or math.ceil(tags / config.queries)
        self.group_weight = nn.Parameter(torch.randn(config.queries, width, group) * 0.02)
        self.bias = nn.Parameter(torch.full((tags,), -2.0))

    def forward(self, features: Tensor) -> Tensor:
        """[B, 1 + grid², C] -> logits [B, tags]"""
        tokens = self.dropout(self.embed(self.pooling @ features))
        key, value = (split_heads(x, self.heads) for x in self.key_value(tokens).chunk(2, dim=-1))
        query = split_heads(self.query(self.queries), self.heads)
        # Every query also gets the class token, which sums up the scene.
        x = tokens[:, :1] + self.output(merge_heads(attend(query, key, value)))
        x = self.norm(x + self.mlp(x))
        logits: Tensor = (x.transpose(0, 1) @ self.group_weight).transpose(0, 1).flatten(1)
        return logits[:, : self.tags] + self.bias
