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
from cwatr.runtime.store.registry import MODELS, checkpoint_folder
from cwatr.training.recipe import FINE_TUNING, FIRST_FINE_TUNING, PRESETS, SCHEDULES

_HELD_OUT = 0.2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        metavar="DATA",
        help="COCO, Karpathy, CSV, JSON Lines, YOLO or Pascal VOC, as files or folders",
    )
    parser.add_argument("--images", type=Path, metavar="DIR", help="the pictures, if elsewhere")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the checkpoint")
    parser.add_argument(
        "--from",
        dest="start",
        metavar="NAME|DIR",
        help=f"fine-tune {', '.join(MODELS)} or a checkpoint",
    )
    parser.add_argument(
        "--hold-out",
        type=float,
        metavar="SHARE",
        help=f"of the pictures, for fine-tuning's report if there is no val split ({_HELD_OUT})",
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
    share = _HELD_OUT if options.hold_out is None else options.hold_out
    if not 0 <= share <= 0.5 or (options.hold_out is not None and not options.start):
        raise UsageError("--hold-out goes with --from, and takes a share from 0 to 0.5")
    from cwatr.data.sources import read_annotations
    from cwatr.data.splits import TRAINING_SPLITS
    from cwatr.runtime.store.checkpoint import Checkpoint
    from cwatr.training.finetune.holdout import began_without_hold_out, hold_out
    from cwatr.training.pipeline import train

    holds_out = bool(options.start) and not began_without_hold_out(options.out)
    splits = (*TRAINING_SPLITS, "val") if holds_out else TRAINING_SPLITS
    samples = read_annotations(options.data, options.images, splits)
    samples, held_out = hold_out(samples, share, options.seed) if holds_out else (samples, [])
    preset, start = PRESETS[options.preset], None
    config, schedules = preset.config, dict(preset.schedules)
    if options.start:
        # "default" has meant small since before there was another model.
        source = MODELS["small"] if options.start == "default" else options.start
        start = Checkpoint.read(checkpoint_folder(source))
        schedules = dict(FINE_TUNING if holds_out else FIRST_FINE_TUNING)
    if resnet := options.backbone or preset.resnet:
        from cwatr.models.resnet import describe

        config = replace(config, backbone=describe(resnet))
    for setting in options.set:
        config = config.changed(setting)
    for stage, epochs in options.epochs:
        schedules[stage] = replace(schedules[stage], epochs=epochs)
    features = options.features or cache_folder() / "features"
    report = train(
        samples,
        options.out,
        features=features,
        config=config,
        schedules=schedules,
        seed=options.seed,
        start=start,
        lexicon=options.lexicon,
        tuning=preset.tuning,
        held_out=held_out,
    )
    if report:
        print(report)
        if report.has_failed:
            print(f"cwatr: {options.out} has learned nothing from this data", file=sys.stderr)
            return 1
    print(f"cwatr: done. Next: cwatr export {options.out} --out BUNDLE", file=sys.stderr)
    return 0
