"""A checkpoint's coarse memory of its training pictures, so that fine-tuning can rehearse them.

It holds no pixels, captions or boxes: only cluster centres of the backbone's standardised
features, and for each remembered scene the centre nearest to each of its patches.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.model import Model
from cwatr.runtime.errors import ModelError
from cwatr.training.data.corpus import Corpus

PREFIX = "rehearsal."
_FULL, _COMPACT = (1536, 2048), (224, 320)  # scenes and patch codes; a lexicon leaves little room
_STEP = 1 / 24  # of a compact memory's 8-bit values, in standard deviations
_PICTURES_PER_SCENE = 8  # at least, so that a centre is no single picture's
_PATCHES_PER_SCENE = 48  # that the codebook is fitted to
_LENDERS = 64
_CROWDED = 1.25  # times a scene's even share of the pictures


@torch.no_grad()
def remember(model: Model, corpus: Corpus) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(0)
    summaries = model.standardize(corpus.cache.summaries(corpus.rows))[:, 0]
    is_compact = bool(model.vocabulary.lexicon)
    most_scenes, most_codes = _COMPACT if is_compact else _FULL
    count = min(most_scenes, 1 + len(summaries) // _PICTURES_PER_SCENE)
    scenes = _centres(summaries, count, corpus.rarity(corpus.pictures), random)
    rows = corpus.rows[_nearest(scenes, summaries).cpu().numpy()]

    def patches(row: int) -> Tensor:
        standardized: Tensor = model.standardize(corpus.cache.features(np.array([row])))
        return standardized[0, 1:]

    cells = model.config.backbone.grid**2
    picks = (random.permutation(cells)[:_PATCHES_PER_SCENE].tolist() for _ in rows)
    some = torch.cat([patches(row)[pick] for row, pick in zip(rows, picks, strict=True)])
    codebook = _centres(some, min(most_codes, 1 + len(some) // 8), np.ones(len(some)), random)
    codes = torch.stack([_nearest(patches(row), codebook) for row in rows])
    stored = {"codes": codes.short()} | {
        name: (x / _STEP).round().clamp(-127, 127).to(torch.int8) if is_compact else x.half()
        for name, x in (("scenes", scenes), ("codebook", codebook))
    }
    return {PREFIX + name: value.cpu().numpy() for name, value in stored.items()}


def joined(
    old: Mapping[str, NDArray[Any]], new: Mapping[str, NDArray[Any]]
) -> dict[str, NDArray[Any]]:
    """Both memories, so that a second fine-tuning keeps what the first taught."""
    shifted = new[PREFIX + "codes"].astype(np.int32) + len(old[PREFIX + "codebook"])
    new = {**new, PREFIX + "codes": shifted}
    return {name: np.concatenate([old[name], value]) for name, value in new.items()}


class Rehearsal:
    """Made-up pictures like the remembered ones.

    Each gets the fine detail and the pixels of the user's pictures. Without that a model could
    tell them apart by their smoothness, and say its new words of every real picture.
    """

    @torch.no_grad()
    def __init__(self, weights: Mapping[str, NDArray[Any]], model: Model, corpus: Corpus) -> None:
        if PREFIX + "codes" not in weights:
            raise ModelError("this checkpoint has no rehearsal memory, so it cannot be fine-tuned")
        self._scenes, self._codebook = (
            torch.tensor(x).float() * (_STEP if x.dtype == np.int8 else 1)
            for x in (weights[PREFIX + "scenes"], weights[PREFIX + "codebook"])
        )
        self._codes = torch.tensor(weights[PREFIX + "codes"]).long()
        self._standardize = model.standardize
        lenders = np.random.default_rng(0).permutation(len(corpus.rows))[:_LENDERS]
        features, self._pixels = corpus.load(lenders)
        features = model.standardize(features)
        summaries, patches = features[:, 0], features[:, 1:].flatten(0, 1)
        self._scene_detail = summaries - self._scenes[_nearest(summaries, self._scenes)]
        self._patch_detail = patches - self._codebook[_nearest(patches, self._codebook)]
        # Where the user's pictures crowd, the old model's word must not compete with theirs.
        nearest = _nearest(
            model.standardize(corpus.cache.summaries(corpus.rows))[:, 0], self._scenes
        )
        crowd = nearest.bincount(minlength=len(self._scenes))
        kept = crowd <= max(1, _CROWDED * len(nearest) / len(self._scenes))
        self._scenes, self._codes = self._scenes[kept], self._codes[kept]

    def __len__(self) -> int:
        return len(self._codes)

    def summaries(self) -> Tensor:
        """[scenes, channels], as the backbone would give them, without the user's detail."""
        return self._scenes / self._standardize.gain + self._standardize.mean

    def load(self, scenes: NDArray[np.int64], random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Backbone features and pixels, like `Corpus.load`."""

        def some(source: Tensor, *shape: int) -> Tensor:
            return source[torch.as_tensor(random.integers(len(source), size=shape))]

        chosen = torch.as_tensor(scenes)
        codes = self._codes[chosen]
        first = self._scenes[chosen] + some(self._scene_detail, len(scenes))
        patches = self._codebook[codes] + some(self._patch_detail, *codes.shape)
        features = torch.cat([first[:, None], patches], dim=1)
        pixels = some(self._pixels, len(scenes))
        return features / self._standardize.gain + self._standardize.mean, pixels


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    half_norms = centres.square().sum(1) / 2
    return torch.cat([(part @ centres.T - half_norms).argmax(1) for part in points.split(2048)])


def _centres(
    points: Tensor, count: int, weights: NDArray[np.float64], random: np.random.Generator
) -> Tensor:
    """A few rounds of k-means, from points drawn by `weights`."""
    first = random.choice(len(points), count, replace=False, p=weights / weights.sum())
    centres = points[torch.as_tensor(first)]
    for _ in range(4):
        owners = _nearest(points, centres)[:, None].expand_as(points)
        centres = centres.scatter_reduce(0, owners, points, "mean", include_self=False)
    return centres
