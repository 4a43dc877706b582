"""All parts together, and how one part's outputs reach the next."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cwatr.models.attributes import AttributePredictor
from cwatr.models.config import BackboneConfig, ModelConfig
from cwatr.models.context import REGION_FLOOR, Context, attribute_set
from cwatr.models.cwatr import Decoder
from cwatr.models.dae import KeywordPredictor
from cwatr.models.decoding import WordDecoder
from cwatr.models.detector import Boxes, Detector
from cwatr.models.regions import grid_pooling, roi_pool
from cwatr.models.scn_lstm import ScnLstm
from cwatr.models.tagger import Tagger
from cwatr.runtime.text.vocabulary import Vocabulary

_BACKBONES = {
    "dinov2": ("backbone", "Backbone"),
    "siglip": ("siglip", "Siglip"),
    "resnet": ("resnet", "ResNet"),
}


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
    """Each kind is one module, imported only if it is used: ResNet's takes seconds."""
    module, name = _BACKBONES[config.kind]
    backbone: nn.Module = getattr(import_module(f"cwatr.models.{module}"), name)(config)
    return backbone


class Model(nn.Module):
    scene_pooling: Tensor
    detector_outputs: tuple[str, ...] = Detections._fields

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, self.vocabulary = config, vocabulary
        backbone, classes = config.backbone, len(vocabulary.classes)
        self.backbone = _backbone(backbone)
        self.standardize = Standardize(backbone.channels)
        self.detector = self._new_detector()
        self.tagger = self._new_tagger()
        self.attributes = AttributePredictor(
            config.attributes, backbone, vocabulary.attributes, classes, bool(vocabulary.lexicon)
        )
        self.decoder = self._new_decoder()
        keywords = len(vocabulary.keywords)
        self.keywords = KeywordPredictor(config.keywords, backbone.channels, keywords)
        self._described = slice(max(config.decoder.attributes, 1))  # these regions add an attribute
        pooling = grid_pooling(backbone.grid, config.decoder.scene_grid)
        self.register_buffer("scene_pooling", pooling, persistent=False)

    def _new_detector(self) -> Detector:
        return Detector(self.config.detector, self.config.backbone, len(self.vocabulary.classes))

    def _new_tagger(self) -> nn.Module:
        return Tagger(self.config.tagger, self.config.backbone, len(self.vocabulary.tags))

    def _new_decoder(self) -> WordDecoder[Any]:
        config, channels = self.config, self.config.backbone.channels
        if config.lstm.members:
            return ScnLstm(config.lstm, channels, self.vocabulary)
        return Decoder(config.decoder, channels, self.vocabulary)

    def detector_inputs(self) -> dict[str, Tensor]:
        """Those after the features and the pixels, with the values that they have by default."""
        return {}

    def run_detector(self, features: Tensor, pixels: Tensor, *given: Tensor) -> Sequence[Tensor]:
        """The detector graph, whose outputs `detector_outputs` names."""
        return self.detect(features, pixels)

    def decoder_context(self, outputs: Sequence[Tensor], attribute_scores: Tensor) -> object:
        """What the decoder's `prefill` takes, from the detector graph's outputs."""
        return self.context(Detections(*outputs), attribute_scores)

    def detect(self, features: Tensor, pixels: Tensor) -> Detections:
        features = self.standardize(features)
        found = self.detector(features, pixels)
        return self._detections(features, found, self.tagger(features).sigmoid())

    def _detections(self, features: Tensor, found: Boxes, tags: Tensor) -> Detections:
        regions = roi_pool(features[:, 1:], found[0], self.config.backbone.grid)
        scene = self.scene_pooling @ features
        return Detections(*found, regions, scene, tags, self.keywords(features[:, :1]))

    def context(self, found: Detections, attribute_scores: Tensor) -> Context:
        sizes = self.config.decoder
        tag_scores, tags = found.tag_scores.topk(min(sizes.tags, found.tag_scores.shape[1]))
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
        return self.described(self.detect(features, pixels), pixels)

    def described(self, found: Detections, pixels: Tensor) -> Context:
        best = self._described
        regions, boxes, labels = (x[:, best] for x in (found.regions, found.boxes, found.labels))
        return self.context(found, self.attributes(regions, pixels, boxes, labels))
