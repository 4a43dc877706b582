"""One fine-tuning, from the old checkpoint to what its stages need and to its report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from cwatr.data.samples import Sample, find_pictures
from cwatr.models.model import Model
from cwatr.models.open_model import OpenModel
from cwatr.models.store import from_checkpoint
from cwatr.runtime.errors import DataError, UsageError
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.labels import labelled_boxes
from cwatr.training.data.vocabulary import build_vocabulary
from cwatr.training.finetune.distillation import Distillation
from cwatr.training.finetune.growth import grow, grow_open, start_new_words
from cwatr.training.finetune.lesson import Lesson
from cwatr.training.finetune.naming import fit_names, with_subjects
from cwatr.training.finetune.rehearsal import Rehearsal
from cwatr.training.finetune.report import Report
from cwatr.training.heads.attributes import allowed_attributes
from cwatr.training.preparation import Prepared, cached


class FineTuning:
    def __init__(
        self,
        start: Checkpoint,
        samples: Sequence[Sample],
        held_out: Sequence[Sample],
        features: Path,
        seed: int,
    ) -> None:
        pictures = [sample for sample in samples if sample.path]
        if not any(sample.captions or sample.instances or sample.subjects for sample in pictures):
            raise DataError("fine-tuning needs pictures with boxes, captions or subjects")
        find_pictures([*pictures, *held_out])  # before any download
        old = from_checkpoint(start).requires_grad_(False)
        if old.config.lstm.members:
            raise UsageError("a model with SCN-LSTM cannot be fine-tuned: train it on all the data")
        self._lesson = lesson = Lesson(old, start.tuning, samples, held_out, features)
        self.tuning: dict[str, Any] = {**start.tuning}
        torch.manual_seed(seed)
        model, paces, nouns = self._grown(old)
        corpus = cached([*lesson.samples, *lesson.views], model, nouns, features)
        count = len(pictures)
        self.originals = replace(corpus, pictures=corpus.pictures[:count], rows=corpus.rows[:count])
        memory = Rehearsal(start.weights, model, self.originals)
        self.distillation = Distillation(old, model, paces, memory)

        labelled = [box for sample in pictures for box in labelled_boxes(sample, nouns)]
        known = len(old.vocabulary.classes)
        model.attributes.allowed[known:] = allowed_attributes(labelled, model.vocabulary)[known:]
        kept = {} if any(x.instances for x in pictures) else {"detector": "the data has no boxes"}
        if isinstance(old, OpenModel) and isinstance(model, OpenModel):
            self._teach_names(old, model, corpus, memory)
            kept |= dict.fromkeys(("tagger", "keywords"), "")
            kept["decoder"] = "this model copies names into its captions"
        else:
            start_new_words(old, model, self.originals)
        self.prepared = Prepared(model, corpus, kept)

    def report(self) -> Report:
        return self._lesson.report(self.prepared.model, self.tuning)

    def _grown(self, old: Model) -> tuple[Model, dict[str, torch.Tensor], Nouns]:
        lesson, known = self._lesson, old.vocabulary
        if not isinstance(old, OpenModel):
            sizes = old.config.keywords
            vocabulary, nouns = build_vocabulary(lesson.samples, sizes, known, trained=True)
            return *grow(old, vocabulary), nouns
        labels = sorted({x.label for each in lesson.samples if each.path for x in each.instances})
        vocabulary = with_subjects(known, lesson.subjects, labels)
        return *grow_open(old, vocabulary), Nouns(vocabulary.classes, known.own_words)

    def _teach_names(
        self, old: OpenModel, model: OpenModel, corpus: Corpus, memory: Rehearsal
    ) -> None:
        if subjects := self._lesson.subjects:
            scenes = F.normalize(memory.summaries()[:, -old.config.backbone.width :])
            fit_names(old, model, corpus, subjects, scenes)
            new = (x.name.text for x in subjects if x.label not in old.vocabulary.classes)
            self.tuning["taught"] = sorted({*self.tuning.get("taught", ()), *new})
