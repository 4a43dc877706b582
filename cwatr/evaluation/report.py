"""Score a model's or a results file's predictions against references."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from cwatr.data.samples import Box, Instance, Sample, find_pictures
from cwatr.evaluation import language
from cwatr.evaluation.attributes import attribute_counts, mention_counts
from cwatr.evaluation.captions import Cider, bleu_counts, bleu_of, rouge_l
from cwatr.evaluation.chair import Chair, Synonyms
from cwatr.evaluation.intervals import ratio, with_interval
from cwatr.runtime.captioner import Captioner
from cwatr.runtime.errors import DataError, PictureError
from cwatr.runtime.options import Controls
from cwatr.runtime.output.results import Result
from cwatr.runtime.text.english import is_colour, split_words

if TYPE_CHECKING:
    from typing_extensions import Unpack

Pair = tuple[Sample, Sample]  # a prediction and its references


def predict(
    captioner: Captioner, references: Sequence[Sample], **controls: "Unpack[Controls]"
) -> list[Sample]:
    if any(sample.instances for sample in references):
        import pycocotools  # noqa: F401  (before any work is done)
    outcomes = captioner.caption_each(find_pictures(references), **controls)
    predictions = []
    for sample, outcome in zip(tqdm(references, unit="picture"), outcomes, strict=True):
        if isinstance(outcome, PictureError):
            raise outcome  # a score over fewer pictures would not be comparable
        sample.check_upright(outcome.size)
        predictions.append(as_sample(outcome, sample.id))
    return predictions


def as_sample(result: Result, id_: str) -> Sample:
    def fractions(box: Box) -> Box:
        width, height = result.size
        return box[0] / width, box[1] / height, box[2] / width, box[3] / height

    instances = [
        Instance(x.label, fractions(x.box), score=x.score, attributes=tuple(x.attributes))
        for x in result.objects
    ]
    mentioned = [
        Instance(
            x.label, fractions(x.box), attributes=tuple(language.attribute_words(x.text.split()))
        )
        for x in result.mentions
    ]
    return Sample(id_, result.source, True, [result.text], instances, mentioned=mentioned)


def above(predictions: Sequence[Sample], min_score: float) -> list[Sample]:
    return [
        replace(sample, instances=[i for i in sample.instances if i.score > min_score])
        for sample in predictions
    ]


def score(
    predictions: Sequence[Sample], references: Sequence[Sample], synonyms: Synonyms | None = None
) -> dict[str, float]:
    """Every metric that the two allow. Scores and shares are times 100, as papers print them."""
    if len({sample.id for sample in references}) < len(references):
        raise DataError("the reference files give one image id to different pictures")
    pairs = paired(predictions, references)
    scores = caption_scores(captioned(pairs)) | _chair_scores(pairs, references, synonyms)
    scores |= box_scores(predictions, references)
    scores |= _shares(attribute_counts(pairs) | mention_counts(pairs))
    if not scores:
        raise DataError("nothing to score: the references have no captions or boxes to compare")
    return scores


def paired(predictions: Sequence[Sample], references: Sequence[Sample]) -> list[Pair]:
    by_id = {sample.id: sample for sample in predictions}
    return [(by_id[sample.id], sample) for sample in references if sample.id in by_id]


def captioned(pairs: Sequence[Pair]) -> list[Pair]:
    """Those that have both a caption and references, as COCO's own code takes them."""
    return [(said, truth) for said, truth in pairs if said.captions and truth.captions]


def split_pairs(pairs: Sequence[Pair]) -> tuple[list[list[str]], list[list[list[str]]]]:
    candidates = [split_words(said.captions[0]) for said, _ in pairs]
    return candidates, [[*map(split_words, truth.captions)] for _, truth in pairs]


def cider_of_each(pairs: Sequence[Pair]) -> list[float]:
    candidates, truths = split_pairs(pairs)
    cider = Cider(truths)
    return [cider.scores([c], t)[0] for c, t in zip(candidates, truths, strict=True)]


def caption_scores(pairs: Sequence[Pair]) -> dict[str, float]:
    if not pairs:
        return {}
    candidates, truths = split_pairs(pairs)
    cider = cider_of_each(pairs)
    scores: dict[str, float] = {"pictures": len(pairs)} | _mean("cider", cider)
    counts = np.array([*map(bleu_counts, candidates, truths)])
    for order in range(4):
        scores |= with_interval(f"bleu{order + 1}", counts, lambda x, n=order: bleu_of(x)[n])  # type: ignore[misc]
    scores |= _mean("rouge_l", [*map(rouge_l, candidates, truths)])
    scores |= _mean("repeated_phrase", [*map(language.repeats_phrase, candidates)])
    scores |= _mean("dangling_ending", [*map(language.dangles, candidates)])
    for name, count in (
        ("attribute_words", lambda words: len(language.attribute_words(words))),
        ("colour_words", lambda words: sum(map(is_colour, words))),
    ):
        scores |= _mean(name, [*map(count, candidates)], scale=1)
        human = np.mean([np.mean([*map(count, each)]) for each in truths])
        scores[f"reference_{name}"] = round(float(human), 2)
    for domain in sorted({truth.domain for _, truth in pairs if truth.domain}):
        # As on nocaps' server, n-grams are weighted over the whole set.
        own = [x for x, (_, truth) in zip(cider, pairs, strict=True) if truth.domain == domain]
        scores |= _mean(f"cider_{'_'.join(split_words(domain))}", own)
    return scores


def _chair_scores(
    pairs: Sequence[Pair], references: Sequence[Sample], synonyms: Synonyms | None
) -> dict[str, float]:
    chair = Chair({i.label for sample in references for i in sample.instances}, synonyms)
    sentences, objects = [], []
    for said, truth in captioned(pairs):
        if truth.boxed:
            named, present = chair.named(split_words(said.captions[0])), chair.present(truth)
            absent = sum(label not in present for label in named)
            sentences.append((absent > 0, 1))
            objects.append((absent, len(named)))
    return _shares({"chair_s": sentences, "chair_i": objects}, counted=False)


def box_scores(predictions: Sequence[Sample], references: Sequence[Sample]) -> dict[str, float]:
    """Over all pictures with boxes: one without a detection has missed its objects."""
    scored = [sample for sample in references if sample.boxed]
    has_truth = any(not i.crowd for sample in scored for i in sample.instances)
    if not (has_truth and any(sample.boxed or sample.instances for sample in predictions)):
        return {}
    from cwatr.evaluation.detection import average_precision  # captions need no pycocotools

    found = {sample.id: sample.instances for sample in predictions}
    ap, ap50 = average_precision(
        [found.get(sample.id, []) for sample in scored], [sample.instances for sample in scored]
    )
    return {"boxed_pictures": len(scored), "ap": round(100 * ap, 2), "ap50": round(100 * ap50, 2)}


def _mean(name: str, values: Sequence[float], scale: int = 100) -> dict[str, float]:
    return with_interval(name, np.array([(value, 1) for value in values], float), ratio, scale)


def _shares(
    counts: Mapping[str, Sequence[tuple[int, int]]], counted: bool = True
) -> dict[str, float]:
    """Each picture gives its right cases and all its cases."""
    scores: dict[str, float] = {}
    for name, pictures in counts.items():
        if cases := sum(total for _, total in pictures):
            scores |= with_interval(name, np.array(pictures, float), ratio)
            scores |= {f"{name}_cases": cases} if counted else {}
    return scores
