"""COCO's average precision, through pycocotools."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from cwatr.data.samples import Box, Instance


def average_precision(
    found: Sequence[Sequence[Instance]], truth: Sequence[Sequence[Instance]]
) -> tuple[float, float]:
    """AP over IoU 0.5 to 0.95, and AP at 0.5, as fractions. Both lists go picture by picture."""
    labels = sorted({instance.label for instances in truth for instance in instances})
    categories = {label: number for number, label in enumerate(labels)}

    def dataset(pictures: Sequence[Sequence[Instance]]) -> COCO:
        rows: list[dict[str, Any]] = [
            {"image_id": picture, "category_id": categories[i.label], **_shape(i.box)}
            | {"iscrowd": int(i.crowd), "score": i.score}
            for picture, instances in enumerate(pictures)
            for i in instances
            if i.label in categories
        ]
        content: Any = {
            "images": [{"id": picture} for picture in range(len(pictures))],
            "categories": [{"id": number} for number in categories.values()],
            "annotations": [row | {"id": id_} for id_, row in enumerate(rows, start=1)],
        }
        coco = COCO()
        coco.dataset = content
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):  # pycocotools prints as it goes
        evaluation = COCOeval(dataset(truth), dataset(found), "bbox")
        evaluation.params.areaRng, evaluation.params.areaRngLbl = [[0, 1e10]], ["all"]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]  # [IoU, recall, class]; -1: no true box
    precision = precision[..., (precision >= 0).all(axis=(0, 1))]
    return float(precision.mean()), float(precision[0].mean())


def _shape(box: Box) -> dict[str, Any]:
    # Stretching a picture changes no IoU, so fractions serve as well as pixels.
    width, height = box[2] - box[0], box[3] - box[1]
    return {"bbox": [box[0], box[1], width, height], "area": width * height}
