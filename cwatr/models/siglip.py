"""SigLIP 2's frozen vision tower. Attribute names follow the publisher's weight file."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig
from cwatr.models.layers import attend, merge_heads, split_heads
from cwatr.models.merging import Merging

Affine = tuple[Tensor, Tensor]  # a weight and a bias


class Smoothing(nn.Module):
    """SmoothQuant (Xiao et al. 2023): a layer reads (x - centre) / scale, and its weights undo it.

    The function stays the same, but INT8 no longer spends its range on a few large channels.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def source(self, weight: Tensor, bias: Tensor) -> Affine:
        """The linear layer or layer norm that makes x."""
        scale = self.scale[:, None] if weight.ndim == 2 else self.scale
        return weight / scale, (bias - self.centre) / self.scale

    def reader(self, weight: Tensor, bias: Tensor) -> Affine:
        return weight * self.scale, bias + weight @ self.centre

    def normalized(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self.source(norm.weight, norm.bias), norm.eps)

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """The layer's output, for an x that is smoothed already."""
        return F.linear(x, *self.reader(weight, bias))


class Mlp(nn.Module):
    def __init__(self, width: int, per_token: bool) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.smooth_input, self.smooth_hidden = Smoothing(width), Smoothing(4 * width)
        self.per_token = per_token

    def forward(self, x: Tensor, norm: nn.LayerNorm) -> Tensor:
        x = self.smooth_input(self.smooth_input.normalized(x, norm), self.fc1.weight, self.fc1.bias)
        # The publisher's tanh form differs by 0.0005 at most, and its cube overflows in FP16.
        hidden = F.gelu(x) * (1 / self.smooth_hidden.scale)
        if not self.per_token:
            return self.smooth_hidden(hidden, self.fc2.weight, self.fc2.bias)
        # A few tokens are a hundred times the rest here, so each gets a scale of its own.
        peak = hidden.amax(-1, keepdim=True).clamp(min=0.1)
        scaled = self.smooth_hidden(hidden * (1 / peak), self.fc2.weight, self.fc2.bias * 0)
        return scaled * peak + self.fc2.bias


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, per_token: bool) -> None:
        super().__init__()
        self.heads = heads
        self.layer_norm1, self.layer_norm2 = (nn.LayerNorm(width, eps=1e-6) for _ in range(2))
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({name: nn.Linear(width, width) for name in names})
        self.mlp = Mlp(width, per_token)
        self.smooth_input, self.smooth_mixed = Smoothing(width), Smoothing(width)

    def forward(self, x: Tensor) -> Tensor:
        # Weights are joined and scaled here, so that a filled graph holds only the outcome.
        query, key, value, output = (_affine(linear) for linear in self.self_attn.children())
        weight, bias = map(
            torch.cat, zip(query, key, self.smooth_mixed.source(*value), strict=True)
        )
        joined = self.smooth_input(self.smooth_input.normalized(x, self.layer_norm1), weight, bias)
        parts = (split_heads(part, self.heads) for part in joined.chunk(3, dim=-1))
        x = x + self.smooth_mixed(merge_heads(attend(*parts)), *output)
        return x + self.mlp(x, self.layer_norm2)


