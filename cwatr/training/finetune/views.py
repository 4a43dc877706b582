"""Crops and mirrors of a few pictures, as files, so that their features are cached as well."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cwatr.data.samples import Sample
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.files import atomically, sha256
from cwatr.training.data.augmentation import Views

_PICTURES = 480  # with their views; each costs a pass through the backbone
_MOST_VIEWS = 11
_ZOOM, _ZOOM_WITHOUT_BOXES = (0.6, 1.35), (0.8, 1.1)


def write_views(pictures: Sequence[Sample], folder: Path, side: int) -> list[tuple[int, Sample]]:
    """Each view, after the number of its picture. A view has boxes and subjects, no captions."""
    count = min(_MOST_VIEWS, _PICTURES // len(pictures) - 1)
    written = []
    for number, sample in enumerate(pictures if count > 0 else ()):
        assert sample.path
        torch.manual_seed(number)
        views = Views.random(count, *(_ZOOM if sample.instances else _ZOOM_WITHOUT_BOXES))
        frame = read_frame(sample.path, 2 * side)  # so that a crop loses no detail
        pixels = torch.tensor(frame.pixels).expand(count, -1, -1, -1)
        boxes = torch.tensor([x.box for x in sample.instances]).reshape(-1, 4)
        for index, seen in enumerate(views.of_pixels(pixels).cpu().numpy()):
            moved, kept = views.of_boxes(boxes, torch.full((len(boxes),), index))
            parts = zip(sample.instances, moved.tolist(), kept.tolist(), strict=True)
            view = Sample(sample.id, sample.file_name, sample.boxed, subjects=sample.subjects)
            view.instances = [replace(x, box=tuple(box)) for x, box, is_in in parts if is_in]
            view.path = _saved(seen, folder)
            written.append((number, view))
    return written


def _saved(pixels: NDArray[np.uint8], folder: Path) -> Path:
    """Named after its content, and written once: the feature cache goes by a file's age."""
    path = folder / f"{sha256(pixels.tobytes())[:32]}.jpg"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with atomically(path) as file:
            Image.fromarray(pixels).save(file, "JPEG", quality=92)
    return path
