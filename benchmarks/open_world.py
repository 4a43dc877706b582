"""How a model does outside COCO's classes: subjects, stock phrases, scores and given names.

    python benchmarks/open_world.py ANNOTATIONS --images DIR [--model base] [PART...]

ANNOTATIONS is the folder with subjects_wild.json, captions_val.json, instances_val.json and the
things_*.json files. docs/model-card.md defines the measures. Needs the `eval` extra.
"""

import argparse
import json
import re
import time
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np

from cwatr import Captioner
from cwatr.data.samples import area
from cwatr.data.sources import read_annotations
from cwatr.evaluation.detection import average_precision
from cwatr.evaluation.language import attribute_words
from cwatr.evaluation.report import predict
from cwatr.runtime.text.english import GROUP_OF, split_words
from cwatr.runtime.text.inflection import plurals_of

ANIMALS = "bird cat dog horse sheep cow elephant bear zebra giraffe".split()
ABSENT = """forklift, pallet, hard hat, screwdriver, wrench, traffic cone, fire extinguisher,
    stapler, wheelbarrow, microscope, violin, llama, tractor, drill, hammer, kettle, penguin,
    pineapple, accordion, ladder"""
FEWEST_BOXES = 20  # for a class to count in the AP50 of things
MAIN_SUBJECT = 0.2  # a picture's largest box covers at least this much of it


def holds(caption, names):
    """Whether it has one of the names as whole words, in the singular or the plural."""
    text = f" {' '.join(split_words(caption))} "
    phrases = (split_words(name) for name in names)
    return any(
        f" {' '.join([*words[:-1], last])} " in text
        for words in phrases
        for last in (words[-1], *plurals_of(words[-1]))
    )


def percent(values):
    return round(100 * float(np.mean(values)), 1)


def subject_scores(pictures, captions):
    novel = [(x, text) for x, text in zip(pictures, captions, strict=True) if x["novel"]]
    missed = [
        not holds(text, x["names"]) and holds(text, ANIMALS) for x, text in novel if x["animal"]
    ]
    return {
        "subjects": percent([holds(text, x["names"]) for x, text in novel]),
        "words": round(float(np.mean([len(text.split()) for _, text in novel])), 1),
        "mistaken": percent(missed),
    }


class Parts:
    def __init__(self, annotations, images, load):
        self.annotations, self.images, self.load = annotations, images, load
        self.captioner = load()
        self.wild = json.loads((annotations / "subjects_wild.json").read_text())["images"]
        self.val = self._read("captions_val", "instances_val")

    def _read(self, *names):
        return read_annotations([self.annotations / f"{name}.json" for name in names], self.images)

    @cached_property
    def on_wild(self):
        return self.captioner.caption_batch([self.images / x["file_name"] for x in self.wild])

    @cached_property
    def on_val(self):
        return self.captioner.caption_batch([x.path for x in self.val])

    def subjects(self):
        pairs = [
            (r.score, holds(r.text, x["names"]))
            for r, x in zip(self.on_wild, self.wild, strict=True)
            if x["novel"]
        ]
        scores, right = map(np.array, zip(*sorted(pairs), strict=True))
        return subject_scores(self.wild, [result.text for result in self.on_wild]) | {
            "right_scores_above_wrong": percent(scores[right, None] > scores[~right]),
            "subjects_by_quarter_of_score": [*map(percent, np.array_split(right, 4))],
            "quartiles_of_score": np.quantile(scores, [0.25, 0.5, 0.75]).round(2).tolist(),
        }

    def style(self):
        texts = [result.text for result in (*self.on_val, *self.on_wild)]
        rich = self.captioner.caption_batch([x.path for x in self.val], detail="rich")
        groups = [GROUP_OF[x] for result in rich for x in attribute_words(result.text.split())]
        described = sum(group in ("colour", "material", "size") for group in groups)
        return {
            x: percent([holds(text, [x]) for text in texts]) for x in ("on top of", "sitting")
        } | {"rich_words": round(described / len(rich), 2)}

    def people(self):
        """Pictures with people and no animal, whose caption, tags or boxes name an animal."""
        vocabulary = self.captioner.bundle.vocabulary
        animals = [*ANIMALS, *(x.text for x in vocabulary.lexicon if x.category == "animal")]
        found, count = [], 0
        for sample, result in zip(self.val, self.on_val, strict=True):
            labels = {instance.label for instance in sample.instances}
            if "person" in labels and labels.isdisjoint(ANIMALS):
                count += 1
                text = result.text.replace("hot dog", "").replace("teddy bear", "")
                text = re.sub(r"\bbats?\b", "", text) if "baseball" in text else text
                named = {*result.tags, *(x.label for x in result.objects)}.intersection(animals)
                if named := named | {x for x in animals if x in text and holds(text, [x])}:
                    found.append((sample.file_name, sorted(named), result.text))
        return {"pictures_of_people": count, "with_an_animal": found}

    def things(self):
        report, said = {}, []
        for file in sorted(self.annotations.glob("things_*.json")):
            samples = self._read(file.stem)
            counts = Counter(x.label for sample in samples for x in sample.instances)
            found = predict(self.load(names=[*counts]), samples, min_object_score=0.0)
            truth = [[x for x in s.instances if counts[x.label] >= FEWEST_BOXES] for s in samples]
            report[file.stem] = percent(average_precision([x.instances for x in found], truth)[1])
            for sample, prediction in zip(samples, found, strict=True):
                main = max(sample.instances, key=lambda x: area(x.box), default=None)
                if main and area(main.box) >= MAIN_SUBJECT:
                    said.append(holds(prediction.captions[0], [main.label]))
        report["things"] = round(float(np.mean([*report.values()])), 1)
        return report | {"main_subjects": len(said), "main_subjects_named": percent(said)}

    def absent(self):
        names = [name.strip() for name in ABSENT.split(",")]
        samples = [x for x in self.val if not holds(" ".join(x.captions), names)]
        results = self.load(names=names).caption_batch([x.path for x in samples])
        return {"captions_with_an_absent_name": percent([holds(x.text, names) for x in results])}

    def speed(self):
        """100 names against none, in turns on the same pictures."""
        names = [x for x in self.captioner.names if x.isalpha()][::40][:100]
        seconds = np.zeros((2, 100))
        for number, sample in enumerate(self.val[:100]):
            for row, given in zip(seconds, ([], names), strict=True):
                start = time.perf_counter()
                self.captioner.caption(sample.path, names=given)
                row[number] = time.perf_counter() - start
        return {"time_with_100_names": round(float(np.median(seconds[1] / seconds[0])), 3)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("annotations", type=Path)
    parser.add_argument("parts", nargs="*", default="subjects style people things absent".split())
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--model")
    options = parser.parse_intermixed_args()

    def load(**names):
        return Captioner.load(options.model, device="cpu", **names)

    parts = Parts(options.annotations, options.images, load)
    for part in options.parts:
        print(json.dumps(getattr(parts, part)()), flush=True)


if __name__ == "__main__":
    main()
