"""From the graphs' outputs and the search's tokens to a result."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.filters.base import Hypothesis
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.output.mentions import MIN_MENTION_SCORE, Grounding
from cwatr.runtime.output.results import UNSURE, Caption, DetectedObject, Result
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request
from cwatr.runtime.text.english import forms_of
from cwatr.runtime.text.vocabulary import Vocabulary

_MIN_TAG_SCORE, _MAX_TAGS = 0.65, 10
_MIN_ATTRIBUTE_SCORE, _MAX_ATTRIBUTES = 0.4, 3
_MIN_KEYWORD_SCORE, _MAX_KEYWORDS = 0.05, 8
_SUPPORT = 1.5


class ResultBuilder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._grounding = vocabulary, Grounding(vocabulary)
        columns = list(enumerate(vocabulary.keywords))
        self._keyword_of = {form: column for column, word in columns for form in forms_of(word)}
        self._keyword_of |= {word: column for column, word in columns}

    def __call__(
        self, perception: Tensors, frame: Frame, found: Sequence[Hypothesis], request: Request
    ) -> Result:
        """`perception` holds one picture's rows."""
        vocabulary, min_object_score = self._vocabulary, request.min_object_score
        keywords = perception.get("keyword_scores", np.empty(0))  # a model may have none
        texts = [vocabulary.decode(each.tokens) for each in found]
        scores = (self._confidence(*each, keywords) for each in zip(texts, found, strict=True))
        falling = accumulate(scores, min)  # they keep the search's order
        ranked = list(map(Caption, texts, falling))
        captions = [caption for caption in ranked if caption.score >= request.min_score]
        text = captions[0].text if captions else ""
        objects = self._objects(perception, frame.size, min(min_object_score, MIN_MENTION_SCORE))
        shown = sum(each.score > min_object_score for each in objects)
        return Result(
            text,
            ranked[0].score if ranked else 0.0,
            [*_surest(perception["tag_scores"], vocabulary.tags, _MIN_TAG_SCORE, _MAX_TAGS)],
            objects[:shown],
            frame.size,
            frame.source,
            _surest(keywords, vocabulary.keywords, _MIN_KEYWORD_SCORE, _MAX_KEYWORDS),
            self._grounding(text, objects, shown),
            captions,
            UNSURE if ranked and not captions else None,
        )

    def _confidence(self, text: str, hypothesis: Hypothesis, keywords: NDArray[Any]) -> float:
        """How sure the decoder is, times how far the keyword predictor bears its words out."""
        columns = {self._keyword_of[word] for word in text.split() if word in self._keyword_of}
        support = math.tanh(_SUPPORT * keywords[sorted(columns)].sum()) if keywords.any() else 1
        return round(math.exp(hypothesis.log_prob) * support, 4)

    def _objects(
        self, perception: Tensors, size: tuple[int, int], floor: float
    ) -> list[DetectedObject]:
        names = self._vocabulary.attributes
        boxes = (perception["boxes"].astype(float) * (size * 2)).round(2)
        # Suppressed boxes score 0, and one that lay outside the picture has no area.
        kept = (perception["scores"] > floor) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return [
            DetectedObject(
                self._vocabulary.classes[label],
                round(score, 4),
                tuple(box),
                [*_surest(attributes, names, _MIN_ATTRIBUTE_SCORE, _MAX_ATTRIBUTES)],
            )
            for label, score, box, attributes in zip(
                perception["labels"][kept].tolist(),
                perception["scores"][kept].tolist(),
                boxes[kept].tolist(),
                perception["attribute_scores"][kept],
                strict=True,
            )
        ]


def _surest(
    scores: NDArray[Any], names: Sequence[str], floor: float, most: int
) -> dict[str, float]:
    (sure,) = (scores >= floor).nonzero()
    ranked = sorted(zip(sure.tolist(), scores[sure].tolist(), strict=True), key=lambda x: -x[1])
    return {names[index]: round(score, 4) for index, score in ranked[:most]}
