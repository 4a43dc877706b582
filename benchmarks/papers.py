"""Short runs of the two papers' experiments, each printed as a Markdown table.

    python benchmarks/papers.py TABLE --train FILE... --val FILE... --out DIR

Needs the `dev` extra. The backbone, detector, tagger and attribute predictor are the default
model's, frozen; what a table compares is trained anew. A killed run resumes.
"""

import argparse
import copy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from cwatr.data.samples import Sample
from cwatr.data.sources import read_annotations
from cwatr.evaluation.intervals import with_interval
from cwatr.evaluation.report import score
from cwatr.models.model import Model
from cwatr.models.store import from_checkpoint
from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.search import MAX_BEAMS, Rules, Search
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.tfidf import Documents, bin_counts, macro_f1
from cwatr.training.decoder import captioning, pretraining, recurrent
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.engine.loop import fit
from cwatr.training.heads import keywords
from cwatr.training.preparation import cached
from cwatr.training.recipe import Schedule

PICTURES, BEAMS = 6000, 3
PRETRAINING = Schedule(epochs=2, batch=48, rate=2e-3)
CAPTIONS = Schedule(epochs=1.5, batch=20, rate=2e-3, weight_decay=0.1)
SHORTER = replace(CAPTIONS, epochs=1, batch=16)
LSTM = Schedule(epochs=1.5, batch=96, rate=2e-3, weight_decay=0.1)
KEYWORDS = Schedule(epochs=3, batch=256, rate=2e-3, weight_decay=0.1, min_steps=250)
NOVEL = ("bottle", "bus", "couch", "microwave", "pizza", "racket", "suitcase", "zebra")
ALSO = {"racquet": "racket", "sofa": "couch", "luggage": "suitcase"}


class TorchRun:
    """The search's view of a PyTorch decoder, which spares an export for every arm."""

    def __init__(self, decoder, context, beams):
        self.decoder, self.state, self.inputs = decoder, decoder.prefill(context, beams), {}

    def step(self, inputs):
        self.inputs |= {name: torch.tensor(value) for name, value in inputs.items()}
        names = ("tokens", "parents", "position", "logit_bias", "forced")
        log_probs, words, *self.state = self.decoder.step(*map(self.inputs.get, names), *self.state)
        return log_probs.numpy(), words.numpy()


