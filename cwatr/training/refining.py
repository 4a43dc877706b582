"""More self-critical training, on contexts that are closer to those of new pictures.

The tagger has learned its training captions, so its tags are better on them than they will ever
be again. Here they come from taggers that never saw the picture, and the pictures that are drawn
most have a second view.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cwatr.data.samples import find_pictures
from cwatr.models.context import Context
from cwatr.models.model import Model
from cwatr.models.tagger import Tagger
from cwatr.runtime.english import split_words
from cwatr.training import reinforce, tagging
from cwatr.training.contexts import Contexts
from cwatr.training.corpus import Corpus
from cwatr.training.loop import Task

FOLDS = 5
_WITH_MIRROR = 0.25  # of the pictures
_MIRRORED = 0.6  # of such a picture's draws
_SIDES = {"left", "right"}
_AIMS = reinforce.Aims(colour=(0.25, -0.02), adjective=(0.18, 0.0), borrowed_weight=0.2)

TrainFold = Callable[[int, nn.Module, Callable[[], Task]], None]


def task(model: Model, corpus: Corpus, train_fold: TrainFold) -> Task:
    count, chosen = len(corpus.pictures), _to_mirror(corpus)
    samples = [corpus.pictures[picture] for picture in chosen]
    added = np.array(corpus.cache.add(samples, find_pictures(samples), mirrored=True), np.int64)
    both = replace(corpus, pictures=corpus.pictures + samples, rows=np.append(corpus.rows, added))
    contexts = Contexts(model, both)
    stored = Context(*contexts.fields)
    scores = held_out_tags(model, corpus, train_fold)[np.append(np.arange(count), chosen)]
    stored.tag_scores[:], stored.tags[:] = scores.topk(stored.tags.shape[1])
    mirror = np.arange(count)
    mirror[chosen] = count + np.arange(len(chosen))

    def view(pictures: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        return np.where(random.random(len(pictures)) < _MIRRORED, mirror[pictures], pictures)

    return reinforce.task(model, corpus, contexts, _AIMS, view)


def held_out_tags(model: Model, corpus: Corpus, train_fold: TrainFold) -> Tensor:
    """[pictures, tags]: each picture's scores from a tagger that was trained without it."""
    config, tags = model.config, len(corpus.vocabulary.tags)
    # Sorted, so that every fold gets its share of the captioned pictures.
    order = np.argsort([len(sample.captions) for sample in corpus.pictures], kind="stable")
    scores = torch.empty(len(order), tags)
    for fold in range(FOLDS):
        held, rest = order[fold::FOLDS], np.delete(order, np.s_[fold::FOLDS])
        known = replace(corpus, pictures=[corpus.pictures[i] for i in rest], rows=corpus.rows[rest])
        torch.manual_seed(fold)
        tagger = Tagger(config.tagger, config.backbone, tags)
        train_fold(fold, tagger, partial(tagging.task, model, known, tagger))
        with torch.no_grad():
            for batch in corpus.sweep(held, "tags"):
                features = model.standardize(corpus.cache.features(corpus.rows[batch]))
                scores[batch] = tagger.eval()(features).sigmoid()
    return scores


def _to_mirror(corpus: Corpus) -> NDArray[np.int64]:
    """The most drawn pictures whose captions stay true in a mirror."""
    usable = [
        len(sample.captions) * _SIDES.isdisjoint(split_words(" ".join(sample.captions)))
        for sample in corpus.pictures
    ]
    draws = corpus.rarity(corpus.pictures) * usable
    most = np.argsort(-draws, kind="stable")[: int(_WITH_MIRROR * len(draws))]
    return most[draws[most] > 0]
