"""Model sizes. The defaults are those of the shipped model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class BackboneConfig:
    repository: str = "facebook/dinov2-small"
    revision: str = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    sha256: str = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    width: int = 384
    heads: int = 6
    patch: int = 14
    pretrained_grid: int = 37
    grid: int = 14
    taps: tuple[int, ...] = (8, 12)  # layers whose tokens the heads read, counted from 1
    # The repository implies the rest, so they stay out of the feature cache's name.
    kind: str = field(default="dinov2", repr=False)
    prefix: str = field(default="", repr=False)  # of its tensors, in a file that holds others too
    stages: tuple[int, ...] = field(default=(), repr=False)  # a ResNet's blocks in each stage
    per_token: tuple[int, ...] = field(default=(), repr=False)  # layers with outlying tokens
    merge: tuple[int, ...] = field(default=(), repr=False)  # after this layer, to so many tokens

    def __post_init__(self) -> None:
        if self.stages:  # checkpoints of version 2 name no kind
            object.__setattr__(self, "kind", "resnet")

    @property
    def side(self) -> int:
        return self.grid * self.patch

    @property
    def channels(self) -> int:
        return self.width * len(self.taps)


SIGLIP = BackboneConfig(
    "google/siglip2-base-patch16-224",
    revision="75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    sha256="18961e504f32bb65c0c1bb0ae3d0b23b7b2d587c733644d3df1be655b4a52fb5",
    width=768,
    heads=12,
    patch=16,
    pretrained_grid=14,
    grid=12,
    taps=(7, 12),
    kind="siglip",
    prefix="vision_model.",
    per_token=(6, 10, 11, 12),
    merge=(7, 72),
)


@dataclass(frozen=True)
class DetectorConfig:
    width: int = 192
    blocks: int = 3
    fine_width: int = 48
    candidates: int = 256  # (cell, class) pairs that enter suppression
    objects: int = 48  # boxes that leave it
    # The rest is for a model with a lexicon.
    reach: int = field(default=0, repr=False)  # each patch is compared with those this near
    stem: int = field(default=0, repr=False)  # channels of a small network on the pixels
    voting: bool = field(default=False, repr=False)  # soft suppression, and averaged boxes


@dataclass(frozen=True)
class TaggerConfig:
    width: int = 256
    heads: int = 8
    queries: int = 32
    group: int = 0  # tags for each query; 0 is as few as will do


@dataclass(frozen=True)
class LexiconConfig:
    names: int = 0  # a picture's best names, which may label boxes; 0 is a closed vocabulary
    copied: int = 8  # of those, the ones that the decoder reads and may copy
    summaries: int = 3  # more context tokens for the whole picture's embedding
    mean_share: float = 0.25  # of the mean training picture, taken off each picture's embedding
    rare_penalty: float = 1.3  # these four are in logits
    graphic_bonus: float = 0.0
    animal_margin: float = 3.0
    given_bonus: float = 2.0  # for one of the user's own names
    temperature: float = 1.4
    sure: float = 0.7  # with less of its siblings' probability, a name yields to its parent


@dataclass(frozen=True)
class NamingConfig:
    """How a model with a lexicon gives its names to boxes."""

    candidates: int = 128  # cells that enter suppression
    scale: float = 40.0  # from cosines to logits
    picture_share: float = 0.3  # of the whole picture's embedding, added to each patch's
    mean_share: float = 0.6  # of the mean training picture's, taken off
    least_fit: float = 5.0  # the logit that a name has to beat where no class fits
    given_bonus: float = 2.0
    sure: float = 0.3  # a tag with a lower score counts for less
    share_power: float = 1.4  # a box's score is (objectness * share ** this) ** `score_power`
    score_power: float = 0.6
    # A class's odds are multiplied by (objectness / `usual_objectness`) ** this.
    objectness_power: float = 0.8
    usual_objectness: float = 0.3
    part_penalty: float = 0.6
    demotion: float = 0.8  # of a class's score, for a box that is surely something else


@dataclass(frozen=True)
class AttributeConfig:
    width: int = 256
    crop: int = 8  # a region's pixels are averaged to crop x crop


@dataclass(frozen=True)
class KeywordConfig:
    width: int = 512
    members: int = 1
    idf_threshold: float = 8.5  # words with a lower IDF make up the vocabulary
    stem: bool = True
    binary: bool = False  # the SCN baseline: whether a caption has the word, not its TF-IDF


@dataclass(frozen=True)
class LstmConfig:
    members: int = 0  # 0 leaves the captions to the CWATR decoder
    width: int = 512
    factors: int = 512
    embedding: int = 300
    dropout: float = 0.3
    gain: float = field(default=1.0, repr=False)  # TF-IDF scores are too small without one


@dataclass(frozen=True)
class DecoderConfig:
    width: int = 256
    layers: int = 3
    heads: int = 4
    hidden: int = 1024
    max_tokens: int = 21  # the end token included
    tags: int = 10
    attributes: int = 6  # 0 is the VIVO baseline
    keywords: int = 0
    regions: int = 8
    scene_grid: int = 3
    bert: bool = False  # BERT's layers, pretrained weights and word pieces


@dataclass(frozen=True)
class ModelConfig:
    backbone: BackboneConfig = BackboneConfig()
    detector: DetectorConfig = DetectorConfig()
    tagger: TaggerConfig = TaggerConfig()
    attributes: AttributeConfig = AttributeConfig()
    decoder: DecoderConfig = DecoderConfig()
    keywords: KeywordConfig = KeywordConfig()
    lstm: LstmConfig = LstmConfig()
    lexicon: LexiconConfig = LexiconConfig()
    naming: NamingConfig = NamingConfig()

    def changed(self, parts: Mapping[str, Mapping[str, Any]]) -> "ModelConfig":
        """With those fields of those parts set, as JSON gives them."""
        changes = {
            part: replace(
                getattr(self, part),
                **{name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()},
            )
            for part, fields in parts.items()
        }
        return replace(self, **changes)
