"""Train the attribute predictor on the boxes that annotations, phrases and captions describe."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from cwatr.models.model import Model
from cwatr.models.regions import roi_pool
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.labels import LabelledBox, labelled_boxes
from cwatr.training.engine.loop import Task

_UNSAID = 3.0  # people name about one in this many of the attributes that they could


def task(model: Model, corpus: Corpus) -> Task:
    predictor, names = model.attributes, corpus.vocabulary.attributes
    by_picture = [labelled_boxes(sample, corpus.nouns) for sample in corpus.pictures]
    labelled = [box for boxes in by_picture for box in boxes]
    boxes = torch.tensor([box.box for box in labelled])
    targets = torch.tensor([[name in box.attributes for name in names] for box in labelled]).float()
    predictor.allowed.copy_(allowed_attributes(labelled, corpus.vocabulary))

    counts = torch.tensor([len(each) for each in by_picture])
    picture_boxes = boxes.split(counts.tolist())
    pooled, cropped = [], []
    for batch in corpus.sweep(np.flatnonzero(counts.tolist()), "regions"):
        features, pixels = corpus.load(batch)
        padded = nn.utils.rnn.pad_sequence([picture_boxes[i] for i in batch], batch_first=True)
        real = torch.arange(padded.shape[1]) < counts[torch.as_tensor(batch), None]
        patches = model.standardize(features)[:, 1:]
        pooled.append(roi_pool(patches, padded, model.config.backbone.grid)[real])
        cropped.append(predictor.crops(pixels, padded)[real])
    regions, crops = torch.cat(pooled), torch.cat(cropped)

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        rows = torch.as_tensor(items)[None]
        exposure = torch.empty(1, len(items), 1, 1).uniform_(0.85, 1.15)
        within, group_logits = predictor.predict(regions[rows], crops[rows] * exposure, boxes[rows])
        named = targets[rows] @ predictor.groups.T  # [1, N, groups]
        shares = targets[rows] / (named @ predictor.groups).clamp(min=1)
        naming = F.binary_cross_entropy_with_logits(
            group_logits, named.clamp(max=1), pos_weight=torch.tensor(_UNSAID), reduction="sum"
        )
        yield (0.2 * naming - (shares * within).sum()) / len(items)

    return Task(np.ones(len(labelled)), losses)


def allowed_attributes(labelled: Sequence[LabelledBox], vocabulary: Vocabulary) -> Tensor:
    """[classes, attributes]: colours for things, clothes for people, and what labels attest."""
    rows = []
    for label in vocabulary.classes:
        said = [box.attributes for box in labelled if box.label == label]
        person = english.is_person(label)
        row = []
        for name in vocabulary.attributes:
            group = english.GROUP_OF[name]
            attested = sum(name in each for each in said) >= min(3, 1 + len(said) // 100)
            if person:
                row.append(group == "clothing" or (attested and group in english.PERSON_GROUPS))
            else:
                row.append(group == "colour" or (attested and group != "clothing"))
        rows.append(row)
    return torch.tensor(rows).float()
