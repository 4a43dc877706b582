"""From annotations to a checkpoint, stage by stage."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, fields
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from cwatr.data.samples import Sample
from cwatr.models.config import ModelConfig
from cwatr.models.store import to_checkpoint
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.checkpoint import FORMAT, Checkpoint
from cwatr.runtime.store.files import digest
from cwatr.training.decoder import captioning, copying, pretraining, recurrent, refining, reinforce
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.engine.devices import first_process_first, rank, training_device
from cwatr.training.engine.loop import Task, fit
from cwatr.training.finetune import rehearsal
from cwatr.training.finetune.distillation import Distillation
from cwatr.training.finetune.finetuning import FineTuning
from cwatr.training.finetune.holdout import write_held_out
from cwatr.training.finetune.report import Report
from cwatr.training.heads import attributes, detection, keywords, tagging
from cwatr.training.preparation import Prepared, prepare
from cwatr.training.recipe import Schedule

_LOCK = "train.lock"


def train(
    samples: Sequence[Sample],
    out: Path,
    *,
    features: Path,
    config: ModelConfig,
    schedules: Mapping[str, Schedule],
    seed: int,
    start: Checkpoint | None = None,
    lexicon: Path | None = None,
    tuning: Mapping[str, Any] | None = None,
    held_out: Sequence[Sample] = (),
) -> Report | None:
    """Write a checkpoint to `out`. The same call goes on from where a killed one stopped.

    With `start`, that model is fine-tuned, and `config` is not used. The report is on
    `held_out`.
    """
    if (out / FORMAT.manifest).exists() and not (out / "stages").exists():
        raise UsageError(
            f"{out} holds a checkpoint that was not trained there: choose another --out"
        )
    _check(config, schedules, fine_tuning=bool(start))
    captioned = sum(bool(sample.path and sample.captions) for sample in samples)
    if schedules["refining"].epochs and captioned < refining.FOLDS:
        raise UsageError(f"refining needs {refining.FOLDS} captioned pictures, not {captioned}")
    out.mkdir(parents=True, exist_ok=True)
    data = digest([_content(sample) for sample in samples])
    try:
        with training_device(), nullcontext() if rank() else FileLock(out / _LOCK, timeout=0):
            with first_process_first():
                if fine := start and FineTuning(start, samples, held_out, features, seed):
                    write_held_out(out, held_out)
                    prepared, tuning = fine.prepared, fine.tuning
                else:
                    prepared = prepare(samples, features, config, seed, lexicon)
            origin = start and digest([start.provenance, start.vocabulary])
            distillation = fine.distillation if fine else None
            _run_stages(prepared, distillation, schedules, out, seed, [data, origin])
            if rank():
                return None
            schedule = {name: asdict(each) for name, each in schedules.items()}
            provenance = {"data": data, "seed": seed, "schedules": schedule}
            checkpoint = to_checkpoint(prepared.model, provenance | {"from": origin}, tuning)
            memory = rehearsal.remember(prepared.model, fine.originals if fine else prepared.corpus)
            checkpoint.weights.update(rehearsal.joined(start.weights, memory) if start else memory)
            checkpoint.write(out)
            return fine.report() if fine else None
    except Timeout as error:
        raise UsageError(f"another `cwatr train` is writing to {out}") from error


def _content(sample: Sample) -> str:
    """All that training reads of a sample; moving its folder changes nothing."""
    parts = sample.file_name, sample.captions, sample.instances, sample.regions
    return digest(repr((*parts, *sample.subjects)))


def _described(sizes: Any) -> str:
    """Fields newer than 0.2.0 count only where they are set, so that its runs still resume."""
    newer = (x for x in fields(sizes) if not x.repr and getattr(sizes, x.name) != x.default)
    return repr(sizes) + "".join(f" {x.name}={getattr(sizes, x.name)}" for x in newer)


def _run_stages(
    prepared: Prepared,
    tuning: Distillation | None,
    schedules: Mapping[str, Schedule],
    out: Path,
    seed: int,
    sources: object,
) -> None:
    model, corpus, kept = prepared
    config, names = model.config, corpus.vocabulary

    def fit_saved(
        name: str,
        part: str,
        fingerprint: str,
        number: int,
        module: nn.Module,
        task: Callable[[], Task],
    ) -> None:
        """`part` names the numbered runs on one schedule, and is empty for a stage's own."""
        stem = f"{name}-{part}-{number}" if part else name
        file = out / "stages" / f"{stem}.safetensors"
        fit(module, task, schedules[name], seed=seed + number, file=file, fingerprint=fingerprint)

    def stage(name: str, module: nn.Module, task: Callable[[], Task], *inputs: object) -> str:
        """`inputs` is all else that shapes the stage: a saved one that differs is refused."""
        schedule = _described(schedules[name])
        fingerprint = digest([sources, seed, repr(config.backbone), schedule, inputs])
        if name in kept:
            if kept[name]:
                print(f"cwatr: no {name} stage: {kept[name]}", file=sys.stderr)
        elif schedules[name].epochs:
            full = (lambda: tuning.rehearsed(name, task())) if tuning else task
            fit_saved(name, "", fingerprint, 0, module, full)
        return fingerprint

    detector = schedules["detector"]
    boxes = partial(detection.task, augmented=detector.augmented, dropout=detector.dropout)
    tags = () if names.lexicon else names.tags
    heads = [
        stage(name, module, partial(task, model, corpus), _described(sizes), labels)
        for name, module, task, sizes, labels in (
            ("detector", model.detector, boxes, config.detector, names.classes),
            ("tagger", model.tagger, tagging.task, config.tagger, tags),
            ("attributes", model.attributes, attributes.task, config.attributes, names.attributes),
            ("keywords", model.keywords, keywords.task, config.keywords, names.keywords),
        )
    ]
    contexts = cache(lambda: Contexts(model, corpus, schedules["decoder"].augmented))

    def on_contexts(task: Callable[..., Task]) -> Callable[[], Task]:
        return lambda: task(model, corpus, contexts())

    captions = partial(captioning.task, known_words=bool(tuning))
    before: object = [heads, repr(config.decoder), _described(config.lstm), names.words]
    tasks: dict[str, Callable[..., Task]] = {
        "pretraining": pretraining.task,
        "decoder": recurrent.task if config.lstm.members else captions,
        "self-critical": reinforce.task,
    }
    if names.lexicon:
        before = [before, repr(config.lexicon)]
        tasks |= {"decoder": copying.task, "self-critical": copying.self_critical_task}
    for name, task in tasks.items():
        before = stage(name, model.decoder, on_contexts(task), before)
    contexts.cache_clear()  # refining makes its own

    if schedules["refining"].epochs:
        settings = digest([before, repr(schedules["refining"])])
        folds = partial(fit_saved, "tagger", "fold", heads[1])
        rounds = partial(fit_saved, "refining", "round", settings)
        refining.refine(model, corpus, folds, rounds)


def _check(config: ModelConfig, schedules: Mapping[str, Schedule], fine_tuning: bool) -> None:
    from_new = ("pretraining", "self-critical", "refining")
    lacking = {
        "SCN-LSTM": from_new if config.lstm.members else (),
        "fine-tuning": ("attributes", *from_new) if fine_tuning else (),
        "a model with a lexicon": ("tagger", "pretraining", "refining")
        * bool(config.lexicon.names),
    }
    for kind, stages in lacking.items():
        for stage in stages:
            if schedules[stage].epochs:
                raise UsageError(f"{kind} has no {stage} stage: set --epochs {stage}=0")
