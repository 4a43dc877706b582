"""Steady captions, tracks and events."""

from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from cwatr import DetectedObject, Result, UsageError
from cwatr.robotics import Stream
from cwatr.robotics.held_caption import MEMORY, HeldCaption
from cwatr.robotics.tracks import Tracker
from cwatr.robotics.views import View
from cwatr.runtime.output.results import Mention
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.pipeline import Pipeline
from tests.scenes import hunting, noisy, shaking, with_newcomer


@pytest.fixture(scope="module")
def scenes(photos):
    return {name: Image.open(x).convert("RGB").resize((320, 240)) for name, x in photos.items()}


def updates_for(captioner, frames, **options):
    with Stream(captioner, **options) as stream:
        return [stream.submit(frame) or stream.wait(60) for frame in frames]


def labels(objects):
    return [found.label for found in objects]


@pytest.mark.parametrize(("camera", "most_runs"), [(noisy, 1), (shaking, 12), (hunting, 1)])
def test_a_still_scene_is_decoded_once(captioner, scenes, camera, most_runs, monkeypatch):
    requests, run = [], Pipeline.run
    monkeypatch.setattr(Pipeline, "run", lambda *given: requests.append(given[2]) or run(*given))
    updates = updates_for(captioner, camera(scenes["coffee"], 12))
    assert len({update.result.text for update in updates}) == 1
    assert sum(not request.objects_only for request in requests) == 1
    assert len(requests) <= most_runs
    assert not any(update.gone for update in updates)


def test_boxes_and_mentions_move_with_the_picture(captioner, scenes):
    frames = list(shaking(scenes["astronaut"], 4))
    for frame, update in zip(frames, updates_for(captioner, frames), strict=True):
        result = update.result
        person = next(found for found in result.objects if found.track == 1)
        assert (person.label, person.box) == ("person", captioner.detect(frame).objects[0].box)
        assert result.mentions[0].box == result.objects[result.mentions[0].objects[0]].box


def test_a_cut_ends_every_track_but_one_black_frame_does_not(captioner, scenes):
    cat, black = scenes["cat"], Image.new("RGB", (320, 240))
    first, lost, back, cut = updates_for(captioner, [cat, black, cat, scenes["motorcycle"]])
    assert (lost.result.reason, lost.result.objects, lost.gone) == ("black", [], [])
    assert (back.result, back.appeared) == (first.result, [])
    assert cut.result == captioner.caption(scenes["motorcycle"])
    assert (labels(cut.gone), cut.appeared) == (["cat"], cut.result.objects)
    assert min(found.track for found in cut.appeared) > cut.gone[0].track


def test_a_cut_inside_a_border_that_stays(captioner, scenes):
    def framed(name):
        both = scenes["camera"].copy()
        both.paste(scenes[name].resize((272, 204)), (24, 18))
        return both

    updates = updates_for(captioner, map(framed, ["cat", "motorcycle", "motorcycle"]))
    assert "motorcycle" in updates[2].result.text
    assert "motorcycle" in labels(updates[2].result.objects)


def test_a_newcomer_appears_within_three_results_and_then_goes(captioner, scenes):
    empty, both = scenes["rocket"], with_newcomer(scenes["rocket"], scenes["astronaut"])
    updates = updates_for(captioner, chain(noisy(empty, 2), noisy(both, 3), noisy(empty, 5)))
    (person,) = (x for update in updates[2:5] for x in update.appeared if x.label == "person")
    assert [x.track for x in updates[-1].gone if x.label == "person"] == [person.track]
    assert not any(update.unchanged and (update.appeared or update.gone) for update in updates)


def test_without_steadiness_each_result_is_the_models_own(captioner, scenes):
    frames = list(shaking(scenes["coffee"], 4))
    updates = updates_for(captioner, frames, steady=False)
    assert [update.result for update in updates] == list(map(captioner.caption, frames))
    assert updates[-1].result.objects[0].track in {found.track for found in updates[0].appeared}


def test_controls_change_on_a_scene_that_does_not(captioner, scenes):
    with Stream(captioner, banned="white") as stream:
        stream.submit(scenes["cat"])
        assert labels(stream.wait(60).appeared) == ["cat"]
        with pytest.raises(UsageError, match="detail"):
            stream.configure(detail="lavish")
        stream.configure(required="sleeping", min_object_score=0.99)
        stream.submit(scenes["cat"])
        update = stream.wait(60)
    controls = {"banned": "white", "required": "sleeping", "min_object_score": 0.99}
    assert update.result == captioner.caption(scenes["cat"], **controls)
    assert labels(update.gone) == ["cat"]


def test_a_slow_reader_misses_no_event(captioner, scenes):
    every, frames = [], [scenes["motorcycle"], scenes["motorcycle"]]

    def feed(update):
        every.append(update)
        stream.submit(frames.pop()) if frames else stream.close()

    stream = Stream(captioner, feed)
    stream.submit(scenes["cat"])
    stream._thread.join(60)
    (update,) = stream
    assert update.appeared == [found for each in every for found in each.appeared]
    assert (labels(update.gone), update.unchanged, every[-1].unchanged) == (["cat"], False, True)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.filter(ImageFilter.GaussianBlur(10)),
        lambda x: x.point(lambda level: level // 4),
        lambda x: x.rotate(0, translate=(60, 0)),
        lambda x: x.paste("lime", (100, 100, 120, 120)) or x,
    ],
    ids=["focus", "darkness", "pan", "a small light"],
)
def test_what_is_more_than_a_shake(scenes, change):
    before, after = (scenes["motorcycle"], change(scenes["motorcycle"].copy()))
    assert not View(read_frame(after, 196)).shows_same_scene(View(read_frame(before, 196)))


