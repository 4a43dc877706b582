"""From the graphs' outputs and the search's tokens to a result."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Hypothesis
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.output.mentions import Grounding
from cwatr.runtime.output.results import UNSURE, Caption, DetectedObject, Result
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.tuning import Tuning

_MAX_TAGS, _MAX_ATTRIBUTES, _MAX_KEYWORDS = 10, 3, 8
_LEAST_SUPPORT = 0.05
_BOX_SUPPORT = 0.3  # against a tag's: a sure box of a table says little of what lies on it


class ResultBuilder:
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning) -> None:
        self._vocabulary, self._tuning = vocabulary, tuning
        self._grounding = Grounding(vocabulary, tuning.min_mention_score)
        columns = list(enumerate(vocabulary.keywords))
        self._keyword_of = {form: column for column, word in columns for form in forms_of(word)}
        self._keyword_of |= {word: column for column, word in columns}

    def __call__(
        self,
        perception: Tensors,
        frames: Sequence[Frame],
        found: Sequence[Sequence[Hypothesis]],
        request: Request,
    ) -> list[Result]:
        """The arrays are read for the whole batch at once, which is faster than row by row."""
        vocabulary, tuning = self._vocabulary, self._tuning
        least = request.min_object_score if request.faint_score is None else request.faint_score
        each_objects = self._objects(perception, frames, min(least, tuning.min_mention_score))
        each_names = self._names(perception)
        each_tags = self._tags(perception, each_names)
        keywords = perception["keyword_scores"]
        each_keywords = _surest(
            keywords, vocabulary.keywords, tuning.min_keyword_score, _MAX_KEYWORDS
        )
        results = []
        for row, (frame, hypotheses) in enumerate(zip(frames, found, strict=True)):
            objects, names, tags = each_objects[row], each_names[row], each_tags[row]
            texts = [vocabulary.decode(each.tokens) for each in hypotheses]
            scores = (
                self._confidence_in_names(*x, names, objects)
                if names
                else self._confidence(*x, keywords[row])
                for x in zip(texts, hypotheses, strict=True)
            )
            falling = accumulate(scores, min)  # they keep the search's order
            ranked = list(map(Caption, texts, falling))
            captions = [caption for caption in ranked if caption.score >= request.min_score]
            text = captions[0].text if captions else ""
            sure = [each.label for each in objects if each.score > request.min_object_score]
            # The picture's embedding is mostly of its subject, so the boxes add the lesser things.
            tags = [*dict.fromkeys(tags + sure)][:_MAX_TAGS] if vocabulary.lexicon else tags
            result = Result(
                text,
                ranked[0].score if ranked else 0.0,
                tags,
                [each for each in objects if each.score > least],
                frame.size,
                frame.source,
                each_keywords[row],
                self._grounding(text, objects, len(sure), names),
                captions,
                UNSURE if ranked and not captions else None,
                perception["embedding"][row].tolist() if request.embeddings else None,
            )
            results.append(result)
        return results

    def _names(self, perception: Tensors) -> list[dict[int, float]]:
        """The places in the lexicon of each picture's best names, with their scores."""
        scores = perception["tag_scores"]
        if not self._vocabulary.lexicon:
            return [{} for _ in scores]
        rows = map(zip, perception["names"].tolist(), scores.tolist())
        return [{name: score for name, score in row if score > 0} for row in rows]

    def _tags(self, perception: Tensors, names: list[dict[int, float]]) -> list[list[str]]:
        tags, floor = self._vocabulary.tags, self._tuning.min_tag_score
        if not self._vocabulary.lexicon:
            return [[*x] for x in _surest(perception["tag_scores"], tags, floor, _MAX_TAGS)]
        return [[tags[name] for name, score in row.items() if score >= floor] for row in names]

    def _confidence(self, text: str, hypothesis: Hypothesis, keywords: NDArray[Any]) -> float:
        """How sure the decoder is, times how far the keywords bear its words out."""
        columns = {self._keyword_of[word] for word in text.split() if word in self._keyword_of}
        total = keywords[sorted(columns)].sum()
        support = math.tanh(self._tuning.score_scale * total) if keywords.any() else 1
        return round(math.exp(hypothesis.log_prob) * support, 4)

    def _confidence_in_names(
        self,
        text: str,
        hypothesis: Hypothesis,
        names: Mapping[int, float],
        objects: Sequence[DetectedObject],
    ) -> float:
        """The surest tag or box that it names counts most: a wrong name is said as fluently."""
        lexicon, places = self._vocabulary.lexicon, self._vocabulary.name_places
        floor = self._tuning.min_mention_score
        boxed = [(places.get(x.label), _BOX_SUPPORT * x.score) for x in objects if x.score > floor]
        support = _LEAST_SUPPORT
        for place, score in (*names.items(), *boxed):
            if score > support and place is not None and lexicon[place].is_in(text):
                support = score
        return round(math.exp(hypothesis.log_prob / 2) * min(support, 1), 4)

    def _objects(
        self, perception: Tensors, frames: Sequence[Frame], floor: float
    ) -> list[list[DetectedObject]]:
        vocabulary, sizes = self._vocabulary, np.array([frame.size * 2 for frame in frames], float)
        boxes = (perception["boxes"] * sizes[:, None]).round(2)
        # Suppressed boxes score 0, and one that lay outside the picture has no area.
        has_area = (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])
        kept = ((perception["scores"] > floor) & has_area).nonzero()
        attributes = _surest(
            perception["attribute_scores"][kept],
            vocabulary.attributes,
            self._tuning.min_attribute_score,
            _MAX_ATTRIBUTES,
        )
        found = map(
            DetectedObject,
            map(vocabulary.labels.__getitem__, perception["labels"][kept].tolist()),
            _rounded(perception["scores"][kept]),
            map(tuple, boxes[kept].tolist()),
            map(list, attributes),
        )
        objects: list[list[DetectedObject]] = [[] for _ in frames]
        for row, each in zip(kept[0].tolist(), found, strict=True):
            objects[row].append(each)
        return objects


def _surest(
    scores: NDArray[Any], names: Sequence[str], floor: float, most: int
) -> list[dict[str, float]]:
    """For each row of `scores` [rows, names], with the surest first."""
    sure = np.flatnonzero(scores >= floor)
    sure = sure[(-scores.take(sure)).argsort(kind="stable")]
    rows: list[dict[str, float]] = [{} for _ in range(len(scores))]
    for index, score in zip(sure.tolist(), _rounded(scores.take(sure)), strict=True):
        row, column = divmod(index, len(names))
        if len(rows[row]) < most:
            rows[row][names[column]] = score
    return rows


def _rounded(scores: NDArray[Any]) -> list[float]:
    rounded: list[float] = scores.astype(float).round(4).tolist()
    return rounded
