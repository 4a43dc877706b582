"""Train the detector: task-aligned assignment, soft class targets and a GIoU box loss."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.model import Model
from cwatr.models.regions import area, overlap
from cwatr.training.data.augmentation import Views
from cwatr.training.data.corpus import Corpus
from cwatr.training.engine.devices import parts
from cwatr.training.engine.loop import Task

_CELLS_PER_OBJECT = 8
_RIVAL_WEIGHT = 0.3
_UNLABELLED_WEIGHT = 0.01
_PART = 8  # pictures per backward pass: their activations stay in the processor's cache
_OBJECTS_PER_PICTURE = 12.0  # the loss's scale
_ZOOM = 0.62, 1.2  # the sides of a view, as shares of its picture's


def task(model: Model, corpus: Corpus, augmented: bool = False, dropout: float = 0) -> Task:
    """`dropout` hides that share of a picture's channels, so that it is not learned by heart."""
    pictures = np.flatnonzero([sample.boxed for sample in corpus.pictures])
    index = {label: number for number, label in enumerate(corpus.vocabulary.classes)}
    truths = [
        np.array(
            [(*i.box, index[i.label]) for i in corpus.pictures[picture].instances if not i.crowd],
            np.float32,
        ).reshape(-1, 5)
        for picture in pictures
    ]
    counts = np.bincount(np.concatenate(truths)[:, 4].astype(int), minlength=len(index))
    # AP counts every class alike, while a third of all boxes can be people.
    emphasis = torch.tensor((counts.mean() / counts.clip(min=1)) ** 0.35).clamp(max=1.5).float()
    emphasis *= torch.tensor(counts > 0)  # a class that the data never labels may still be there

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        for part in parts(items, _PART):
            truth = torch.as_tensor(np.concatenate([truths[item] for item in part]))
            sizes = [len(truths[item]) for item in part]
            owners = torch.as_tensor(np.repeat(np.arange(len(part)), sizes))
            if views := Views.random(len(part), *_ZOOM) if augmented else None:
                truth[:, :4], seen = views.of_boxes(truth[:, :4], owners)
                truth, owners = truth[seen], owners[seen]
            features, pixels = corpus.load(pictures[part], views)
            features = model.standardize(features)
            if dropout:
                features *= F.dropout(torch.ones_like(features[:, :1]), dropout)
            logits, boxes = model.detector.dense(features, pixels)
            logits, boxes = logits.float(), boxes.float()
            targets = model.detector.centres, truth, owners
            loss = detection_loss(logits[..., : len(index)], boxes, *targets, emphasis)
            if logits.shape[-1] > len(index):
                loss = loss + objectness_loss(logits[..., -1], boxes.detach(), *targets)
            yield loss / (len(items) * _OBJECTS_PER_PICTURE)

    return Task(corpus.rarity([corpus.pictures[picture] for picture in pictures]), losses)


def detection_loss(
    logits: Tensor, boxes: Tensor, centres: Tensor, truth: Tensor, owners: Tensor, emphasis: Tensor
) -> Tensor:
    """`truth` [N, 5] holds the batch's boxes and labels, and `owners` [N] the picture of each."""
    loss = F.softplus(logits).sum((0, 1)) @ emphasis  # cross-entropy as if all targets were 0
    if not len(truth):
        return loss
    labels = truth[:, 4].long()
    with torch.no_grad():
        scores = logits[owners, :, labels].sigmoid()
        objects, cells, quality, share = _assign(scores, boxes[owners], centres, truth, owners)
    if (unlabelled := emphasis == 0).any():  # such a class cannot have a labelled object's box
        objects_at, taken = (overlap(boxes[owners], truth[:, None, :4])[0] > 0.6).nonzero().T
        rivals = F.softplus(logits[owners[objects_at], taken][:, unlabelled])
        loss = loss + _RIVAL_WEIGHT * rivals.sum()
    pictures, labels, wanted = owners[objects], labels[objects], truth[objects, :4]
    loss = loss - (logits[pictures, cells, labels] * quality * emphasis[labels]).sum()

    found = boxes[pictures, cells]
    iou, union = overlap(found, wanted)
    corners = [found[:, :2].minimum(wanted[:, :2]), found[:, 2:].maximum(wanted[:, 2:])]
    hull = area(torch.cat(corners, dim=1)).clamp(min=1e-4)
    weight = (quality + 0.2 * share) * emphasis[labels]
    return loss + 3 * ((1 - iou + (hull - union) / hull) * weight).sum()


def objectness_loss(
    logits: Tensor, boxes: Tensor, centres: Tensor, truth: Tensor, owners: Tensor
) -> Tensor:
    """Each cell learns how well its box fits an object of any class (Kim et al. 2022).

    Cells outside the labelled boxes hardly count: they show doors and tools as well as background.
    """
    rows = owners[:, None].expand(-1, len(centres))
    fits = overlap(boxes[owners], truth[:, None, :4])[0]  # [N, cells]
    inside = ((centres > truth[:, None, :2]) & (centres < truth[:, None, 2:4])).all(-1)
    # Every object counts alike, however many cells it covers.
    shares = inside * (_CELLS_PER_OBJECT / inside.sum(1, keepdim=True)).clamp(max=1)
    zeros = torch.zeros_like(logits, dtype=fits.dtype)
    targets = zeros.scatter_reduce(0, rows, fits, "amax").square()
    weights = zeros.scatter_reduce(0, rows, shares, "amax").clamp(min=_UNLABELLED_WEIGHT)
    return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")


def _assign(
    scores: Tensor, boxes: Tensor, centres: Tensor, truth: Tensor, owners: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each object takes the cells near its middle that already predict it best.

    Gives the pairs' objects and cells, their class targets, and their fit relative to the best.
    """
    middle, size = (truth[:, :2] + truth[:, 2:4]) / 2, truth[:, 2:4] - truth[:, :2]
    reach = size / 2 + 0.6 * len(centres) ** -0.5  # the smallest box still holds a cell
    offset = (centres - middle[:, None]) / reach[:, None]  # [N, cells, 2]
    nearness = (-2 * offset.square().sum(-1)).exp() * (offset.abs().amax(-1) < 1)
    iou = overlap(boxes, truth[:, None, :4])[0]
    fit, cells = (scores.sqrt() * (iou + 0.05) ** 3 * nearness).topk(_CELLS_PER_OBJECT)
    iou = iou.gather(1, cells) * (fit > 0)

    # A cell has one box, so it goes to the object that it overlaps most.
    slots = owners[:, None] * len(centres) + cells
    best = iou.new_zeros(int(slots.max()) + 1).scatter_reduce(0, slots.ravel(), iou.ravel(), "amax")
    fit = fit * (iou >= best[slots])
    share = fit / fit.amax(1, keepdim=True).clamp(min=1e-20)
    quality = share.sqrt() * (iou * (fit > 0)).amax(1, keepdim=True)
    objects, ranks = (fit > 0).nonzero(as_tuple=True)
    return objects, cells[objects, ranks], quality[objects, ranks], share[objects, ranks]
