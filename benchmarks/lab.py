"""What the experiments of `papers.py` share: frozen heads, cached features and short runs."""

from dataclasses import replace

import numpy as np
import torch

from cwatr.data.samples import Sample
from cwatr.data.sources import read_annotations
from cwatr.evaluation.report import score
from cwatr.models.model import Model
from cwatr.models.store import from_checkpoint
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.tfidf import Documents
from cwatr.training.decoder import captioning, pretraining
from cwatr.training.decoder.contexts import rows_of
from cwatr.training.engine.loop import fit
from cwatr.training.finetune.inference import TorchRun
from cwatr.training.heads import keywords
from cwatr.training.preparation import cached
from cwatr.training.recipe import Schedule

PICTURES, BEAMS = 6000, 3
PRETRAINING = Schedule(epochs=2, batch=48, rate=2e-3, cpu_bfloat16=True)
CAPTIONS = Schedule(epochs=1.5, batch=20, rate=2e-3, weight_decay=0.1, cpu_bfloat16=True)
KEYWORDS = Schedule(epochs=3, batch=256, rate=2e-3, weight_decay=0.1, min_steps=250)


class Lab:
    def __init__(self, options, model):
        self.out, self.features = options.out, options.features
        self.checkpoint = Checkpoint.read(MODELS[model].checkpoint)
        self.base = from_checkpoint(self.checkpoint)
        known = self.base.vocabulary
        self.closed = replace(known, words=known.own_words, lexicon=(), copied=0, mass_nouns=())
        self.nouns = Nouns(known.classes, known.own_words)
        self.val = cached(read_annotations(options.val), self.base, self.nouns, self.features)
        pictures = [sample for sample in read_annotations(options.train) if sample.path]
        self.train = replace(self.val, pictures=pictures)  # only a `part` of it has features

    def part(self, chosen):
        pictures = [self.train.pictures[index] for index in chosen]
        return cached(pictures, self.base, self.nouns, self.features)

    def subset(self):
        """Rich in pictures with several captions, and in rare classes."""
        pictures = self.train.pictures
        counts = np.array([len(sample.captions) for sample in pictures])
        weights = self.train.rarity(pictures) ** 2 * (0.3 + counts) ** 2
        random = np.random.default_rng(0)
        return self.part(
            np.sort(random.choice(len(pictures), PICTURES, False, weights / weights.sum()))
        )

    def model(self, changes, vocabulary=None):
        torch.manual_seed(0)
        model = Model(self.base.config.changed(changes), vocabulary or self.closed).eval()
        for part in ("backbone", "standardize", "detector", "tagger", "attributes"):
            setattr(model, part, getattr(self.base, part))
        return model

    def fit(self, name, module, task, schedule):
        file = self.out / f"{name}.safetensors"
        fit(module, task, schedule, seed=0, file=file, fingerprint=repr(schedule))

    def decoder(self, name, model, corpus, contexts, pretrained, captions=CAPTIONS):
        corpus = replace(corpus, vocabulary=model.vocabulary)
        stages = [("pretraining", pretraining, PRETRAINING)] * pretrained
        for stage, trainer, schedule in [*stages, ("captions", captioning, captions)]:
            task = trainer.task(model, corpus, contexts)
            self.fit(f"{name}-{stage}", model.decoder, lambda task=task: task, schedule)
        return model

    def keywords(self, name, changes, corpus):
        config = self.base.config.changed(changes).keywords
        documents = Documents([s.captions for s in corpus.pictures if s.captions], config.stem)
        words = documents.vocabulary(config.idf_threshold)
        model = self.model(changes, replace(self.closed, keywords=words))
        corpus = replace(corpus, vocabulary=model.vocabulary)
        self.fit(name, model.keywords, lambda: keywords.task(model, corpus), KEYWORDS)
        return model

    @torch.no_grad()
    def captions(self, model, context, rules, bias=None):
        """`rules` gives each `val` picture's."""
        search = Search(model.vocabulary, model.config.decoder.max_tokens)
        texts = {}
        for each in set(rules):
            rows = [row for row, own in enumerate(rules) if own == each]
            for part in np.array_split(rows, 1 + len(rows) // 24):
                run = TorchRun(model.decoder, rows_of(context, part), each.beams)
                found = search(run, len(part), each, None if bias is None else bias[part])
                texts |= {
                    r: model.vocabulary.decode(x[0].tokens)
                    for r, x in zip(part, found, strict=True)
                }
        return [
            Sample(s.id, None, captions=[texts[row]]) for row, s in enumerate(self.val.pictures)
        ]

    def scores(self, model, contexts, beams=BEAMS):
        count = len(self.val.pictures)
        said = self.captions(model, contexts[np.arange(count)], [Rules(beams)] * count)
        return score(said, self.val.pictures)


def cell(scores, name, digits=1):
    value, low, high = (f"{scores[name + side]:.{digits}f}" for side in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"
