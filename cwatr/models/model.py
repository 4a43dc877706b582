"""All parts together, and how one part's outputs reach the next."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cwatr.models.attributes import AttributePredictor
from cwatr.models.backbone import Backbone
from cwatr.models.config import BackboneConfig, ModelConfig
from cwatr.models.context import REGION_FLOOR, Context, attribute_set
from cwatr.models.cwatr import Decoder
from cwatr.models.dae import KeywordPredictor
from cwatr.models.detector import Detector
from cwatr.models.regions import grid_pooling, roi_pool
from cwatr.models.scn_lstm import ScnLstm
from cwatr.models.tagger import Tagger
from cwatr.runtime.text.vocabulary import Vocabulary


class Detections(NamedTuple):
    boxes: Tensor  # [B, K, 4], best first
    scores: Tensor  # [B, K]
    labels: Tensor
    regions: Tensor  # [B, K, C]
    scene: Tensor  # [B, S, C]
    tag_scores: Tensor  # [B, tags]
    keyword_scores: Tensor  # [B, keywords]


class Standardize(nn.Module):
    """A few of the backbone's channels are ten times the rest, which INT8 heads cannot take."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(channels))

    def fit(self, features: Tensor) -> None:
        std, mean = torch.std_mean(features.flatten(0, 1), dim=0)
        # Rounded as a checkpoint stores them, so that the heads train on what they will get.
        self.mean.copy_(mean.half())
        self.gain.copy_((1 / std.clamp(min=1e-3)).half())

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(-self.mean * self.gain, features, self.gain)


def _backbone(config: BackboneConfig) -> nn.Module:
    if not config.stages:
        return Backbone(config)
    from cwatr.models.resnet import ResNet  # transformers takes seconds to import

    return ResNet(config)


class Model(nn.Module):
    scene_pooling: Tensor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        backbone, classes = config.backbone, len(vocabulary.classes)
        self.backbone = _backbone(backbone)
        self.standardize = Standardize(backbone.channels)
        self.detector = Detector(config.detector, backbone, classes)
        self.tagger = Tagger(config.tagger, backbone, len(vocabulary.tags))
        self.attributes = AttributePredictor(
            config.attributes, backbone, vocabulary.attributes, classes
        )
        self.decoder = (
            ScnLstm(config.lstm, backbone.channels, vocabulary)
            if config.lstm.members
            else Decoder(config.decoder, backbone.channels, vocabulary)
        )
        keywords = len(vocabulary.keywords)
        self.keywords = KeywordPredictor(config.keywords, backbone.channels, keywords)
        self._described = slice(max(config.decoder.attributes, 1))  # these regions add an attribute
        pooling = grid_pooling(backbone.grid, config.decoder.scene_grid)
        self.register_buffer("scene_pooling", pooling, persistent=False)

    def detect(self, features: Tensor, pixels: Tensor) -> Detections:
        features = self.standardize(features)
        boxes, scores, labels = self.detector(features, pixels)
        regions = roi_pool(features[:, 1:], boxes, self.config.backbone.grid)
        scene = self.scene_pooling @ features
        tags, keywords = self.tagger(features).sigmoid(), self.keywords(features[:, :1])
        return Detections(boxes, scores, labels, regions, scene, tags, keywords)

    def context(self, found: Detections, attribute_scores: Tensor) -> Context:
        sizes = self.config.decoder
        tag_scores, tags = found.tag_scores.topk(min(sizes.tags, len(self.vocabulary.tags)))
        sure = found.scores[:, self._described, None] >= REGION_FLOOR
        return Context(
            tags,
            tag_scores,
            *attribute_set(attribute_scores[:, self._described] * sure),
            found.labels[:, : sizes.regions],
            found.scores[:, : sizes.regions],
            found.boxes[:, : sizes.regions],
            found.regions[:, : sizes.regions],
            found.scene,
            found.keyword_scores,
        )

    def perceive(self, features: Tensor, pixels: Tensor) -> Context:
        """From backbone features to the decoder's context."""
        found = self.detect(features, pixels)
        best = self._described
        regions, boxes, labels = (x[:, best] for x in (found.regions, found.boxes, found.labels))
        return self.context(found, self.attributes(regions, pixels, boxes, labels))
