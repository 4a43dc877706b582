"""COCO's JSON: captions, boxes, regions with attributes or phrases, and results.

Every other format is read into these parts first.
"""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cwatr.data.matching import Listed, Matcher
from cwatr.data.samples import Box, Instance, Region, Sample
from cwatr.runtime.errors import DataError


class Parts(NamedTuple):
    file: Path
    images: list[Any]
    annotations: list[Any]
    labels: dict[str, str]  # each category's name
    folder: Path | None = None  # of the pictures, where the format says so


def coco_parts(file: Path, content: Any) -> Parts:
    with naming(file, 'not COCO annotations (an object with "images" and "annotations")'):
        images, annotations = list(content["images"]), list(content["annotations"])
    with naming(file, "categories"):
        labels = {_id(c["id"]): _text(c["name"]) for c in content.get("categories") or ()}
    return Parts(file, images, annotations, labels)


def karpathy_parts(file: Path, content: Any, splits: Sequence[str]) -> Parts:
    """Only `splits` are taken: one file holds the training and the test pictures."""
    images, annotations = [], []
    for index, image in enumerate(content["images"]):
        with naming(file, f"images[{index}]"):
            if image.get("split", splits[0]) in splits:
                id_ = image.get("cocoid", image.get("imgid", image["filename"]))
                name = Path(image.get("filepath", ""), image["filename"]).as_posix()
                images.append({"id": id_, "file_name": name, "split": image.get("split")})
                texts = [_text(s.get("raw") or " ".join(s["tokens"])) for s in image["sentences"]]
                annotations += [{"image_id": id_, "caption": text} for text in texts]
    if not images:
        raise DataError(f"{file}: no picture is in the split {' or '.join(splits)}")
    return Parts(file, images, annotations, {})


class Merged(NamedTuple):
    samples: list[Sample]
    listed: list[Listed]  # files may list one picture under different ids
    labels: dict[str, str]


def merge(sources: Sequence[tuple[Parts, Path]]) -> Merged:
    """Parts, each with its pictures' folder, are merged by picture, or by id if there is none."""
    samples: dict[Path | str, Sample] = {}
    every: list[Listed] = []
    for (file, images, annotations, labels, _), folder in sources:
        listed: dict[str, tuple[Sample, dict[str, Any]]] = {}
        for index, image in enumerate(images):
            with naming(file, f"images[{index}]"):
                id_, name = _id(image["id"]), image.get("file_name") and _text(image["file_name"])
                path = Path(os.path.normpath(folder / name)) if name else None
                sample = samples.setdefault(path or id_, Sample(id_, name or None, path=path))
                sample.domain = image.get("domain") or sample.domain
                sample.split = image.get("split") or sample.split
                if listed.setdefault(id_, (sample, image))[0] is not sample:
                    raise ValueError(f"two pictures have the id {id_}")
        has_boxes = False
        for index, annotation in enumerate(annotations):
            with naming(file, f"annotations[{index}]"):
                if (id_ := _id(annotation["image_id"])) not in listed:
                    raise ValueError(f'image_id {id_} is not among the "images"')
                has_boxes |= _add(annotation, *listed[id_], labels)
        for id_, (sample, image) in listed.items():
            sample.boxed |= has_boxes
            every.append(Listed(id_, sample, image))
    labels = {key: name for parts, _ in sources for key, name in parts.labels.items()}
    return Merged(list(samples.values()), every, labels)


def results(file: Path, content: Any, references: Merged) -> list[Sample]:
    """COCO results, with a caption or scored boxes for each picture that they mention."""
    if not isinstance(content, list) or not content:
        raise DataError(f'{file}: not COCO results (a list of {{"image_id", "caption"}} objects)')
    match = Matcher(references.listed)
    samples: dict[str, Sample] = {}
    for index, result in enumerate(content):
        with naming(file, f"entry {index}"):
            _, truth, image = match(id_ := _id(result["image_id"]), result)
            sample = samples.setdefault(truth.id, Sample(truth.id, None))
            _add(result, sample, image, references.labels)
            if len(sample.captions) > 1:
                raise ValueError(f"a second caption for image_id {id_}")
    return list(samples.values())


def _add(
    annotation: dict[str, Any], sample: Sample, image: Mapping[str, Any], labels: Mapping[str, str]
) -> bool:
    """Add the annotation to its sample. True if it is an object's box."""
    if annotation.keys() == {"image_id", "subject"}:
        sample.subjects.append(_text(annotation["subject"]))
        return False
    if "bbox" not in annotation:
        sample.captions.append(_text(annotation["caption"]))
        return False
    sample.size = float(image.get("width", 0)), float(image.get("height", 0))
    box = _box(annotation["bbox"], *sample.size)
    attributes, phrases = (_texts(annotation.get(key)) for key in ("attributes", "phrases"))
    if attributes or phrases:
        sample.regions.append(Region(box, attributes, phrases))
    if "category_id" not in annotation:
        return False
    if (category := _id(annotation["category_id"])) not in labels:
        raise ValueError(f'category_id {category} is not among the "categories"')
    crowd, score = int(annotation.get("iscrowd", 0)), float(annotation.get("score", 1))
    sample.instances.append(Instance(labels[category], box, bool(crowd), score, attributes))
    return True


def _box(bbox: Sequence[Any], width: float, height: float) -> Box:
    if not (width > 0 and height > 0):
        raise ValueError('its image needs a "width" and a "height"')
    values = [float(value) for value in bbox]
    if len(values) != 4 or not all(map(math.isfinite, values)) or min(values[2:]) < 0:
        raise ValueError(f"bbox {bbox} is not [x, y, width, height]")
    x, y, w, h = values
    return x / width, y / height, (x + w) / width, (y + h) / height


def _id(value: object) -> str:
    """42, 42.0 and "42" are one id: tools differ in how they write them."""
    return re.sub(r"^(\d+)\.0+$", r"\1", str(value))


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {value!r}")
    return value.strip()


def _texts(values: object) -> tuple[str, ...]:
    # CVAT writes its own flags under "attributes", as an object.
    if values is None or isinstance(values, dict):
        return ()
    return tuple(map(_text, values)) if isinstance(values, list) else (_text(values),)


@contextmanager
def naming(file: Path, place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DataError(f"{file}: {place}: {error} is missing") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise DataError(f"{file}: {place}: {error}") from error
