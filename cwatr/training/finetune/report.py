"""What a fine-tuning has changed, on pictures that it held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from tabulate import tabulate

from cwatr.data.samples import Sample
from cwatr.evaluation.detection import average_precision
from cwatr.evaluation.report import captioned, cider_of_each
from cwatr.training.finetune.subjects import Subject

_GAIN = 0.05  # less may be chance
_GOOD = 0.5
_MANY_ALARMS = 0.25
_ROWS = 20


class Scores(NamedTuple):
    recall: float | None  # of the pictures with the subject, the share whose caption says it
    false_alarms: float | None  # the same, of the pictures without it
    ap50: float | None

    @property
    def naming(self) -> float | None:
        """0 for a word that is said at random."""
        return None if self.recall is None else self.recall - (self.false_alarms or 0)


class Row(NamedTuple):
    label: str
    pictures: int
    before: Scores
    after: Scores


@dataclass(frozen=True)
class Report:
    pictures: int
    held_out: bool  # or else they were trained on
    rows: list[Row]
    cider: tuple[float, float] | None  # where the pictures have captions

    @classmethod
    def of(
        cls,
        truth: Sequence[Sample],
        before: Sequence[Sample],
        after: Sequence[Sample],
        subjects: Sequence[Subject],
        held_out: bool,
    ) -> "Report":
        rows = [
            Row(x.label, count, _scores(x, before, truth), _scores(x, after, truth))
            for x in subjects
            if (count := sum(map(x.is_shown, truth)))
        ]
        old, new = (captioned([*zip(said, truth, strict=True)]) for said in (before, after))
        cider = (fmean(cider_of_each(old)), fmean(cider_of_each(new))) if old else None
        return cls(len(truth), held_out, rows, cider)

    @property
    def has_failed(self) -> bool:
        """No subject is named or boxed either well, or better than before."""
        pairs = [
            (getattr(row.before, measure), after)
            for row in self.rows
            for measure in ("naming", "ap50")
            if (after := getattr(row.after, measure)) is not None
        ]
        return bool(pairs) and all(new < min(_GOOD, old + _GAIN) for old, new in pairs)

    def advice(self) -> list[str]:
        rows, lines = self.rows[:_ROWS], []
        for labels, text in (
            (
                [x.label for x in rows if (x.after.recall or 0) < _GOOD],
                "Captions seldom say {}: add pictures in which it is the main subject.",
            ),
            (
                [x.label for x in rows if (x.after.false_alarms or 0) > _MANY_ALARMS],
                "Captions say {} too often: add pictures of what it is mistaken for.",
            ),
            (
                [x.label for x in rows if x.after.ap50 is not None and x.after.ap50 < _GOOD],
                "Boxes often miss {}: label every one in each picture, add pictures, and crop "
                "those in which it is small.",
            ),
        ):
            lines += [text.format(", ".join(map(repr, labels)))] if labels else []
        if any(row.after.false_alarms is None for row in rows):
            lines.append("To measure false alarms, add pictures without the subject.")
        return lines

    def __str__(self) -> str:
        kind = "held-out pictures" if self.held_out else "training pictures, which flatters it"
        lines = [f"Before -> after, on {self.pictures} {kind}:"]
        cells = [
            [row.label, row.pictures, *map(_change, row.before, row.after, ("%", "%", ""))]
            for row in self.rows[:_ROWS]
        ]
        if cells:
            headers = ["subject", "pictures", "in the caption", "false alarms", "AP50"]
            lines.append(tabulate(cells, headers, "plain", disable_numparse=True))
        if self.cider:
            lines.append(f"CIDEr {_change(*self.cider, '')}")
        return "\n".join([*lines, *self.advice()])


def _scores(subject: Subject, said: Sequence[Sample], truth: Sequence[Sample]) -> Scores:
    pairs = [*zip(said, truth, strict=True)]

    def share(shown: bool) -> float | None:
        says = [subject.is_said(x.captions[0]) for x, t in pairs if subject.is_shown(t) == shown]
        return fmean(says) if says else None

    boxed = [(x.instances, t.instances) for x, t in pairs if t.boxed]
    wanted = [[x for x in true if x.label == subject.label] for _, true in boxed]
    has_boxes = any(not x.crowd for each in wanted for x in each)
    ap50 = average_precision([found for found, _ in boxed], wanted)[1] if has_boxes else None
    return Scores(share(True), share(False), ap50)


def _change(before: float | None, after: float | None, unit: str) -> str:
    if before is None or after is None:
        return "-"
    return f"{100 * before:.0f}{unit} -> {100 * after:.0f}{unit}"
