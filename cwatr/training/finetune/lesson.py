"""The user's pictures as a fine-tuning needs them: with views, captions and a test."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cwatr.data.samples import Sample, find_pictures
from cwatr.evaluation.report import as_sample
from cwatr.models.model import Model
from cwatr.runtime.errors import DataError
from cwatr.runtime.text import english
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.features import FeatureCache
from cwatr.training.finetune.inference import infer
from cwatr.training.finetune.report import Report
from cwatr.training.finetune.rewriting import rewritten
from cwatr.training.finetune.subjects import find_subjects, labels_of
from cwatr.training.finetune.views import write_views

_TESTED = 200  # of the training pictures, where none are held out


class Lesson:
    def __init__(
        self,
        old: Model,
        tuning: Mapping[str, Any],
        samples: Sequence[Sample],
        held_out: Sequence[Sample],
        features: Path,
    ) -> None:
        self._old, self._tuning, self._held_out = old, tuning, held_out
        self.subjects = find_subjects(samples, old.vocabulary)
        if old.vocabulary.lexicon and not (self.subjects or any(x.instances for x in samples)):
            raise DataError(
                "this model learns new things, and the data has no boxes, subject folders or new "
                "noun in many captions: to teach a way of writing, use --from small"
            )
        self._pictures = pictures = [sample for sample in samples if sample.path]
        views = write_views(pictures, features / "views", old.config.backbone.side)
        self._cache = FeatureCache(features, old.backbone, old.config.backbone)
        every = [*pictures, *held_out, *(view for _, view in views)]
        self._cache.add(every, find_pictures(every))  # at once, as each call traces the backbone

        said: dict[int, Sample] = {}
        if not old.vocabulary.lexicon:
            bare = [number for number, sample in enumerate(pictures) if not sample.captions]
            said |= zip(bare, self._said(old, tuning, [pictures[i] for i in bare]), strict=True)
        nouns = Nouns(old.vocabulary.classes, old.vocabulary.words, english.LOOSE_SYNONYMS)

        def captioned(number: int, sample: Sample) -> Sample:
            """A view that has lost one of the picture's labels gets no caption."""
            source = pictures[number]
            if set(labels_of(sample)) != set(labels_of(source)):
                return sample
            if number in said:
                texts = [rewritten(said[number], source, self.subjects, nouns)]
                return replace(sample, captions=texts)
            return replace(sample, captions=source.captions)

        texts = [sample for sample in samples if not sample.path]
        self.samples = [*(captioned(*each) for each in enumerate(pictures)), *texts]
        self.views = [captioned(*each) for each in views]

    def report(self, model: Model, tuning: Mapping[str, Any]) -> Report:
        truth = self._held_out or self._pictures[:: 1 + len(self._pictures) // _TESTED]
        before, after = self._said(self._old, self._tuning, truth), self._said(model, tuning, truth)
        return Report.of(truth, before, after, self.subjects, bool(self._held_out))

    def _said(
        self, model: Model, tuning: Mapping[str, Any], samples: Sequence[Sample]
    ) -> list[Sample]:
        rows = self._cache.add(samples, find_pictures(samples))
        results = infer(model, tuning, self._cache, rows)
        return [as_sample(x, sample.id) for x, sample in zip(results, samples, strict=True)]
