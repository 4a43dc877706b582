"""The training data as the stages need it: samples, labels and cached features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from cwatr.data.phrases import clean_caption
from cwatr.data.samples import Sample
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.augmentation import Views
from cwatr.training.data.features import FeatureCache
from cwatr.training.engine.devices import parts

_COMMON_SHARE = 0.06  # a class in fewer of the pictures than this is drawn more often
_MAX_REPEATS = 4.0


@dataclass(frozen=True)
class Corpus:
    pictures: list[Sample]
    texts: Sequence[Sample]  # captions and boxes with no picture
    vocabulary: Vocabulary
    nouns: Nouns
    cache: FeatureCache
    rows: NDArray[np.int64]  # each picture's place in the cache

    def load(
        self, pictures: NDArray[np.int64], views: Views | None = None
    ) -> tuple[Tensor, Tensor]:
        """Backbone features and pixels."""
        pixels = self.cache.pixels(self.rows[pictures])
        if views is None:
            return self.cache.features(self.rows[pictures]), pixels
        pixels = views.of_pixels(pixels)
        return self.cache.extract(pixels), pixels

    def sweep(self, pictures: NDArray[np.int64], title: str) -> Iterator[NDArray[np.int64]]:
        """`pictures` in small batches, with a progress bar."""
        with tqdm(desc=title, total=len(pictures), unit="picture", mininterval=1) as progress:
            for batch in parts(pictures, 16):
                yield batch
                progress.update(len(batch))

    def class_areas(self, samples: Sequence[Sample]) -> NDArray[np.float32]:
        """[samples, classes]: the share of the picture that each class's boxes cover."""
        index = {label: number for number, label in enumerate(self.vocabulary.classes)}
        areas = np.zeros((len(samples), len(index)), np.float32)
        for row, sample in zip(areas, samples, strict=True):
            for instance in sample.instances:
                if instance.label in index:
                    x0, y0, x1, y1 = instance.box
                    row[index[instance.label]] += (x1 - x0) * (y1 - y0)
        return areas

    def rarity(self, samples: Sequence[Sample]) -> NDArray[np.float64]:
        """Repeat factors, as for LVIS: 1, or more for a sample with a class that pictures lack."""
        present = self.class_areas(samples) > 0
        repeats: NDArray[np.float64] = (present * self._class_repeats).max(axis=1)
        return repeats.clip(min=1)

    @cached_property
    def _class_repeats(self) -> NDArray[np.float64]:
        share: NDArray[np.float64] = (self.class_areas(self.pictures) > 0).mean(axis=0)
        return np.sqrt(_COMMON_SHARE / np.maximum(share, 1e-9)).clip(max=_MAX_REPEATS)

    def tags(self, samples: Sequence[Sample]) -> Tensor:
        """[samples, tags]: whether any of a sample's captions names the tag."""
        index = {tag: number for number, tag in enumerate(self.vocabulary.tags)}
        named = np.zeros((len(samples), len(index)), bool)
        for row, sample in zip(named, samples, strict=True):
            for caption in sample.captions:
                spans = self.nouns.spans(clean_caption(caption))
                row[[index[name] for name, _, _ in spans if name in index]] = True
        return torch.as_tensor(named)
