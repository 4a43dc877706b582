"""A tiny COCO-format dataset: a coloured ball or box on grey."""

import json

import numpy as np
from PIL import Image, ImageDraw

LABELS, COLOURS = ("ball", "box"), ("red", "blue", "green")


def write_shapes(folder, count):
    """Writes folder/images and folder/annotations, and gives the annotation files."""
    random = np.random.default_rng(0)
    (folder / "images").mkdir()
    (folder / "annotations").mkdir()
    images, captions, boxes = [], [], []
    for id_ in range(count):
        label, colour = LABELS[id_ % 2], COLOURS[id_ % 3]
        x, y, side = (int(value) for value in random.integers([0, 0, 28], [50, 20, 44]))
        image = Image.new("RGB", (96, 64), "lightgrey")
        pen = ImageDraw.Draw(image)
        (pen.ellipse if label == "ball" else pen.rectangle)((x, y, x + side, y + side), colour)
        image.save(folder / "images" / f"{id_}.png")
        images.append({"id": id_, "file_name": f"{id_}.png", "width": 96, "height": 64})
        captions.append({"image_id": id_, "caption": f"A {colour} {label} on the floor."})
        boxes.append({"image_id": id_, "category_id": id_ % 2 + 1, "bbox": [x, y, side, side]})
    categories = [{"id": id_, "name": name} for id_, name in enumerate(LABELS, start=1)]
    files = [folder / "annotations" / name for name in ("captions.json", "instances.json")]
    for file, annotations in zip(files, (captions, boxes), strict=True):
        content = {"images": images, "annotations": annotations, "categories": categories}
        file.write_text(json.dumps(content))
    return files


def write_kites(folder):
    """A YOLO folder of a new thing: yellow diamonds, and in a third of the pictures a ball."""
    random = np.random.default_rng(1)
    for number in range(24):
        split = folder / ("train" if number < 18 else "val")
        for part in ("images", "labels"):
            (split / part).mkdir(parents=True, exist_ok=True)
        x, y, half = (int(value) for value in random.integers([24, 24, 16], [72, 40, 23]))
        image = Image.new("RGB", (96, 64), "lightgrey")
        if number % 3:
            corners = [(x - half, y), (x, y - half), (x + half, y), (x, y + half)]
            ImageDraw.Draw(image).polygon(corners, "yellow")
            line = f"0 {x / 96} {y / 64} {half / 48} {half / 32}"
            (split / "labels" / f"{number}.txt").write_text(line)
        else:
            ImageDraw.Draw(image).ellipse((x - half, y - half, x + half, y + half), "green")
        image.save(split / "images" / f"{number}.png")
    (folder / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [kite]\n")
    return folder
