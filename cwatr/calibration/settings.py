"""The choices of a calibration, with their defaults."""

from dataclasses import dataclass

METHODS = ("minmax", "percentile", "entropy")
FEWEST_PICTURES = 8
# Any rounding makes SigLIP merge some patches otherwise. The CPU's own INT8 moves it this far.
FEATURE_ERRORS = {"dinov2": 0.1, "resnet": 0.1, "siglip": 0.25}


@dataclass(frozen=True)
class Settings:
    method: str = METHODS[0]
    pictures: int = 192  # drawn evenly from the input; a quarter of them is held out for the report
    float_share: float = 0.25  # the most of a graph's layers that may stay in float
    layer_error: float = 0.04  # of a graph's outputs, below which no more layers are spared
    max_feature_error: float | None = None  # by default, as below for the kind of backbone
    min_agreement: float = 70.0
    max_cider_loss: float = 1.5
    max_ap50_loss: float = 1.0
