"""From each frame of a camera to a steady result and its events, running the model sparingly."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cwatr.robotics.debounce import Debounced
from cwatr.robotics.held_caption import MEMORY, HeldCaption
from cwatr.robotics.tracks import FAINT, Tracked, Tracker
from cwatr.robotics.views import Motion, View
from cwatr.runtime.output.results import UNSURE, DetectedObject, Result
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request

_MAX_TAGS = 10


class Report(NamedTuple):
    result: Result
    unchanged: bool
    appeared: list[DetectedObject]
    gone: list[DetectedObject]


class _Observation(NamedTuple):
    view: View
    request: Request
    result: Result  # the model's own, with faint objects


class Scene:
    """Without `steady`, results are the model's own, and tracks only add ids and events."""

    def __init__(
        self, run: Callable[[Frame, Request], Result], steady: bool, skip_unchanged: bool
    ) -> None:
        self._run, self._steady, self._skips = run, steady, steady or skip_unchanged
        self._tracker, self._tags = Tracker(), Debounced()
        self._caption: HeldCaption | None = None
        self._observed: _Observation | None = None  # the last frame that the model ran on
        self._previous: _Observation | None = None  # the last that was not empty
        self._anchor: View | None = None  # the frame at which the scene last changed
        self._unsettled = 0  # results for which that change may still alter the caption
        self._was_large = False
        self._result: Result | None = None

    def update(self, frame: Frame, request: Request) -> Report:
        view, earlier, previous = View(frame), self._observed, self._previous
        reusable = self._skips and earlier and earlier.request is request
        repeated = earlier if earlier and reusable and self._repeats(view, earlier.view) else None
        motion = view.motion_since(previous.view) if previous and not repeated else Motion()
        is_fresh = motion.is_cut or not previous or previous.request is not request
        has_changed = not repeated and not (self._anchor and view.shows_same_scene(self._anchor))
        is_unmoved = not (is_fresh or has_changed or self._unsettled)
        if repeated and self._result and is_unmoved and self._tracker.is_settled:
            return self._report(
                replace(self._result, source=frame.source), Tracked({}, [], []), True
            )
        if repeated:
            observed = repeated
        else:
            objects_only = request.objects_only or (self._steady and is_unmoved)
            faint = FAINT * request.min_object_score
            own = self._run(frame, replace(request, objects_only=objects_only, faint_score=faint))
            self._observed = observed = _Observation(view, request, own)
        own, threshold = replace(observed.result, source=frame.source), request.min_object_score
        if own.reason not in (None, UNSURE):  # after one lost frame, all goes on as before
            return self._report(own, self._tracker.update([], threshold), bool(repeated))

        self._previous = observed
        if is_fresh or has_changed:
            self._anchor, self._unsettled = view, 0 if is_fresh else MEMORY
        self._unsettled = max(0, self._unsettled - 1)
        gone = self._tracker.clear() if motion.is_cut else []
        tracked = self._tracker.update(
            own.objects, threshold, motion.shift, at_once=is_fresh, is_unmoved=is_unmoved
        )
        tracked.gone.extend(gone)
        if not self._steady:
            return self._report(_with_ids(own, tracked, threshold), tracked, bool(repeated))

        if is_fresh:
            self._caption, self._tags = HeldCaption(own, threshold), Debounced(own.tags)
        assert self._caption
        if not (is_fresh or is_unmoved):
            self._caption.offer(own, is_urgent=self._was_large)
            self._tags.update(own.tags)
        self._was_large = motion.is_large
        objects = [found for _, found in sorted(tracked.objects.items())]
        result = replace(own, objects=objects, tags=self._tags.words[:_MAX_TAGS])
        return self._report(self._caption.applied_to(result, own.objects), tracked, bool(repeated))

    def _repeats(self, view: View, earlier: View) -> bool:
        return view.repeats(earlier) or (self._steady and view.repeats_but_for_exposure(earlier))

    def _report(self, result: Result, tracked: Tracked, is_repeat: bool) -> Report:
        earlier, events = self._result, tracked.appeared or tracked.gone
        if earlier and is_repeat and not events and result == earlier:
            return Report(earlier if result.source == earlier.source else result, True, [], [])
        self._result = result
        return Report(result, False, tracked.appeared, tracked.gone)


def _with_ids(result: Result, tracked: Tracked, threshold: float) -> Result:
    ids = {index: found.track for index, found in tracked.objects.items()}
    sure = [found for found in result.objects if found.score > threshold]
    return replace(result, objects=[replace(x, track=ids.get(i)) for i, x in enumerate(sure)])
