"""A dense detector on the backbone's grid, refined to twice its resolution with the pixels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig, DetectorConfig
from cwatr.models.cues import Affinity, Stem
from cwatr.models.layers import feed_forward
from cwatr.models.regions import overlap

_SAME_OBJECT_IOU = 0.5
_SURELY_SAME_IOU, _SOFTNESS = 0.7, 0.3
_SECOND_LABEL_IOU, _SECOND_LABEL_DECAY = 0.75, 0.4  # one box called both "car" and "truck"

Boxes = tuple[Tensor, Tensor, Tensor]  # boxes [B, K, 4], scores and labels [B, K]


class ConvBlock(nn.Module):
    """A depthwise convolution and an MLP, on [B, H, W, C]."""

    def __init__(self, width: int, kernel: int, hidden: int) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mlp = feed_forward(width, hidden)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # on a CPU, four times as fast to train
            x = x + self.spread(x.float().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x + self.mlp(x)


class Detector(nn.Module):
    centres: Tensor

    def __init__(self, config: DetectorConfig, backbone: BackboneConfig, classes: int) -> None:
        super().__init__()
        self.config, self.grid = config, backbone.grid
        width, fine = config.width, config.fine_width
        self.patches = nn.Linear(backbone.channels, width)
        self.scene = nn.Linear(backbone.channels, width)
        self.position = nn.Parameter(torch.zeros(self.grid, self.grid, width))
        blocks = [ConvBlock(width, 5, 2 * width) for _ in range(config.blocks)]
        self.trunk = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.upsample = nn.Linear(width, 4 * fine)
        self.edges = nn.Linear(3 * (backbone.patch // 2) ** 2, fine)
        self.refine = nn.Sequential(ConvBlock(fine, 3, 2 * fine), nn.LayerNorm(fine))
        if config.reach:
            self.affinity = Affinity(backbone, config.reach, width)
        if config.stem:
            self.stem = Stem(backbone.patch, config.stem, fine, width)
            self.fusion = ConvBlock(fine, 5, 2 * fine)
        self.class_head = nn.Linear(width, classes)
        self.box_head = nn.Linear(width, 4)
        self.fine_class_head = nn.Linear(fine, classes, bias=False)
        self.fine_box_head = nn.Linear(fine, 4, bias=False)
        nn.init.constant_(self.class_head.bias, -math.log(100 * classes))  # objects are rare
        for head in (self.class_head, self.box_head, self.fine_class_head, self.fine_box_head):
            nn.init.normal_(head.weight, std=0.01)
        steps = (torch.arange(2 * self.grid) + 0.5) / (2 * self.grid)
        centres = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
        self.register_buffer("centres", centres.flatten(0, 1), persistent=False)  # [cells, 2]

    def dense(self, features: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Class logits [B, cells, classes] and boxes [B, cells, 4] at every fine cell."""
        grid, fine_grid = self.grid, 2 * self.grid
        x = self.patches(features)[:, 1:] + self.scene(features[:, :1])
        x = x.unflatten(1, (grid, grid)) + self.position
        if self.config.reach:
            x = x + self.affinity(features[:, 1:])
        if self.config.stem:
            detail, summary = self.stem(pixels)
            x = x + summary
        coarse = self.trunk(x)
        fine = self.upsample(coarse).reshape(-1, grid, grid, 2, 2 * self.config.fine_width)
        fine = fine.transpose(2, 3).reshape(-1, fine_grid, fine_grid, self.config.fine_width)
        tile = pixels.shape[1] // fine_grid
        tiles = pixels.float().reshape(-1, fine_grid, tile, fine_grid, 3 * tile).transpose(2, 3)
        fine = fine + self.edges(tiles.flatten(3) / 64 - 2).abs()
        fine = self.refine(self.fusion(fine + detail) if self.config.stem else fine)

        def both_levels(coarse_head: nn.Module, fine_head: nn.Module) -> Tensor:
            cells = fine_head(fine).unflatten(2, (grid, 2)).unflatten(1, (grid, 2))
            total: Tensor = cells + coarse_head(coarse)[:, :, None, :, None]
            return total.flatten(1, 4)

        offsets = both_levels(self.box_head, self.fine_box_head)
        half = 0.08 * offsets[..., 2:].clamp(-4.0, 3.0).exp()
        centre = self.centres + offsets[..., :2] * (half + 1 / fine_grid) / 2
        boxes = torch.cat([centre - half, centre + half], dim=-1)
        return both_levels(self.class_head, self.fine_class_head), boxes

    def forward(self, features: Tensor, pixels: Tensor) -> Boxes:
        """The best boxes [B, K, 4], with their scores and labels [B, K], best first."""
        return select(*self.dense(features, pixels), self.config)


def select(logits: Tensor, boxes: Tensor, config: DetectorConfig) -> Boxes:
    """The best pairs of a box [B, N, 4] and a label, by their logits [B, N, labels]."""
    classes = logits.shape[-1]
    best, pairs = logits.flatten(1).topk(config.candidates)
    cells = ((pairs + 0.5) / classes).long()  # `//` traces to a Mod, which TensorRT may lack
    labels = pairs - cells * classes
    boxes = take(boxes, cells).clamp(0.0, 1.0)
    if config.voting:
        boxes, scores = vote(boxes, F.sigmoid(best), labels)
    else:
        scores = suppress(boxes, F.sigmoid(best), labels)
    scores, kept = scores.topk(config.objects)
    return take(boxes, kept), scores, labels.gather(1, kept)


def suppress(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """Non-maximum suppression by matrix, on boxes sorted best first. Duplicates score 0."""
    _, nearest, decay = _rivalry(boxes, labels)
    return torch.where(nearest > _SAME_OBJECT_IOU, 0.0, scores * decay)


def vote(boxes: Tensor, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Soft suppression (Bodla et al. 2017), and each box averaged with those of the same object."""
    alike, nearest, decay = _rivalry(boxes, labels)
    votes = torch.where(alike > _SAME_OBJECT_IOU, alike * scores[:, None], 0.0)
    shares = votes / votes.sum(-1, keepdim=True).clamp(min=1e-4)
    soft = torch.where(nearest > _SURELY_SAME_IOU, 0.0, (nearest.square() / -_SOFTNESS).exp())
    return shares @ boxes, scores * soft * decay


def _rivalry(boxes: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The overlaps within a label [B, K, K], and each box's largest with a better box [B, K].

    Then a factor on its score, below 1 if a better box of any label all but covers it.
    """
    rank = torch.arange(boxes.shape[1], device=boxes.device)
    iou, better = overlap(boxes[:, :, None], boxes[:, None])[0], rank[:, None] > rank
    alike = iou * (labels[:, :, None] == labels[:, None])
    decay = torch.where((iou * better).amax(-1) > _SECOND_LABEL_IOU, _SECOND_LABEL_DECAY, 1.0)
    return alike, (alike * better).amax(-1), decay


def take(boxes: Tensor, index: Tensor) -> Tensor:
    return boxes.gather(1, index[..., None].expand(-1, -1, 4))
