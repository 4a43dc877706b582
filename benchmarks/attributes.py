"""Whether a model's attributes do real work, through its INT8 graphs.

    python benchmarks/attributes.py --regions REGIONS.json --captions CAPTIONS.json --images DIR
        [--model base]

Needs the `train` extra: the graphs pool only their own boxes, so PyTorch pools the annotated ones.
"""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from cwatr import Captioner
from cwatr.data.samples import Sample
from cwatr.data.sources import read_annotations
from cwatr.models.model import Detections, Model
from cwatr.models.regions import roi_pool
from cwatr.models.store import from_checkpoint
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.engines.cpu import CpuBackend, CpuRun
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import DEFAULT_MODEL, MODELS
from cwatr.runtime.text.english import COLOURS, attribute_of, is_colour, is_person, split_words
from cwatr.runtime.tuning import DEFAULT_DETAIL, Tuning

SWAPS = ("red", "blue", "green", "yellow")


def colour_accuracy(
    model: Model, bundle: Bundle, backend: CpuBackend, samples: Sequence[Sample], images: Path
) -> dict[str, float]:
    """How often the top colour is among those annotated, on the boxes that have one."""
    vocabulary = bundle.vocabulary
    colours = [name for name in COLOURS if name in vocabulary.attributes]
    columns = [vocabulary.attributes.index(name) for name in colours]
    count = model.config.detector.objects
    thing = next(i for i, label in enumerate(vocabulary.classes) if not is_person(label))
    right, truths = [], Counter[str]()
    for sample in samples:
        regions = [r for r in sample.regions if any(map(is_colour, r.attributes))]
        pixels = read_frame(images / str(sample.file_name), bundle.side).pixels[None]
        features = torch.from_numpy(backend.graphs["backbone"]({"pixels": pixels})["features"])
        patches = model.standardize(features)[:, 1:]
        for part in (regions[start : start + count] for start in range(0, len(regions), count)):
            boxes = np.resize(np.array([r.box for r in part], np.float32), (1, count, 4))
            pooled = roi_pool(patches, torch.from_numpy(boxes), model.config.backbone.grid).numpy()
            labels = np.full((1, count), thing)
            inputs = {"regions": pooled, "pixels": pixels, "boxes": boxes, "labels": labels}
            scores = backend.graphs["attributes"](inputs)["attribute_scores"][0]
            for region, row in zip(part, scores, strict=False):
                named = set(map(attribute_of, region.attributes)) & set(COLOURS)
                right.append(colours[row[columns].argmax()] in named)
                truths.update(map(str, named))
    return {
        "coloured_boxes": len(right),
        "top_colour_right": round(100 * float(np.mean(right)), 1),
        "commonest_colour_right": round(100 * max(truths.values()) / len(right), 1),
    }


def colour_swaps(
    model: Model, bundle: Bundle, backend: CpuBackend, samples: Sequence[Sample], images: Path
) -> dict[str, float]:
    """Where a caption names a colour of its context, exchange that for another in the context."""
    names, search = bundle.vocabulary.attributes, Search(bundle.vocabulary, bundle.max_tokens)
    bias = WordBias(bundle.vocabulary, Tuning.of(bundle.manifest))

    def caption(perception: Tensors, swap: dict[str, str]) -> list[str]:
        order = [" ".join(swap.get(word, word) for word in name.split()) for name in names]
        order = [new if new in names else old for new, old in zip(order, names, strict=True)]
        scores = perception["attribute_scores"][..., [names.index(name) for name in order]]
        graphs = dict.fromkeys(("backbone", "detector"), lambda _: perception)
        graphs["attributes"] = lambda _: {"attribute_scores": scores}
        run = CpuRun(backend.graphs | graphs, perception["pixels"])
        found = search(run, 1, Rules(), bias(run.perception, 1, DEFAULT_DETAIL))
        return bundle.vocabulary.decode(found[0][0].tokens).split()

    def in_context(perception: Tensors, colour: str) -> bool:
        found = Detections(*(torch.from_numpy(perception[name]) for name in Detections._fields))
        context = model.context(found, torch.from_numpy(perception["attribute_scores"]))
        given = context.attributes[context.attribute_scores > 0].tolist()
        return any(colour in names[attribute].split() for attribute in given)

    followed, coloured = [], 0
    for number, sample in enumerate(samples):
        pixels = read_frame(images / str(sample.file_name), bundle.side).pixels[None]
        perception = CpuRun(backend.graphs, pixels).perception
        if said := [str(attribute_of(word)) for word in caption(perception, {}) if is_colour(word)]:
            coloured += 1
            if not in_context(perception, said[0]):  # "a lush green field" has no box
                continue
            others = [colour for colour in SWAPS if colour not in said]
            new = others[number % len(others)]
            followed.append(new in caption(perception, {said[0]: new, new: said[0]}))
    human = [any(map(is_colour, split_words(text))) for s in samples for text in s.captions]
    return {
        "captions_with_colour": round(100 * coloured / len(samples), 1),
        "references_with_colour": round(100 * float(np.mean(human)), 1),
        "swaps": len(followed),
        "swaps_followed": round(100 * float(np.mean(followed)), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("--regions", "--captions", "--images"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--model", choices=MODELS, default=DEFAULT_MODEL)
    options = parser.parse_args()
    bundle = Captioner.load(options.model, device="cpu").bundle
    model = from_checkpoint(Checkpoint.read(MODELS[options.model].checkpoint))
    backend = CpuBackend(bundle.graphs("int8-cpu"), threads=2)
    report = colour_accuracy(
        model, bundle, backend, read_annotations([options.regions]), options.images
    )
    report |= colour_swaps(
        model, bundle, backend, read_annotations([options.captions]), options.images
    )
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
