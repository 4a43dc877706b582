"""What a caller gets for a picture."""

from dataclasses import dataclass, field
from typing import Any

Box = tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels of the upright picture

MIN_OBJECT_SCORE = 0.3
UNSURE = "unsure"  # the `reason` of a caption below `min_score`; its score and objects stay


@dataclass(frozen=True)
class DetectedObject:
    label: str
    score: float
    box: Box
    attributes: list[str]  # surest first
    track: int | None = field(default=None, compare=False)  # a stream's id for it, across frames


@dataclass(frozen=True)
class Mention:
    """A phrase of the caption, `text[start:end]`, and the box that it speaks of."""

    text: str
    start: int
    end: int
    label: str
    box: Box
    objects: list[int]  # indices into `Result.objects`: several for a plural, none for a faint box


@dataclass(frozen=True)
class Caption:
    text: str
    score: float


@dataclass(frozen=True)
class Result:
    text: str
    score: float
    tags: list[str]
    objects: list[DetectedObject]
    size: tuple[int, int]  # width and height of the upright picture
    source: str | None = field(default=None, compare=False)  # the path, if it was a file
    keywords: dict[str, float] = field(default_factory=dict)  # most distinctive first
    mentions: list[Mention] = field(default_factory=list)
    captions: list[Caption] = field(default_factory=list)  # the n best; the first is `text`
    reason: str | None = None  # why `text` is empty: "black", "blank", "noise" or "unsure"
    embedding: list[float] | None = field(default=None, repr=False)  # if asked for; of unit length

    def to_dict(self) -> dict[str, Any]:
        """The record that `cwatr caption --json` prints."""
        parts = ("objects", "mentions", "captions")
        nested = {name: [dict(vars(each)) for each in getattr(self, name)] for name in parts}
        for found in nested["objects"]:
            if found["track"] is None:  # only a stream has tracks
                del found["track"]
        record = {"source": self.source} | vars(self) | nested
        if self.embedding is None:
            del record["embedding"]
        return record
