"""Presets: a model's sizes, and how long and how fast each stage trains."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cwatr.models.config import (
    SIGLIP,
    DecoderConfig,
    DetectorConfig,
    KeywordConfig,
    LexiconConfig,
    LstmConfig,
    ModelConfig,
)


@dataclass(frozen=True)
class Schedule:
    epochs: float  # 0 skips the stage
    batch: int
    rate: float
    weight_decay: float = 0.05
    min_steps: int = 100  # a few epochs over a small dataset would be too few updates
    cpu_bfloat16: bool = field(default=False, repr=False)  # where the processor has it
    augmented: bool = field(default=False, repr=False)  # crops and mirrors; slow without a GPU
    dropout: float = field(default=0, repr=False)  # of the detector's input


@dataclass(frozen=True)
class Preset:
    config: ModelConfig
    schedules: Mapping[str, Schedule]
    resnet: str | None = None  # a repository on the hub, in place of the config's backbone
    tuning: Mapping[str, Any] = field(default_factory=dict)  # for the runtime's `Tuning`


# These trained `small`, with 1.5 epochs of refining.
SCHEDULES = {
    "detector": Schedule(epochs=3, batch=32, rate=3e-3),
    "tagger": Schedule(epochs=2, batch=128, rate=2e-3),
    "attributes": Schedule(epochs=4, batch=512, rate=3e-3, weight_decay=0.2),
    "keywords": Schedule(epochs=6, batch=512, rate=2e-3, weight_decay=0.1),
    "pretraining": Schedule(epochs=0, batch=64, rate=1e-3),
    "decoder": Schedule(epochs=3, batch=60, rate=2e-3, weight_decay=0.1),
    "self-critical": Schedule(epochs=1.15, batch=48, rate=1.2e-4, weight_decay=0),
    "refining": Schedule(epochs=0, batch=96, rate=1e-4, weight_decay=0),
}
_SKIPPED = Schedule(epochs=0, batch=32, rate=2e-5, weight_decay=0)
# A fine-tuning that version 0.2.0 began ends on these.
FIRST_FINE_TUNING = dict.fromkeys(SCHEDULES, _SKIPPED) | {
    "detector": Schedule(epochs=2, batch=8, rate=1.5e-4, weight_decay=0, min_steps=120),
    "tagger": Schedule(epochs=2, batch=16, rate=1e-4, weight_decay=0, min_steps=80),
    "keywords": Schedule(epochs=2, batch=16, rate=1e-4, weight_decay=0, min_steps=80),
    "decoder": Schedule(epochs=2, batch=8, rate=1e-4, weight_decay=0, min_steps=120),
}
FINE_TUNING = FIRST_FINE_TUNING | {
    "detector": Schedule(epochs=2, batch=8, rate=4e-4, weight_decay=0, min_steps=300),
}

_BASE = ModelConfig(
    SIGLIP,
    DetectorConfig(width=256, blocks=4, fine_width=64, reach=3, stem=24, voting=True),
    keywords=KeywordConfig(width=320),
    lexicon=LexiconConfig(names=12, summaries=2),
)
# For a GPU. The shipped weights had shorter stages on a CPU: see docs/model-card.md.
_BASE_SCHEDULES = dict.fromkeys(SCHEDULES, _SKIPPED) | {
    "detector": Schedule(12, 256, 4e-3, cpu_bfloat16=True, augmented=True, dropout=0.15),
    "attributes": Schedule(5, 512, 3e-3, weight_decay=0.2),
    "keywords": Schedule(6, 512, 2e-3, weight_decay=0.1),
    "decoder": Schedule(6, 256, 2.5e-3, weight_decay=0.1, cpu_bfloat16=True, augmented=True),
    "self-critical": Schedule(4, 256, 2.5e-4, weight_decay=0, cpu_bfloat16=True),
}
_BASE_TUNING = {
    "details": {"rich": {"colour": [0.5, 11.5], "adjective": [1.5, 9]}},
    "doubt": 5.5,
    "doubt_free_score": 0.3,
    "min_tag_score": 0.1,
    "name_bonus": {"object": 6, "plant": 6, "food": 6, "animal": 7, "graphic": 9}
    | {"place": 3.5, "material": 3.5},
    "given_bonus": 5,
    "sure_name_score": 0.15,
    "boxed_discount": 0.55,
    "end_bonus": 2,
    "name_doubt": 4,
    "doubt_free_logit": 8,
}

_BERT = DecoderConfig(
    768,
    layers=12,
    heads=12,
    hidden=3072,
    max_tokens=25,
    tags=15,
    attributes=15,
    regions=48,
    bert=True,
)
_CWATR = SCHEDULES | {
    "pretraining": Schedule(epochs=5, batch=256, rate=5e-5),
    "decoder": Schedule(epochs=10, batch=60, rate=5e-5),
    "self-critical": _SKIPPED,
}
_DAE = ModelConfig(
    keywords=KeywordConfig(2048, members=5, idf_threshold=7), lstm=LstmConfig(members=5, gain=4)
)
_SCN = _DAE.changed({"keywords": {"binary": True}, "lstm": {"gain": 1}})
_SCN_LSTM = SCHEDULES | {
    "keywords": Schedule(epochs=100, batch=128, rate=1.5e-3),
    "decoder": Schedule(epochs=20, batch=64, rate=2e-4),
    "self-critical": _SKIPPED,
}
PRESETS = {
    "default": Preset(ModelConfig(), SCHEDULES),
    "base": Preset(_BASE, _BASE_SCHEDULES, tuning=_BASE_TUNING),
    "cwatr": Preset(ModelConfig(decoder=_BERT), _CWATR),
    "vivo": Preset(ModelConfig(decoder=replace(_BERT, attributes=0)), _CWATR),
    "dae": Preset(_DAE, _SCN_LSTM, "microsoft/resnet-152"),
    "scn": Preset(_SCN, _SCN_LSTM, "microsoft/resnet-152"),
}
