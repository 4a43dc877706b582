"""From the graphs' outputs and the search's tokens to a result."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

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
        self, perception: Tensors, frame: Frame, found: Sequence[Hypothesis], request: Request
    ) -> Result:
        """`perception` holds one picture's rows."""
        vocabulary, tuning = self._vocabulary, self._tuning
        keywords = perception["keyword_scores"]
        texts = [vocabulary.decode(each.tokens) for each in found]
        names = self._names(perception)
        least = request.min_object_score if request.faint_score is None else request.faint_score
        objects = self._objects(perception, frame.size, min(least, tuning.min_mention_score))
        scores = (
            self._confidence_in_names(*x, names, objects)
            if names
            else self._confidence(*x, keywords)
            for x in zip(texts, found, strict=True)
        )
        falling = accumulate(scores, min)  # they keep the search's order
        ranked = list(map(Caption, texts, falling))
        captions = [caption for caption in ranked if caption.score >= request.min_score]
        text = captions[0].text if captions else ""
        sure = [each for each in objects if each.score > request.min_object_score]
        shown = sum(each.score > least for each in objects)
        return Result(
            text,
            ranked[0].score if ranked else 0.0,
            self._tags(perception, sure),
            objects[:shown],
            frame.size,
            frame.source,
            _surest(keywords, vocabulary.keywords, tuning.min_keyword_score, _MAX_KEYWORDS),
            self._grounding(text, objects, len(sure), names),
            captions,
            UNSURE if ranked and not captions else None,
            perception["embedding"].tolist() if request.embeddings else None,
        )

    def _names(self, perception: Tensors) -> dict[int, float]:
        """The places in the lexicon of the picture's best names, with their scores."""
        if not self._vocabulary.lexicon:
            return {}
        kept = perception["tag_scores"] > 0
        names, scores = (perception[key][kept].tolist() for key in ("names", "tag_scores"))
        return dict(zip(names, scores, strict=True))

    def _tags(self, perception: Tensors, objects: Sequence[DetectedObject]) -> list[str]:
        tags, scores, floor = (
            self._vocabulary.tags,
            perception["tag_scores"],
            self._tuning.min_tag_score,
        )
        if not self._vocabulary.lexicon:
            return [*_surest(scores, tags, floor, _MAX_TAGS)]
        # The picture's embedding is mostly of its subject, so the boxes add the lesser things.
        sure = [tags[name] for name in perception["names"][scores >= floor].tolist()]
        return [*dict.fromkeys([*sure, *(each.label for each in objects)])][:_MAX_TAGS]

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
        boxed = (x for x in objects if x.score > self._tuning.min_mention_score)
        evidence = [
            *names.items(),
            *((places[x.label], _BOX_SUPPORT * x.score) for x in boxed if x.label in places),
        ]
        support = max((x for place, x in evidence if lexicon[place].is_in(text)), default=0)
        return round(math.exp(hypothesis.log_prob / 2) * min(max(support, _LEAST_SUPPORT), 1), 4)

    def _objects(
        self, perception: Tensors, size: tuple[int, int], floor: float
    ) -> list[DetectedObject]:
        names = self._vocabulary.attributes
        boxes = (perception["boxes"].astype(float) * (size * 2)).round(2)
        # Suppressed boxes score 0, and one that lay outside the picture has no area.
        kept = (perception["scores"] > floor) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        return [
            DetectedObject(
                self._vocabulary.labels[label],
                round(score, 4),
                tuple(box),
                [*_surest(attributes, names, self._tuning.min_attribute_score, _MAX_ATTRIBUTES)],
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
