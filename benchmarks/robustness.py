"""The default model on dim, foggy and blurred pictures, and its quality by `score`.

python benchmarks/robustness.py CAPTIONS.json INSTANCES.json
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import ImageFilter
from tabulate import tabulate

from cwatr import Captioner
from cwatr.data.sources import read_annotations
from cwatr.evaluation.chair import Chair
from cwatr.evaluation.report import as_sample, cider_of_each
from cwatr.runtime.pictures.reading import read_upright


def dim(image):
    noise = np.random.default_rng(0).normal(0, 1.5, (image.height, image.width, 3))
    return (np.asarray(image) * 0.1 + noise).clip(0, 255).round().astype(np.uint8)


CHANGES = {
    "None": lambda image: image,
    "A tenth of the light, with sensor noise": dim,
    "Fog that leaves a fifth of the contrast": lambda image: image.point(lambda x: 160 + x // 5),
    "Blur of 1% of the width": lambda x: x.filter(ImageFilter.GaussianBlur(x.width / 100)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("references", type=Path, nargs="+")
    references, captioner = read_annotations(parser.parse_args().references), Captioner.load()
    rows, outcomes = [], []
    for name, change in CHANGES.items():
        results = captioner.caption_batch(change(read_upright(s.path)[0]) for s in references)
        cider = cider_of_each(
            [(as_sample(r, s.id), s) for r, s in zip(results, references, strict=True)]
        )
        rows.append((name, sum(bool(r.reason) for r in results), round(100 * np.mean(cider), 1)))
        outcomes.append((results, np.array(cider)))
    print(
        tabulate(rows, ("Change", f"Refused of {len(references)}", "CIDEr"), "github"), end="\n\n"
    )

    results, cider = outcomes[0]
    chair = Chair({instance.label for sample in references for instance in sample.instances})
    pairs = zip(results, references, strict=True)
    absent = np.array([not chair.present(s) >= {*chair.named(r.text.split())} for r, s in pairs])
    scores = np.array([result.score for result in results])
    rows = [
        (
            f"{scores[tenth].min():.2f} to {scores[tenth].max():.2f}",
            *(round(100 * x[tenth].mean()) for x in (cider, absent)),
        )
        for tenth in np.array_split(scores.argsort(), 10)
    ]
    print(tabulate(rows, ("`score`, by decile", "CIDEr", "CHAIRs"), "github"))


if __name__ == "__main__":
    main()
