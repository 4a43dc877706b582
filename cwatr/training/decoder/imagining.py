"""Contexts for samples that have captions and boxes but no picture.

A borrowed picture only resembles theirs, so the decoder could not learn to read it. Here its
embedding moves to where the sample's words predict, and its boxes give way to the sample's own.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.data.samples import Instance, Sample, area
from cwatr.models.context import Context
from cwatr.models.open_model import OpenModel
from cwatr.models.regions import overlap
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.tfidf import Documents

_RIDGE = 3.0
_FEWEST_USES = 3  # samples with a word, for it to count
_LIKE_SIZED = 10  # a box fares as one of the real ones this near to it in order of size
_FOUND_IOU = 0.4


class Imagination:
    def __init__(self, model: OpenModel, corpus: Corpus, stored: Context) -> None:
        self._corpus, self._stored, count = corpus, stored, len(corpus.pictures)
        profiles = _profiles(model, corpus, stored.keyword_scores[:count])
        scene = stored.scene[:count]
        seen = torch.cat([scene[:, 0], scene[:, 1:].mean(1)], dim=1).float()
        trust = torch.tensor([min(len(x.captions), 5) for x in corpus.pictures])[:, None] ** 0.5
        known = profiles[:count]
        weighted = (trust * known).T
        gram = weighted @ known + _RIDGE * torch.eye(known.shape[1])
        self._effects = torch.linalg.solve(gram, weighted @ seen)
        self._pictures, self._texts = profiles.half().split([count, len(corpus.texts)])
        self._fates, self._false = _fates(corpus, stored)

    def move(
        self,
        context: Context,
        rows: Sequence[int],
        texts: Sequence[int],
        lenders: NDArray[np.int64],
        random: np.random.Generator,
    ) -> None:
        """Change those rows of `context` from the lenders' pictures to the texts' own."""
        change = self._texts[[*texts]].float() - self._pictures[torch.as_tensor(lenders)].float()
        whole, parts = (change @ self._effects)[:, None].chunk(2, dim=-1)
        context.scene[rows, :1] += whole
        context.scene[rows, 1:] += parts
        stored, slots = self._stored, context.labels.shape[1]
        # For each place: a stored picture and slot, whether it is used, and a box if it has moved.
        found = np.zeros((len(rows), slots, 7), np.float32)
        for row, text, lender in zip(found, texts, lenders.tolist(), strict=True):
            boxes = [(*fate, 0, 0, 0, 0) for fate in self._false[lender]]
            for instance in self._corpus.texts[text].instances:
                if fate := self._fate(instance, random):
                    boxes.append((*fate, *instance.box))
            best = sorted({x[1:3]: x for x in boxes}.values(), reverse=True)[:slots]
            row[: len(best)] = np.reshape([(*x[1:3], 1, *x[3:]) for x in best], (-1, 7))
        table = torch.as_tensor(found)
        picture, slot, used, moved = (
            *table[..., :2].long().unbind(-1),
            table[..., 2],
            table[..., 3:],
        )
        context.labels[rows] = stored.labels[picture, slot]
        context.scores[rows] = stored.scores[picture, slot] * used
        context.regions[rows] = stored.regions[picture, slot].float()
        context.boxes[rows] = moved.where(moved.any(-1, keepdim=True), stored.boxes[picture, slot])
        described = context.attributes.shape[1]
        picture, slot, used = (x[:, :described] for x in (picture, slot, used * (slot < described)))
        slot = slot.clamp(max=described - 1)
        context.attributes[rows] = stored.attributes[picture, slot]
        context.attribute_scores[rows] = stored.attribute_scores[picture, slot] * used

    def _fate(self, instance: Instance, random: np.random.Generator) -> "Fate | None":
        """What the detector made of a real object of this class and about this size."""
        if instance.label not in self._fates:
            return None
        sizes, fates = self._fates[instance.label]
        place = int(sizes.searchsorted(area(instance.box)))
        near = fates[max(place - _LIKE_SIZED, 0) : place + _LIKE_SIZED]
        return near[random.integers(len(near))]


Fate = tuple[float, int, int]  # a stored box: its score, picture and slot


def _profiles(model: OpenModel, corpus: Corpus, predicted: Tensor) -> Tensor:
    """The pictures' and then the texts' keywords, names and classes.

    Names count by their embeddings, so a word that few pictures have gains from those like it.
    """
    samples: list[Sample] = [*corpus.pictures, *corpus.texts]
    documents, vocabulary = Documents([x.captions for x in samples], stem=True), corpus.vocabulary
    words = documents.vocabulary(np.inf, vocabulary.keywords, _FEWEST_USES)
    scores = documents.scores(words, [*map(documents.idf, words)])
    table = F.pad(F.normalize(model.tagger.table()), (0, 0, 0, 1))
    meanings = table[[vocabulary.name_places.get(word, -1) for word in words]]
    names = torch.as_tensor(scores @ meanings.cpu().numpy())
    count = predicted.shape[1]
    keywords = torch.as_tensor(scores[:, :count].toarray())
    silent = [row for row, sample in enumerate(corpus.pictures) if not sample.captions]
    keywords[silent] = F.normalize(predicted[silent])
    names[silent] = keywords[silent] @ meanings[:count]
    sizes = torch.as_tensor(corpus.class_areas(samples)) ** 0.4
    return F.pad(torch.cat([keywords, 2 * F.normalize(names), sizes], dim=1), (0, 1), value=1)


def _fates(
    corpus: Corpus, stored: Context
) -> tuple[dict[str, tuple[NDArray[np.float64], list[Fate | None]]], list[list[Fate]]]:
    """Each class's real objects by size, with their boxes; and each picture's boxes of nothing."""
    objects: dict[str, list[tuple[float, Fate | None]]] = defaultdict(list)
    false = []
    count = len(corpus.pictures)
    rows = zip(
        corpus.pictures,
        stored.boxes[:count].float().cpu(),
        stored.scores[:count].tolist(),
        stored.labels[:count].tolist(),
        strict=True,
    )
    names, classes = corpus.vocabulary.labels, len(corpus.vocabulary.classes)
    for picture, (sample, boxes, scores, labels) in enumerate(rows):
        truth = torch.tensor([x.box for x in sample.instances], device="cpu").reshape(-1, 4)
        free = dict.fromkeys(range(len(scores)))
        ious = overlap(truth[:, None], boxes)[0].tolist()
        for instance, fits in zip(sample.instances, ious, strict=True):
            matches = (
                x for x in free if fits[x] > _FOUND_IOU and names[labels[x]] == instance.label
            )
            slot = next(matches, -1)
            free.pop(slot, None)
            fate = (scores[slot], picture, slot) if slot >= 0 else None
            objects[instance.label].append((area(instance.box), fate))
        # A sure box that no object explains is mostly an unlabelled part of that picture alone.
        false.append(
            [(scores[x], picture, x) for x in free if labels[x] < classes and scores[x] < 0.4]
        )
    by_size = {label: sorted(each, key=lambda x: x[0]) for label, each in objects.items()}
    return {
        label: (np.array([size for size, _ in each]), [fate for _, fate in each])
        for label, each in by_size.items()
    }, false
