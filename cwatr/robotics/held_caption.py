"""Keep a caption while it fits. Only words are compared, so no model's scores come into it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cwatr.data.samples import iou
from cwatr.runtime.output.results import DetectedObject, Mention, Result
from cwatr.runtime.text.english import STOP_WORDS, attribute_of, split_words

MEMORY = 10  # results after which even a word that nothing bears out changes the caption
_PATIENCE = 3  # results, for a word that tags, objects or attributes bear out
_FILLERS = STOP_WORDS - {"two", "three", "four"}


class _Evidence(NamedTuple):
    result: Result
    said: frozenset[str]  # the caption's words, and the labels of the sure boxes that it mentions
    seen: frozenset[str]  # the words of tags, and of the sure objects and their attributes

    @classmethod
    def of(cls, result: Result, threshold: float) -> "_Evidence":
        said = [result.text or str(result.reason), *(x.label for x in result.mentions if x.objects)]
        sure = [found for found in result.objects if found.score > threshold]
        seen = [*result.tags, *(text for x in sure for text in (x.label, *x.attributes))]
        return cls(result, _words(said), _words(seen))


def _words(texts: Sequence[str]) -> frozenset[str]:
    words = split_words(" ".join(texts))
    return frozenset(attribute_of(word) or word for word in words if word not in _FILLERS)


class HeldCaption:
    """Starts with a result's caption."""

    def __init__(self, result: Result, threshold: float) -> None:
        self._threshold = threshold
        self._recent: deque[_Evidence] = deque(maxlen=MEMORY)
        self._adopt(_Evidence.of(result, threshold))

    def offer(self, result: Result, is_urgent: bool = False) -> None:
        """Weigh a later frame's own caption. If urgent, any word may differ for two results."""
        self._recent.append(_Evidence.of(result, self._threshold))
        checks = [(2, True)] if is_urgent else [(_PATIENCE, False), (MEMORY, True)]
        for count, any_word in checks:
            last = list(self._recent)[-count:]
            if len(last) == count and self._disagrees(last, any_word):
                self._adopt(max(reversed(last), key=lambda one: _agreement(one, last)))
                return

    def applied_to(self, result: Result, detections: Sequence[DetectedObject]) -> Result:
        """Its mentions point to the objects of `result`, or else to a faint detection's box."""
        held, mentions = self._held.result, list[Mention]()
        free = list(range(len(result.objects)))
        for number, mention in enumerate(held.mentions):
            linked = [index for index in free if result.objects[index].label == mention.label]
            boxes = [result.objects[index].box for index in linked] or [
                x.box
                for x in detections
                if x.label == mention.label and all(x.box != other.box for other in mentions)
            ]
            if not boxes:
                continue
            best = max(range(len(boxes)), key=lambda i: iou(boxes[i], self._boxes[number]))
            self._boxes[number] = boxes[best]
            others = linked[:best] + linked[best + 1 :] if len(mention.objects) > 1 else []
            linked = linked[best : best + 1] + others
            free = [index for index in free if index not in linked]
            mentions.append(replace(mention, box=boxes[best], objects=linked))
        caption = {name: getattr(held, name) for name in ("text", "score", "captions", "reason")}
        return replace(result, mentions=mentions, **caption)

    def _disagrees(self, last: Sequence[_Evidence], any_word: bool) -> bool:
        held = self._held
        new = frozenset.intersection(*(each.said for each in last)) - held.said
        lost = held.said.difference(*(each.said | each.seen for each in last))
        if any_word:
            return bool(new or lost)
        return bool((new - held.seen) & last[-1].seen or lost & held.seen)

    def _adopt(self, evidence: _Evidence) -> None:
        self._held = evidence
        self._boxes = [mention.box for mention in evidence.result.mentions]
        self._recent.clear()


def _agreement(one: _Evidence, others: Sequence[_Evidence]) -> float:
    return sum(len(one.said & x.said) / max(1, len(one.said | x.said)) for x in others)
