"""Train the keyword predictor: squared error on TF-IDF scores, or SCN's binary tags."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.model import Model
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.tfidf import Documents
from cwatr.training.engine.loop import Task


def keyword_loss(raw: Tensor, targets: Tensor, binary: bool) -> Tensor:
    """Equation 15 without its constant 1 / words. Each member [members, B, words] has its own."""
    targets = targets.expand_as(raw)
    if binary:
        return F.binary_cross_entropy_with_logits(raw, targets, reduction="sum") / raw.shape[1]
    # A word that is there bypasses the ReLU, which would otherwise never let it come back on.
    return (torch.where(targets > 0, raw, raw.relu()) - targets).square().sum() / raw.shape[1]


def task(model: Model, corpus: Corpus) -> Task:
    predictor, config, words = model.keywords, model.config.keywords, corpus.vocabulary.keywords
    pictures = np.flatnonzero([bool(sample.captions) for sample in corpus.pictures])
    samples = [corpus.pictures[picture] for picture in pictures]
    documents = Documents([sample.captions for sample in samples], config.stem)
    idf = torch.tensor([documents.idf(word) for word in words])
    if trained := bool(
        predictor.idf.any()
    ):  # fine-tuning: a word that is new was rare in the first data
        idf = torch.where(predictor.idf > 0, predictor.idf, config.idf_threshold)
    predictor.idf.copy_(idf)
    scores = documents.scores(words, idf.tolist())
    if not (trained or config.binary):
        means, squares = (torch.as_tensor(x.mean(axis=0)) for x in (scores, scores**2))
        for member in predictor.ensemble:
            member.start_at(means, (squares - means**2).relu().sqrt())
    summaries = model.standardize(corpus.cache.summaries(corpus.rows[pictures]))

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        targets = torch.as_tensor(scores[items].toarray())
        raw = predictor.raw(summaries[torch.as_tensor(items)])
        yield keyword_loss(raw, targets.sign() if config.binary else targets, config.binary)

    return Task(corpus.rarity(samples), losses)
