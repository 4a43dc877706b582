"""Short runs of the two papers' experiments, each printed as a Markdown table.

    python benchmarks/papers.py TABLE --train FILE... --val FILE... --out DIR

Needs the `dev` extra. The backbone, detector, tagger and attribute predictor are a named
model's, frozen; what a table compares is trained anew. A killed run resumes.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from lab import CAPTIONS, Lab, cell
from novel_objects import novel_table
from tabulate import tabulate

from cwatr.evaluation.intervals import with_interval
from cwatr.runtime.store.cache import cache_folder
from cwatr.training.data.tfidf import Documents, bin_counts, macro_f1
from cwatr.training.decoder import recurrent
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.recipe import Schedule

SHORTER = replace(CAPTIONS, epochs=1, batch=16)
LSTM = Schedule(epochs=1.5, batch=96, rate=2e-3, weight_decay=0.1, cpu_bfloat16=True)


def attributes_table(lab):
    corpus = lab.subset()
    train, val = Contexts(lab.base, corpus), Contexts(lab.base, lab.val)
    yield "Decoder", "CIDEr", "Attribute words", "Colour words", "CHAIRs"
    arms = {"VIVO": {"attributes": 0}, "CWATR": {}, "CWATR with keywords": {"keywords": 8}}
    for name, sizes in arms.items():
        model = lab.decoder(name, lab.model({"decoder": sizes}), corpus, train, True, SHORTER)
        scores = lab.scores(model, val)
        counts = (cell(scores, words, 2) for words in ("attribute_words", "colour_words"))
        yield name, cell(scores, "cider"), *counts, cell(scores, "chair_s")


def scn_table(lab):
    corpus, everything = lab.subset(), lab.part(np.arange(len(lab.train.pictures)))
    contexts = [Contexts(lab.base, corpus), Contexts(lab.base, lab.val)]
    lstm = {"members": 1, "width": 256, "factors": 192, "embedding": 192, "dropout": 0.1}
    yield "Model", "Gain", "Length of the scores", "CIDEr", "BLEU-4"
    for name, binary, gain in (("SCN", True, 1), ("DaE", False, 1), ("DaE", False, 4)):
        changes = {"keywords": {"binary": binary, "idf_threshold": 8}}
        model = lab.keywords(name, changes | {"lstm": lstm | {"gain": gain}}, everything)
        with torch.no_grad():
            for each in contexts:
                each.fields[-1] = model.keywords(each.fields[-2][:, :1].float())
        task = recurrent.task(model, replace(corpus, vocabulary=model.vocabulary), contexts[0])
        lab.fit(f"{name}-lstm-{gain}", model.decoder, lambda task=task: task, LSTM)
        scores, length = lab.scores(model, contexts[1], beams=5), contexts[1].fields[-1].norm(dim=1)
        yield (
            name,
            gain,
            f"{gain * length.mean():.2f}",
            *(cell(scores, x) for x in ("cider", "bleu4")),
        )


def vocabulary_table(lab):
    corpus = lab.part(np.flatnonzero([len(s.captions) >= 5 for s in lab.train.pictures]))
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


TABLES = {  # each with the model whose heads it uses
    "attributes": (attributes_table, "small"),
    "novel": (novel_table, "base"),
    "scn": (scn_table, "base"),
    "vocabulary": (vocabulary_table, "small"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=TABLES)
    for name in ("--train", "--val"):
        parser.add_argument(name, type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--features", type=Path, default=cache_folder() / "features")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    for table, model in map(TABLES.get, options.tables):
        rows = []
        for row in table(Lab(options, model)):
            print(*row, sep=" | ", file=sys.stderr)  # a table can take half an hour
            rows.append(row)
        print(tabulate(rows, "firstrow", "github"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
