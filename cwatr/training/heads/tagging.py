"""Train the tagger on the nouns of each picture's captions."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.model import Model
from cwatr.models.tagger import Tagger
from cwatr.training.data.corpus import Corpus
from cwatr.training.engine.loop import Task


def asymmetric_loss(logits: Tensor, targets: Tensor, gamma: int = 4, clip: float = 0.05) -> Tensor:
    """ML-Decoder's loss. It forgives the many things that a picture shows and no caption names."""
    shifted = (logits.sigmoid() - clip).relu()
    absent = shifted.detach() ** gamma * torch.log1p(-shifted)
    return -torch.where(targets, F.logsigmoid(logits), absent).sum(-1).mean()


def task(model: Model, corpus: Corpus, tagger: Tagger | None = None) -> Task:
    """`tagger` is trained in place of the model's own."""
    trained = tagger or model.tagger
    pictures = np.flatnonzero([bool(sample.captions) for sample in corpus.pictures])
    samples = [corpus.pictures[picture] for picture in pictures]
    targets = corpus.tags(samples)

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        for part in np.array_split(items, max(1, len(items) // 32)):
            features = model.standardize(corpus.cache.features(corpus.rows[pictures[part]]))
            loss = asymmetric_loss(trained(features), targets[torch.as_tensor(part)])
            yield loss * len(part) / len(items)

    return Task(corpus.rarity(samples), losses)