class Lab:
    def __init__(self, options):
        self.out, self.base = options.out, from_checkpoint(Checkpoint.read(options.checkpoint))
        self.nouns = Nouns(self.base.vocabulary.classes, self.base.vocabulary.words)
        self.everything, self.val = (
            cached(read_annotations(files), self.base, self.nouns, cache_folder() / "features")
            for files in (options.train, options.val)
        )

    def part(self, chosen):
        corpus = self.everything
        pictures = [corpus.pictures[index] for index in chosen]
        return replace(corpus, pictures=pictures, rows=corpus.rows[chosen], texts=[])

    def subset(self):
        """Rich in pictures with several captions, and in rare classes."""
        pictures = self.everything.pictures
        counts = np.array([len(sample.captions) for sample in pictures])
        weights = self.everything.rarity(pictures) ** 2 * (0.3 + counts) ** 2
        random = np.random.default_rng(0)
        return self.part(
            np.sort(random.choice(len(pictures), PICTURES, False, weights / weights.sum()))
        )

    def model(self, changes, vocabulary=None):
        torch.manual_seed(0)
        model = Model(self.base.config.changed(changes), vocabulary or self.base.vocabulary).eval()
        for part in ("standardize", "detector", "tagger", "attributes"):
            setattr(model, part, getattr(self.base, part))
        return model

    def fit(self, name, module, task, schedule):
        file = self.out / f"{name}.safetensors"
        fit(module, task, schedule, seed=0, file=file, fingerprint=repr(schedule))

    def decoder(self, name, sizes, corpus, contexts, pretrained, captions=CAPTIONS):
        model = self.model({"decoder": sizes})
        stages = [("pretraining", pretraining, PRETRAINING)] * pretrained
        for stage, trainer, schedule in [*stages, ("captions", captioning, captions)]:
            task = trainer.task(model, corpus, contexts)
            self.fit(f"{name}-{stage}", model.decoder, lambda task=task: task, schedule)
        return model

    def keywords(self, name, changes, corpus):
        config = self.base.config.changed(changes).keywords
        documents = Documents([s.captions for s in corpus.pictures if s.captions], config.stem)
        words = documents.vocabulary(config.idf_threshold)
        model = self.model(changes, replace(self.base.vocabulary, keywords=words))
        corpus = replace(corpus, vocabulary=model.vocabulary)
        self.fit(name, model.keywords, lambda: keywords.task(model, corpus), KEYWORDS)
        return model

    @torch.no_grad()
    def captions(self, model, contexts, rules):
        """`rules` gives each `val` picture's."""
        search = Search(model.vocabulary, model.config.decoder.max_tokens)
        texts = {}
        for each in set(rules):
            rows = [row for row, own in enumerate(rules) if own == each]
            for part in np.array_split(rows, 1 + len(rows) // 24):
                found = search(TorchRun(model.decoder, contexts[part], each.beams), len(part), each)
                texts |= {
                    r: model.vocabulary.decode(x[0].tokens)
                    for r, x in zip(part, found, strict=True)
                }
        return [
            Sample(s.id, None, captions=[texts[row]]) for row, s in enumerate(self.val.pictures)
        ]

    def scores(self, model, contexts, beams=BEAMS):
        said = self.captions(model, contexts, [Rules(beams)] * len(self.val.pictures))
        return score(said, self.val.pictures)


def cell(scores, name, digits=1):
    value, low, high = (f"{scores[name + side]:.{digits}f}" for side in ("", "_low", "_high"))
    return f"{value} ({low} to {high})"


def attributes_table(lab):
    corpus = lab.subset()
    train, val = Contexts(lab.base, corpus), Contexts(lab.base, lab.val)
    yield "Decoder", "CIDEr", "Attribute words", "Colour words", "CHAIRs"
    arms = {"VIVO": {"attributes": 0}, "CWATR": {}, "CWATR with keywords": {"keywords": 8}}
    for name, sizes in arms.items():
        scores = lab.scores(lab.decoder(name, sizes, corpus, train, True, SHORTER), val)
        counts = (cell(scores, words, 2) for words in ("attribute_words", "colour_words"))
        yield name, cell(scores, "cider"), *counts, cell(scores, "chair_s")


def novel_table(lab):
    def named(text):
        words = (lab.nouns.singular(word.removesuffix("'s")) for word in split_words(text))
        return {ALSO.get(word, word) for word in words}.intersection(NOVEL)

    corpus = lab.subset()
    kept = [replace(s, captions=[c for c in s.captions if not named(c)]) for s in corpus.pictures]
    corpus = replace(corpus, pictures=kept)
    train, val = Contexts(lab.base, corpus), Contexts(lab.base, lab.val)
    true = np.array([[x in named(" ".join(s.captions)) for x in NOVEL] for s in lab.val.pictures])

    def row(said):
        found = np.array([[x in named(s.captions[0]) for x in NOVEL] for s in said])
        counts = np.hstack([found & true, found * 1 + true])
        scores = with_interval("f1", counts, macro_f1) | score(said, lab.val.pictures)
        return cell(scores, "f1"), cell(scores, "cider")

    vocabulary, context = lab.base.vocabulary, val[np.arange(len(true))]

    @cache  # pictures with equal rules share a batch
    def rules_requiring(*words):
        if not words:
            return Rules(BEAMS)
        return Rules(MAX_BEAMS, constraints=Constraints(vocabulary, words))

    guided = []
    for tags, tag_scores in zip(context.tags.tolist(), context.tag_scores.tolist(), strict=True):
        sure = " ".join(
            vocabulary.tags[t] for t, s in zip(tags, tag_scores, strict=True) if s > 0.7
        )
        guided.append(rules_requiring(*sorted(named(sure))))
    yield "Decoder", "F1", "CIDEr", "F1, tags required", "CIDEr, tags required"
    for name, pretrained in (("Without pretraining", False), ("With pretraining", True)):
        model = lab.decoder(name, {}, corpus, train, pretrained)
        free = lab.captions(model, val, [Rules(BEAMS)] * len(true))
        yield name, *row(free), *row(lab.captions(model, val, guided))


def scn_table(lab):
    corpus = lab.subset()
    contexts = [Contexts(lab.base, corpus), Contexts(lab.base, lab.val)]
    lstm = {"members": 2, "width": 256, "factors": 192, "embedding": 192, "dropout": 0.1}
    yield "Model", "LSTMs", "CIDEr", "BLEU-4", "ROUGE-L"
    for name, binary in (("SCN", True), ("DaE + SCN-LSTM", False)):
        model = lab.keywords(
            name, {"keywords": {"binary": binary, "idf_threshold": 8}, "lstm": lstm}, lab.everything
        )
        with torch.no_grad():
            for each in contexts:
                each.fields[-1] = model.keywords(each.fields[-2][:, :1].float())
        task = recurrent.task(model, corpus, contexts[0])
        lab.fit(f"{name}-lstm", model.decoder, lambda task=task: task, LSTM)
        alone = copy.copy(model.decoder)
        alone.ensemble = alone.ensemble[:1]
        for decoder in (alone, model.decoder):
            model.decoder = decoder
            scores = lab.scores(model, contexts[1], beams=5)
            yield (
                name,
                len(decoder.ensemble),
                *(cell(scores, x) for x in ("cider", "bleu4", "rouge_l")),
            )


def vocabulary_table(lab):
    corpus = lab.part(np.flatnonzero([len(s.captions) >= 5 for s in lab.everything.pictures]))
    summaries = lab.base.standardize(lab.val.cache.summaries(lab.val.rows))
    yield "Stemming", "IDF below", "Words", "Macro F1"
    for stem in (True, False):
        documents = Documents([sample.captions for sample in lab.val.pictures], stem)
        for threshold in (5, 7, 9):
            changes = {"keywords": {"stem": stem, "idf_threshold": threshold}}
            model = lab.keywords(f"vocabulary-{stem}-{threshold}", changes, corpus)
            words = model.vocabulary.keywords
            true = documents.scores(words, model.keywords.idf.tolist()).toarray()
            counts = bin_counts(model.keywords(summaries).detach().numpy(), true)
            scores = with_interval("f1", counts, macro_f1)
            yield "Porter" if stem else "None", threshold, len(words), cell(scores, "f1")


TABLES = {
    "attributes": attributes_table,
    "novel": novel_table,
    "scn": scn_table,
    "vocabulary": vocabulary_table,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    for name in ("--train", "--val"):
        parser.add_argument(name, type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--checkpoint", type=Path, default=MODELS["small"].checkpoint, metavar="DIR"
    )
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    lab = Lab(options)
    for table in options.tables:
        print(tabulate(TABLES[table](lab), "firstrow", "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
