"""More self-critical training, on contexts that are closer to those of new pictures.

The tagger has learned its training captions, so its tags are better on them than they will ever
be again. Here they come from taggers that never saw the picture, and the pictures that are drawn
most have further views.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cwatr.data.samples import find_pictures
from cwatr.models.model import Model
from cwatr.models.tagger import Tagger
from cwatr.runtime.text.english import split_words
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder import reinforce
from cwatr.training.decoder.contexts import Contexts
from cwatr.training.decoder.reward import Aims
from cwatr.training.engine.loop import Task
from cwatr.training.heads import tagging

FOLDS, ROUNDS = 5, 3
_VIEWS = 3  # besides the picture itself
_WITH_VIEWS = 0.25  # of the pictures
_SIDES = {"left", "right"}
_AIMS = Aims(colour=(0.25, -0.02), adjective=(0.18, 0.0), borrowed_weight=0.2)

Fit = Callable[[int, nn.Module, Callable[[], Task]], None]  # trains the fold or round of a number


def refine(model: Model, corpus: Corpus, fit_fold: Fit, fit_round: Fit) -> None:
    """Each round keeps half of its change: that mean captions new pictures better than its ends."""
    prepare = cache(partial(task, model, corpus, fit_fold))
    weights = [weight.detach() for weight in model.decoder.parameters()]
    for number in range(ROUNDS):
        starts = [weight.clone() for weight in weights]
        fit_round(number, model.decoder, prepare)
        for weight, start in zip(weights, starts, strict=True):
            weight.lerp_(start, 0.5)


def task(model: Model, corpus: Corpus, fit_fold: Fit) -> Task:
    count, chosen = len(corpus.pictures), _to_view(corpus)
    samples = [corpus.pictures[picture] for picture in chosen]
    paths = find_pictures(samples)
    added = [row for view in range(_VIEWS) for row in corpus.cache.add(samples, paths, view + 1)]
    rows = np.array([*corpus.rows, *added])
    contexts = Contexts(
        model, replace(corpus, pictures=corpus.pictures + samples * _VIEWS, rows=rows)
    )
    stored = contexts.stored
    owners = np.append(np.arange(count), np.tile(chosen, _VIEWS))
    scores = held_out_tags(model, corpus, rows, owners, fit_fold)
    stored.tag_scores[:], stored.tags[:] = scores.topk(stored.tags.shape[1])
    views = np.tile(np.arange(count), (1 + _VIEWS, 1))
    views[1:, chosen] = np.arange(count, len(rows)).reshape(_VIEWS, len(chosen))

    def view(pictures: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        return views[random.integers(len(views), size=len(pictures)), pictures]

    return reinforce.task(model, corpus, contexts, _AIMS, view)


def held_out_tags(
    model: Model, corpus: Corpus, rows: NDArray[np.int64], owners: NDArray[np.int64], fit_fold: Fit
) -> Tensor:
    """[rows, tags]: each cached view's scores, from a tagger trained without its owner."""
    config, tags = model.config, len(corpus.vocabulary.tags)
    # Sorted, so that every fold gets its share of the captioned pictures.
    order = np.argsort([len(sample.captions) for sample in corpus.pictures], kind="stable")
    folds = order.argsort() % FOLDS
    scores = torch.empty(len(rows), tags)
    for fold in range(FOLDS):
        rest = np.flatnonzero(folds != fold)
        known = replace(corpus, pictures=[corpus.pictures[i] for i in rest], rows=corpus.rows[rest])
        torch.manual_seed(fold)
        tagger = Tagger(config.tagger, config.backbone, tags)
        fit_fold(fold, tagger, partial(tagging.task, model, known, tagger))
        with torch.no_grad():
            for batch in corpus.sweep(np.flatnonzero(folds[owners] == fold), "tags"):
                features = model.standardize(corpus.cache.features(rows[batch]))
                scores[batch] = tagger.eval()(features).sigmoid()
    return scores


def _to_view(corpus: Corpus) -> NDArray[np.int64]:
    """The most drawn pictures whose captions stay true in a mirror."""
    usable = [
        len(sample.captions) * _SIDES.isdisjoint(split_words(" ".join(sample.captions)))
        for sample in corpus.pictures
    ]
    draws = corpus.rarity(corpus.pictures) * usable
    most = np.argsort(-draws, kind="stable")[: int(_WITH_VIEWS * len(draws))]
    return most[draws[most] > 0]
