"""The frozen DINOv2 backbone. Attribute names follow the publisher's weight file."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig
from cwatr.models.layers import attend, merge_heads, split_heads

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as in pretraining


def normalize(pixels: Tensor) -> Tensor:
    """uint8 [B, side, side, 3] -> float [B, 3, side, side]"""
    mean, std = (torch.tensor(x, device=pixels.device) * 255 for x in (_MEAN, _STD))
    return (pixels.float().permute(0, 3, 1, 2) - mean[:, None, None]) / std[:, None, None]


class Embeddings(nn.Module):
    resample: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        width, trained = config.width, config.pretrained_grid
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(torch.randn(1, 1 + trained**2, width) * 0.02)
        projection = nn.Conv2d(3, width, config.patch, stride=config.patch)
        self.patch_embeddings = nn.ModuleDict({"projection": projection})
        # Bicubic resizing as a matrix, because TensorRT has no cubic Resize.
        identity = torch.eye(trained)[None, None]
        resample = F.interpolate(identity, (config.grid, trained), mode="bicubic")[0, 0]
        self.register_buffer("resample", resample, persistent=False)  # [grid, trained]

    def forward(self, pixels: Tensor) -> Tensor:
        image = normalize(pixels)
        patches = self.patch_embeddings["projection"](image).flatten(2).transpose(1, 2)
        trained = self.resample.shape[1]
        table = self.position_embeddings[0, 1:].T.unflatten(1, (trained, trained))
        positions = (self.resample @ table @ self.resample.T).flatten(1).T
        # Padded, as expanding would trace to a Shape of the pixels, whose type TensorRT limits.
        first = self.cls_token[0] + self.position_embeddings[0, :1]
        return F.pad(patches, (0, 0, 1, 0)) + torch.cat([first, positions])


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        inputs = {name: nn.Linear(width, width) for name in ("query", "key", "value")}
        output = {"dense": nn.Linear(width, width)}
        self.attention = nn.ModuleDict(
            {"attention": nn.ModuleDict(inputs), "output": nn.ModuleDict(output)}
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )
        self.layer_scale1 = nn.ParameterDict({"lambda1": torch.ones(width)})
        self.layer_scale2 = nn.ParameterDict({"lambda1": torch.ones(width)})

    def forward(self, x: Tensor) -> Tensor:
        # Weights are joined and scaled here, so that a filled graph holds only the outcome.
        inputs = list(self.attention.get_submodule("attention").children())
        weight = torch.cat([linear.get_parameter("weight") for linear in inputs])
        bias = torch.cat([linear.get_parameter("bias") for linear in inputs])
        joined = F.linear(self.norm1(x), weight, bias)
        query, key, value = (split_heads(part, self.heads) for part in joined.chunk(3, dim=-1))
        mixed = merge_heads(attend(query, key, value))
        x = x + _scaled(self.attention.get_submodule("output.dense"), self.layer_scale1, mixed)
        hidden = F.gelu(self.mlp["fc1"](self.norm2(x)))
        return x + _scaled(self.mlp["fc2"], self.layer_scale2, hidden)


def _scaled(linear: nn.Module, layer_scale: nn.ParameterDict, x: Tensor) -> Tensor:
    scale = layer_scale["lambda1"]
    weight, bias = linear.get_parameter("weight"), linear.get_parameter("bias")
    return F.linear(x, weight * scale[:, None], bias * scale)


class Backbone(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        layers = nn.ModuleList(Layer(config.width, config.heads) for _ in range(max(config.taps)))
        self.encoder = nn.ModuleDict({"layer": layers})
        self.layernorm = nn.LayerNorm(config.width, eps=1e-6)
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [B, side, side, 3] -> [B, 1 + grid², taps * width], the class token first."""
        x = self.embeddings(pixels)
        tapped = []
        for depth, layer in enumerate(self.encoder["layer"].children(), start=1):
            x = layer(x)
            if depth in self.config.taps:
                tapped.append(self.layernorm(x))
        return torch.cat(tapped, dim=-1)
