"""Train or fine-tune a model. Run the same command again to resume."""

import argparse
import json
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from cwatr.models.config import ModelConfig
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.registry import DEFAULT_MODEL, MODELS, checkpoint_folder
from cwatr.training.recipe import FINE_TUNING, PRESETS, SCHEDULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="COCO or Karpathy JSON, CSV, JSON Lines, or a folder with those or .txt captions",
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures, if elsewhere")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the checkpoint")
    parser.add_argument(
        "--from", dest="start", metavar="DIR", help='fine-tune a checkpoint, or "default"'
    )
    parser.add_argument("--preset", choices=PRESETS, default="default")
    parser.add_argument("--backbone", metavar="NAME", help="a ResNet, such as microsoft/resnet-50")
    parser.add_argument("--lexicon", type=Path, metavar="FILE", help="in place of base's names")
    parser.add_argument("--features", type=Path, metavar="DIR", help="where to cache features")
    parser.add_argument("--seed", type=int, default=0)
    defaults = " ".join(f"{name}={schedule.epochs}" for name, schedule in SCHEDULES.items())
    parser.add_argument(
        "--epochs",
        type=_stage_epochs,
        action="append",
        default=[],
        metavar="STAGE=N",
        help=f"may be repeated (the default preset has {defaults})",
    )
    parser.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="PART.NAME=VALUE",
        help="change a size, such as decoder.layers=4; may be repeated",
    )


def _stage_epochs(text: str) -> tuple[str, float]:
    stage, _, number = text.partition("=")
    try:
        if stage in SCHEDULES and 0 <= float(number) < math.inf:
            return stage, float(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected STAGE=N, with a stage of {', '.join(SCHEDULES)}")


def _setting(text: str) -> dict[str, dict[str, Any]]:
    key, _, given = text.partition("=")
    part, _, name = key.partition(".")
    if (usual := getattr(getattr(ModelConfig(), part, None), name, None)) is None:
        raise argparse.ArgumentTypeError(f"{key} is no setting: see docs/training.md")
    try:
        value = json.loads(given.lower())
        if type(usual)(value) != (tuple(value) if isinstance(value, list) else value):
            raise ValueError
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"{key} takes a value like {json.dumps(usual)}") from None
    return {part: {name: type(usual)(value)}}


def run(options: argparse.Namespace) -> int:
    if options.seed < 0:
        raise UsageError("--seed cannot be negative")
    if options.start and (options.set or options.backbone or options.preset != "default"):
        raise UsageError("--from keeps that model's sizes, so drop --preset, --backbone and --set")
    from cwatr.data.sources import read_annotations
    from cwatr.runtime.store.checkpoint import Checkpoint
    from cwatr.training.pipeline import train

    samples = read_annotations(options.data, options.images)
    preset, start = PRESETS[options.preset], None
    config, schedules = preset.config, dict(preset.schedules)
    if options.start:
        source = MODELS[DEFAULT_MODEL] if options.start == "default" else options.start
        start = Checkpoint.read(checkpoint_folder(source))
        schedules = dict(FINE_TUNING)
    if resnet := options.backbone or preset.resnet:
        from cwatr.models.resnet import describe

        config = replace(config, backbone=describe(resnet))
    for setting in options.set:
        config = config.changed(setting)
    for stage, epochs in options.epochs:
        schedules[stage] = replace(schedules[stage], epochs=epochs)
    features = options.features or cache_folder() / "features"
    train(
        samples,
        options.out,
        features=features,
        config=config,
        schedules=schedules,
        seed=options.seed,
        start=start,
        lexicon=options.lexicon,
        tuning=preset.tuning,
    )
    print(f"cwatr: done. Next: cwatr export {options.out} --out BUNDLE", file=sys.stderr)
    return 0
