"""The per-region attribute predictor."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import AttributeConfig, BackboneConfig
from cwatr.models.regions import geometry, roi_crop
from cwatr.runtime.text.english import ATTRIBUTE_GROUPS, GROUP_OF, PERSON_GROUPS

_ALWAYS_APPLY = ("colour", "clothing")  # everything has a colour, whether people name it or not
_SHADES, _PARTS = 48, 3


class AttributePredictor(nn.Module):
    """P(attribute) = P(its group is worth naming) x P(attribute | group).

    Labels are positives only, so a region trains just the groups that someone named.
    DINOv2 learns to ignore colour shifts, so the region's pixels come in beside its features.
    """

    groups: Tensor
    always: Tensor
    allowed: Tensor

    def __init__(
        self,
        config: AttributeConfig,
        backbone: BackboneConfig,
        names: Sequence[str],
        classes: int,
        open_labels: bool = False,
    ) -> None:
        """`open_labels`: a label may lie beyond the classes, and then is some thing's name."""
        super().__init__()
        self.of_things = [GROUP_OF[name] not in PERSON_GROUPS for name in names] * open_labels
        self.crop, width = config.crop, config.width
        groups = [[GROUP_OF[name] == group for name in names] for group in ATTRIBUTE_GROUPS]
        always = [group in _ALWAYS_APPLY for group in ATTRIBUTE_GROUPS]
        self.register_buffer("groups", torch.tensor(groups).float(), persistent=False)  # [G, A]
        self.register_buffer("always", torch.tensor(always).float(), persistent=False)
        self.register_buffer("allowed", torch.zeros(classes, len(names)))  # set from the labels
        self.region = nn.Sequential(nn.Dropout(0.4), nn.Linear(backbone.channels, width))
        self.shape = nn.Linear(6, width)
        self.shades = nn.Sequential(
            nn.Linear(3, _SHADES), nn.ReLU(), nn.Linear(_SHADES, _SHADES), nn.ReLU()
        )
        self.parts = nn.Linear(width, _PARTS * config.crop**2)  # where in the box to read colour
        self.colour = nn.Linear(_PARTS * _SHADES, width)
        self.mlp = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, width), nn.ReLU())
        self.attribute_head = nn.Linear(width, len(names))
        self.group_head = nn.Linear(width, len(ATTRIBUTE_GROUPS))

    def crops(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        image = F.avg_pool2d(pixels.float().permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        return roi_crop(image, boxes, self.crop)

    def predict(self, regions: Tensor, crops: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities within each group [B, K, A], and the groups' logits [B, K, G]."""
        x = self.region(regions) + self.shape(geometry(boxes))
        parts = self.parts(x.relu()).unflatten(-1, (_PARTS, self.crop**2)).softmax(-1)
        # Hue lies in small differences between the channels, so those are magnified.
        brightness = crops.mean(-1, keepdim=True)
        shades = self.shades((crops - brightness) / 16 + (brightness / 64 - 2))
        x = self.mlp((x + self.colour((parts @ shades).flatten(2))).relu())
        logits = self.attribute_head(x)
        per_group = (logits[..., None, :] + (self.groups - 1) * 1e3).log_softmax(-1)
        return (per_group * self.groups).sum(-2), self.group_head(x)

    def forward(self, regions: Tensor, pixels: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Confidences [B, K, A]; 0 for an attribute that does not go with the region's label."""
        within, group_logits = self.predict(regions, self.crops(pixels, boxes), boxes)
        applies = torch.maximum(group_logits.sigmoid(), self.always) @ self.groups
        allowed = self.allowed
        if self.of_things:
            labels = torch.where(labels < len(allowed), labels, len(allowed))
            allowed = torch.cat([allowed, allowed.new_tensor([self.of_things])])
        return within.exp() * applies * F.embedding(labels, allowed)