@pytest.mark.parametrize("gain", [0.7, 1.3])
def test_exposure_repeats_a_result_but_hides_no_change(scenes, gain):
    def repeats(picture, gain):
        exposed = picture.point(lambda level: min(255, round(level * gain)))
        before, after = (View(read_frame(x, 196)) for x in (scene, exposed))
        return after.repeats_but_for_exposure(before)

    scene, lit = scenes["motorcycle"], scenes["motorcycle"].copy()
    lit.paste("lime", (100, 100, 110, 110))
    assert repeats(scene, gain)
    assert not repeats(scene, gain**3)
    assert not repeats(lit, gain)
    assert not repeats(scene.rotate(0, translate=(3, 0)), gain)


def box(label, score, left=0.0, side=40.0):
    return DetectedObject(label, score, (left, 0.0, left + side, side), [])


def follow(frames, **options):
    tracker = Tracker()
    return [tracker.update(frame, 0.3, **options) for frame in frames]


@given(st.lists(st.floats(0.16, 0.44), min_size=40, max_size=40))
def test_a_score_that_hovers_at_the_threshold_appears_at_most_once(scores):
    steps = follow([box("cup", score)] for score in scores)
    assert sum(len(step.appeared) for step in steps) <= 1
    assert not any(step.gone for step in steps)
    shown = [bool(step.objects) for step in steps]
    assert shown == sorted(shown)


@given(st.integers(0, 2**32 - 1))
def test_events_account_for_every_object(seed):
    random, present, ever = np.random.default_rng(seed), set(), set()
    frames = (
        [box(str(random.integers(2)), x, random.integers(4) * 30) for x in sorted(scores)[::-1]]
        for scores in random.uniform(0.15, 0.7, (30, 3))
    )
    for step in follow(frames):
        new, old = ({found.track for found in event} for event in (step.appeared, step.gone))
        assert new.isdisjoint(ever)
        assert old <= present
        present, ever = (present | new) - old, ever | new
        ids = [found.track for found in step.objects.values()]
        assert len(ids) == len(present.intersection(ids))


def test_ids_follow_objects_that_pass_each_other_and_hide_for_a_moment():
    frames = [[box("car", 0.9, 25 * n), box("car", 0.8, 310 - 25 * n)] for n in range(12)]
    frames[6:8] = [frame[:1] for frame in frames[6:8]]
    steps = follow(frames)
    assert [(x.track, x.box[0]) for x in steps[-1].objects.values()] == [(1, 275), (2, 35)]
    assert not any(step.gone for step in steps)


def test_a_track_survives_a_jolt_of_the_camera():
    tracker = Tracker()
    tracker.update([box("cup", 0.9, 0), box("cup", 0.8, 100)], 0.3, at_once=True)
    step = tracker.update([box("cup", 0.9, 90), box("cup", 0.8, 190)], 0.3, (90, 0))
    assert [found.track for found in step.objects.values()] == [1, 2]


def test_a_label_may_waver_but_not_stay_wrong():
    steps = follow([box(x, 0.8)] for x in ["car", "car", "truck", "truck", "car", *["truck"] * 7])
    assert [labels(step.objects.values()) for step in steps[1:9]] == [["car"]] * 8
    assert [x.label for step in steps for x in step.gone + step.appeared] == ["car", "car", "truck"]


def said(text, tags=""):
    return Result(text, 0.5, tags.split(), [], (99, 99))


def texts_held(first, *later):
    held = HeldCaption(first, 0.3)
    return [held.offer(result) or held.applied_to(result, []).text for result in later]


def test_paraphrases_leave_the_caption_alone():
    ways = [said(f"a man {way}", "man") for way in ("in a room", "standing", "by a wall")]
    assert set(texts_held(ways[0], *ways * 9)) == {"a man in a room"}


@pytest.mark.parametrize(("tags", "results"), [(True, 3), (False, MEMORY)])
def test_a_word_that_stays_changes_it_and_sooner_if_it_is_seen(tags, results):
    before, after = (said(f"a {x} light", x * tags) for x in ("red", "green"))
    texts = [before.text, *texts_held(before, *[after] * 12)]
    assert [n for n, (a, b) in enumerate(pairwise(texts), 1) if a != b] == [results]


def test_a_plural_mention_takes_in_a_new_member():
    dogs = [box("dog", 0.9, left) for left in (0, 50, 100)]
    first = replace(said("dogs"), mentions=[Mention("dogs", 0, 4, "dog", dogs[1].box, [1, 0])])
    (mention,) = HeldCaption(first, 0.3).applied_to(replace(first, objects=dogs), dogs).mentions
    assert mention.objects == [1, 0, 2]
