"""The detector of an open-vocabulary model: its own classes, and boxes for the picture's names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import BackboneConfig, DetectorConfig
from cwatr.models.detector import Detector


class OpenDetector(Detector):
    """After the classes, its dense logits have one for an object of any kind."""

    class_embeddings: Tensor

    def __init__(self, config: DetectorConfig, backbone: BackboneConfig, classes: int) -> None:
        super().__init__(config, backbone, classes + 1)
        self.register_buffer("class_embeddings", torch.zeros(classes, backbone.width))
        self.trust = nn.Parameter(torch.full((2,), 0.25))  # in a patch, and in the whole picture
        nn.init.constant_(self.class_head.bias[-1:], -1.5)

    def dense(self, features: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Each logit starts from its class's text embedding, which rare classes depend on."""
        logits, boxes = super().dense(features, pixels)
        texts = F.pad(F.normalize(self.class_embeddings), (0, 0, 0, 1))
        likeness = F.linear(features[..., -texts.shape[1] :], texts)
        prior = self.trust[0] * likeness[:, 1:] + self.trust[1] * likeness[:, :1]
        cells = logits.unflatten(1, (self.grid, 2, self.grid, 2))
        return (cells + prior.unflatten(1, (self.grid, 1, self.grid, 1))).flatten(1, 4), boxes