class PoolingHead(nn.Module):
    """Attention pooling. Applied to one patch alone, it gives that patch's embedding."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.randn(1, 1, width))
        self.attention = nn.MultiheadAttention(width, heads)
        self.layernorm, self.mlp = nn.LayerNorm(width, eps=1e-6), Mlp(width, per_token=True)
        self.smooth_input, self.smooth_mixed = Smoothing(width), Smoothing(width)

    def forward(self, x: Tensor, norm: nn.LayerNorm, sizes: Tensor) -> Tensor:
        """[B, T, width] -> [B, 1 + T, width], the whole picture's embedding first.

        `sizes` [B, T, 1] counts the patches in each token.
        """
        attention, heads = self.attention, self.attention.num_heads
        x = self.smooth_input.normalized(x, norm)
        weights, biases = attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3)
        # The one query is a constant, so it joins the keys' weights: [heads, width].
        query = F.linear(self.probe, weights[0], biases[0]).reshape(heads, 1, -1)
        scoring = (query @ weights[1].unflatten(0, (heads, -1)))[:, 0] * query.shape[-1] ** -0.5
        scores = F.linear(x, scoring * self.smooth_input.scale) + sizes.log()
        shares = scores.transpose(1, 2).softmax(-1)
        values = self.smooth_input(x, *self.smooth_mixed.source(weights[2], biases[2]))
        pooled = merge_heads(shares[:, :, None] @ split_heads(values, heads))
        x = self.smooth_mixed(torch.cat([pooled, values], dim=1), *_affine(attention.out_proj))
        return x + self.mlp(x, self.layernorm)


class Siglip(nn.Module):
    resample: Tensor

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config, width, trained = config, config.width, config.pretrained_grid
        self.embeddings = nn.ModuleDict(
            {
                "patch_embedding": nn.Conv2d(3, width, config.patch, stride=config.patch),
                "position_embedding": nn.Embedding(trained**2, width),
            }
        )
        depths = range(1, config.taps[-1] + 1)
        layers = (Layer(width, config.heads, depth in config.per_token) for depth in depths)
        self.encoder = nn.ModuleDict({"layers": nn.ModuleList(layers)})
        self.post_layernorm = nn.LayerNorm(width, eps=1e-6)
        self.head = PoolingHead(width, config.heads)
        self.merging = Merging(config.grid, config.merge[1])
        identity = torch.eye(trained)[None, None]
        resample = F.interpolate(identity, (config.grid, trained), mode="bicubic")[0, 0]
        self.register_buffer("resample", resample, persistent=False)  # [grid, trained]
        self.own_weights = [name for name in self.state_dict() if "smooth_" in name]
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """uint8 [B, side, side, 3] -> [B, 1 + grid², taps * width], the whole picture first.

        The last tap is the pooling head's output, of unit length, in the text tower's space.
        """
        layers, last_whole = [*self.encoder["layers"].children()], self.config.merge[0]
        x, taps, tapped = self._embed(pixels), self.config.taps[:-1], []
        for depth, layer in enumerate(layers[:last_whole], start=1):
            x = layer(x)
            tapped += [x] * (depth in taps)
        patches, joined = x, self.merging(x)
        sizes = joined.sum(1)[..., None].clamp(min=1.0)  # equal patches may leave a token empty
        x = merged = (joined.transpose(1, 2) / sizes) @ patches
        for depth, layer in enumerate(layers[last_whole:], start=last_whole + 1):
            x = layer(x)
            if depth in taps:  # each patch keeps what is its own, and gains what its token did
                tapped.append(patches + joined @ (x - merged))
        normed = [F.layer_norm(each, each.shape[-1:]) for each in tapped]
        parts = [torch.cat([each.mean(1, keepdim=True), each], dim=1) for each in normed]
        embeddings = unit(self.head(x, self.post_layernorm, sizes))
        parts.append(torch.cat([embeddings[:, :1], joined @ embeddings[:, 1:]], dim=1))
        return torch.cat(parts, dim=-1)

    def _embed(self, pixels: Tensor) -> Tensor:
        grid, patch, trained = self.config.grid, self.config.patch, self.config.pretrained_grid
        weight, bias = _affine(self.embeddings["patch_embedding"])
        tiles = (pixels.float() / 127.5 - 1).reshape(-1, grid, patch, grid, 3 * patch)
        tiles = tiles.transpose(2, 3).reshape(-1, grid**2, 3 * patch**2)
        table = self.embeddings.get_parameter("position_embedding.weight")
        positions = self.resample @ table.T.unflatten(1, (trained, trained)) @ self.resample.T
        # A matrix product, since a CPU has no fast INT8 convolution.
        patches = F.linear(tiles, weight.permute(0, 2, 3, 1).flatten(1), bias)
        return patches + positions.flatten(1).T


def unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-8).rsqrt()


def _affine(module: nn.Module) -> Affine:
    return module.get_parameter("weight"), module.get_parameter("bias")
