"""Follow objects from frame to frame by the overlap of their boxes.

As in ByteTrack, only a sure box starts a track, and a faint one continues it. Boxes are padded
before they are compared, so that a track survives a low frame rate.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from cwatr.data.samples import iou
from cwatr.robotics.debounce import Debounced
from cwatr.runtime.output.results import Box, DetectedObject

FAINT = 0.5  # of `min_object_score`: the score down to which a track is followed
_CLEAR = 0.2  # of the way from `min_object_score` to 1: a box above it appears sooner
_TO_APPEAR, _TO_GO = 3, 5  # results in a row
_TO_GO_UNMOVED = 20  # while the picture stays as it is, a missing box is most likely noise
_PADDING = 0.4  # of a box's width and height, on each side
_LEAST_OVERLAP, _LEAST_FAINT_OVERLAP, _SAME_BOX = 0.2, 0.4, 0.7
_MAX_ATTRIBUTES = 3

Shift = tuple[float, float]


class Tracked(NamedTuple):
    objects: dict[int, DetectedObject]  # by the index of the detection that gave each its box
    appeared: list[DetectedObject]
    gone: list[DetectedObject]  # as they were last seen


class _Track:
    def __init__(self, found: DetectedObject) -> None:
        self.found, self.attributes = found, Debounced(found.attributes)
        self.sightings = 0.0
        self.misses = 0
        self._carried = found.box  # the last box, moved with the camera
        self._velocity: Shift = (0, 0)
        self._unseen = 0  # frames since `found`

    def predict(self, shift: Shift) -> list[Box]:
        """It stood still in the picture, or stood still in the world, or kept moving."""
        self._unseen += 1
        self._carried = _moved(self._carried, shift)
        onward = self._velocity[0] * self._unseen, self._velocity[1] * self._unseen
        boxes = {self.found.box, self._carried, _moved(self.found.box, onward)}
        return [_padded(box) for box in boxes]

    def follow(self, found: DetectedObject, is_unmoved: bool) -> None:
        old, new = self.found.box, found.box
        across, down = ((new[i] + new[i + 2] - old[i] - old[i + 2]) / 2 for i in (0, 1))
        self._velocity = across / self._unseen, down / self._unseen
        self._carried, self._unseen = new, 0
        if not is_unmoved:
            self.attributes.update(found.attributes)
        attributes = self.attributes.words[:_MAX_ATTRIBUTES]
        self.found = replace(self.found, score=found.score, box=new, attributes=attributes)


class Tracker:
    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._ids = itertools.count(1)

    @property
    def is_settled(self) -> bool:
        """Nothing is about to appear or to go."""
        return all(not x.misses if x.found.track else not x.sightings for x in self._tracks)

    def clear(self) -> list[DetectedObject]:
        """End every track. No id is used again."""
        tracks, self._tracks = self._tracks, []
        return [track.found for track in tracks if track.found.track]

    def update(
        self,
        detections: Sequence[DetectedObject],
        threshold: float,
        shift: Shift = (0, 0),
        *,
        at_once: bool = False,
        is_unmoved: bool = False,
    ) -> Tracked:
        """`detections` come surest first. With `at_once`, they alone decide what is there."""
        usable = {
            index: found
            for index, found in enumerate(detections)
            if found.score > threshold or not (at_once or _is_second_label(index, detections))
        }
        matches = self._match(usable, threshold, shift, any_label=not at_once)
        for track, index in matches.items():
            track.follow(usable.pop(index), is_unmoved)
        for index, found in usable.items():
            if found.score > threshold:
                self._tracks.append(track := _Track(found))
                matches[track] = index
        tracked, kept = Tracked({}, [], []), []
        patience = 1 if at_once else _TO_GO_UNMOVED if is_unmoved else _TO_GO
        for track in self._tracks:
            seen = detections[matches[track]] if track in matches else None
            score = seen.score if seen and seen.label == track.found.label else 0
            track.misses = 0 if score else track.misses + 1
            if not track.found.track:
                if score <= threshold:
                    continue
                if score > threshold + _CLEAR * (1 - threshold):
                    track.sightings += 1 if is_unmoved else _TO_APPEAR / 2
                else:
                    track.sightings = 0 if is_unmoved else track.sightings + 1
                if at_once or track.sightings >= _TO_APPEAR:
                    track.found = replace(track.found, track=next(self._ids))
                    tracked.appeared.append(track.found)
            elif track.misses >= patience:
                tracked.gone.append(track.found)
                continue
            kept.append(track)
            if track.found.track and seen:
                tracked.objects[matches[track]] = track.found
        self._tracks = kept
        return tracked

    def _match(
        self, usable: dict[int, DetectedObject], threshold: float, shift: Shift, any_label: bool
    ) -> dict[_Track, int]:
        """Greedy, best pair first. A track keeps its very box when the label wavers."""
        padded = {index: _padded(found.box) for index, found in usable.items()}
        pairs = []
        for track in self._tracks:
            expected, has_id = track.predict(shift), bool(track.found.track)
            for index, found in usable.items():
                is_sure = found.score > threshold
                if found.label == track.found.label:
                    overlap = max(iou(box, padded[index]) for box in expected)
                    if overlap > (_LEAST_OVERLAP if is_sure else _LEAST_FAINT_OVERLAP):
                        pairs.append((overlap + 0.2 * has_id + 0.1 * is_sure, track, index))
                elif any_label and has_id and iou(track.found.box, found.box) > _SAME_BOX:
                    pairs.append((0.1 * is_sure, track, index))
        matches: dict[_Track, int] = {}
        for _, track, index in sorted(pairs, key=lambda pair: -pair[0]):
            if track not in matches and index not in matches.values():
                matches[track] = index
        return matches


def _is_second_label(index: int, detections: Sequence[DetectedObject]) -> bool:
    return any(iou(detections[index].box, surer.box) > _SAME_BOX for surer in detections[:index])


def _moved(box: Box, shift: Shift) -> Box:
    return box[0] + shift[0], box[1] + shift[1], box[2] + shift[0], box[3] + shift[1]


def _padded(box: Box) -> Box:
    across, down = _PADDING * (box[2] - box[0]), _PADDING * (box[3] - box[1])
    return box[0] - across, box[1] - down, box[2] + across, box[3] + down
