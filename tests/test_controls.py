"""Detail, grounding, required and banned words, and frames that show nothing."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from cwatr import Captioner, DetectedObject, ModelError, UsageError, draw
from cwatr.evaluation.language import attribute_words
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines import cores
from cwatr.runtime.options import Controls, resolve
from cwatr.runtime.output.mentions import Grounding
from cwatr.runtime.pictures.blank import why_blank
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import BUNDLE
from cwatr.runtime.text.english import STOP_WORDS
from cwatr.runtime.tuning import Tuning


def test_rich_names_more_attributes_than_plain(captioner, photos):
    counts = [
        sum(
            len(attribute_words(x.text.split()))
            for x in captioner.caption_batch(photos.values(), detail=detail)
        )
        for detail in ("plain", "normal", "rich")
    ]
    assert counts == sorted(counts)
    assert counts[2] >= max(2 * counts[0], len(photos))


def test_only_objects_without_a_box_are_doubted(bundle):
    names = bundle.vocabulary
    perception = {
        "labels": np.array([[names.classes.index(x) for x in ("hot dog", "couch", "cat")]]),
        "scores": np.array([[0.9, 0.5, 0.1]]),
        "attribute_scores": np.zeros((1, 3, len(names.attributes))),
        "keyword_scores": np.zeros((1, len(names.keywords))),
    }
    bias = WordBias(names, Tuning())(perception, 1, "normal")[
        0, names.find("dog sofa beach kittens men".split())
    ]
    assert bias.tolist() == [0, 0, 0, -1.5, -3]


def test_keywords_are_whole_words_with_scores(captioner, photos):
    keywords = captioner.caption(photos["motorcycle"]).keywords
    assert next(iter(keywords)) == "motorcycle"
    assert list(keywords.values()) == sorted(keywords.values(), reverse=True)
    assert STOP_WORDS.isdisjoint(captioner.bundle.vocabulary.keywords)


def test_required_banned_length_and_n_best(captioner, photos):
    photo = photos["motorcycle"]
    assert " wooden floor " in f" {captioner.caption(photo, required=['Wooden floor']).text} "
    assert "a orange" not in captioner.caption(photos["cat"], required="orange").text
    assert "motorcycle" not in captioner.caption(photo, banned="motorcycle").text
    assert 2 <= len(captioner.caption(photo, max_words=4).text.split()) <= 4
    result = captioner.caption(photo, n_best=5)
    assert len({caption.text for caption in result.captions}) == 5
    assert (result.captions[0].text, result.captions[0].score) == (result.text, result.score)
    assert sorted(result.captions, key=lambda caption: -caption.score) == result.captions


@pytest.mark.parametrize(
    ("controls", "cause"),
    [
        ({"required": "xylophonist"}, "does not know the required word 'xylophonist'"),
        ({"required": "red dogs", "banned": "dog"}, "both required and banned"),
        ({"required": "a red dog", "max_words": 2}, "do not fit"),
        ({"banned": ["..."]}, "takes words"),
        ({"detail": "verbose"}, "detail must be"),
        ({"n_best": 9}, "n_best"),
        ({"required": "a black man"}, "a person's colour"),
        ({"min_score": float("nan")}, "min_score"),
    ],
)
def test_impossible_controls_are_refused(captioner, photos, controls, cause):
    with pytest.raises(UsageError, match=cause):
        captioner.caption(photos["cat"], **controls)


def test_a_mention_has_its_span_its_box_and_its_colour(captioner, photos):
    result = captioner.caption(photos["motorcycle"])
    mention = result.mentions[0]
    assert result.text[mention.start : mention.end] == mention.text
    assert mention.text.endswith("motorcycle")
    assert result.objects[mention.objects[0]].box == mention.box
    is_ink = (np.asarray(draw(photos["motorcycle"], result)) == (255, 209, 102)).all(-1)
    assert is_ink[: result.size[1]].any()  # its box
    assert is_ink[result.size[1] :].any()  # its words


def test_phrases_take_the_boxes_that_fit_them(bundle):
    found = [
        ("car", 0.9, "blue"),
        ("car", 0.8, "red"),
        ("dog", 0.7, ""),
        ("dog", 0.6, ""),
        ("person", 0.2, ""),
    ]
    objects = [
        DetectedObject(x, score, (i, 0, i + 9, 9), [colour])
        for i, (x, score, colour) in enumerate(found)
    ]
    text = "a man riding an orange and red taxi past two puppies a hot dog and a car"
    mentions = Grounding(bundle.vocabulary, 0.12)(text, objects, shown=4)
    assert [(m.text, m.box[0], m.objects) for m in mentions] == [
        ("a man", 4, []),
        ("an orange and red taxi", 1, [1]),
        ("two puppies", 2, [2, 3]),
        ("a car", 0, [0]),
    ]


@pytest.mark.parametrize(
    ("text", "label", "boxes"),
    [
        ("two wine glasses", "wine glass", [0, 1]),
        ("three sheep", "sheep", [0, 1]),
        ("a herd of sheep", "sheep", [0, 1]),
        ("a white sheep", "sheep", [0]),
        ("a pair of scissors", "scissors", [0]),
        ("a bus stop", "bus", []),
    ],
)
def test_a_plural_takes_every_box(bundle, text, label, boxes):
    objects = [DetectedObject(label, score, (0, 0, 9, 9), []) for score in (0.9, 0.8)]
    mentions = Grounding(bundle.vocabulary, 0.12)(text, objects, shown=2)
    assert [index for mention in mentions for index in mention.objects] == boxes


def test_a_ban_takes_in_an_irregular_plural(bundle):
    request = Request.of(bundle, resolve(Controls, {"banned": "mouse"}))
    assert "mice" in bundle.vocabulary.decode(request.rules.constraints.banned_tokens).split()


@pytest.mark.parametrize("text", ["a brown baby bear", "a white pitcher of milk", "side by side"])
def test_the_shipped_graph_allows_a_right_phrase(captioner, photos, text):
    result = captioner.caption(photos["cat"], required=text)
    assert text in result.text
    assert result.score > 0  # a broken rule would leave none


def test_a_manifest_tunes_its_model(bundle_copy, captioner, photos):
    def tuned(**tuning):
        BUNDLE.write(bundle_copy, manifest | {"tuning": tuning})
        return Captioner.load(bundle_copy, device="cpu").caption(photos["motorcycle"])

    manifest = {k: v for k, v in BUNDLE.read(bundle_copy).items() if k != "checksum"}
    usual = captioner.caption(photos["motorcycle"])
    assert tuned() == usual
    assert "red" not in usual.text
    other = tuned(min_tag_score=1.1, details={"normal": {"colour": [0, 9]}})
    assert (other.tags, "red" in other.text, other.objects) == ([], True, usual.objects)
    with pytest.raises(ModelError, match="tuning"):
        tuned(from_a_later_version=1)


@given(st.integers(0, 2**32), st.integers(0, 255), st.sampled_from([0, 2, 10, 80]), st.booleans())
def test_flat_and_noisy_frames_show_nothing(seed, level, noise, as_jpeg):
    random = np.random.default_rng(seed)
    height, width = random.integers(64, 500, 2)
    vignette = (
        1 - 0.3 * np.linspace(-1, 1, height)[:, None] ** 2 - 0.3 * np.linspace(-1, 1, width) ** 2
    )
    pixels = level * vignette[..., None] + random.normal(0, noise, (height, width, 3))
    picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    if as_jpeg:
        picture.save(data := io.BytesIO(), "JPEG", quality=80)
        picture = data.getvalue()
    assert why_blank(read_frame(picture, 196).pixels, (width, height))


def test_a_sensors_banding_is_noise():
    random = np.random.default_rng(0)
    rows = 100 + random.normal(0, 20, (480, 1, 1)) + random.normal(0, 5, (480, 640, 3))
    assert why_blank(read_frame(rows.astype(np.uint8), 196).pixels, (640, 480)) == "noise"


def test_an_empty_frame_says_why_and_keeps_its_place(captioner, photos):
    noise = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)
    results = captioner.caption_batch([noise * 0, photos["cat"], noise * 0 + 200, noise])
    assert [result.reason for result in results] == ["black", None, "blank", "noise"]
    assert (results[3].text, results[3].score, results[3].objects, results[3].tags) == (
        "",
        0,
        [],
        [],
    )


def test_faint_scenes_are_still_captioned(captioner, photos):
    cat = Image.open(photos["cat"])
    sky = Image.new("RGB", (640, 480), "skyblue")
    ImageDraw.Draw(sky).ellipse((300, 200, 312, 206), "black")
    faint = [
        cat.point(lambda x: x // 12),
        cat.point(lambda x: 190 + x // 6),
        cat.filter(ImageFilter.GaussianBlur(5)),
    ]
    assert all("cat" in result.text.split() for result in captioner.caption_batch(faint))
    assert captioner.caption(sky).text
    assert captioner.caption(photos["cat"].with_name("page.png")).text  # print is no noise


def test_objects_without_a_caption(captioner, photos):
    found, whole = captioner.detect(photos["cat"]), captioner.caption(photos["cat"])
    assert (found.text, found.objects, found.tags) == ("", whole.objects, whole.tags)


def test_a_long_batch_gives_the_results_of_single_calls(bundle, captioner, photos):
    results = Captioner.load(bundle.folder, device="cpu", threads=2).caption_batch(
        [*photos.values()] * 3
    )
    assert results == [captioner.caption(path) for path in photos.values()] * 3


def test_an_unsure_caption_comes_back_empty(bundle, captioner, photos):
    whole = captioner.caption(photos["cat"], n_best=3)
    assert captioner.caption(photos["cat"], n_best=3, min_score=whole.score).captions == [
        caption for caption in whole.captions if caption.score == whole.score
    ]
    strict = Captioner.load(bundle.folder, device="cpu", n_best=3, min_score=whole.score + 0.01)
    empty = replace(whole, text="", captions=[], mentions=[], reason="unsure")
    assert strict.caption(photos["cat"]) == empty
    assert strict.caption(photos["cat"], min_score=0) == whole
    assert strict.detect(photos["cat"]).reason is None


def test_a_misspelled_or_misplaced_option_is_refused(captioner, photos):
    for name in ("bannned", "device"):
        with pytest.raises(TypeError, match=name):
            captioner.caption(photos["cat"], **{name: "cpu"})


def test_closing_lets_a_batch_finish(bundle, captioner, photos):
    with Captioner.load(bundle.folder, device="cpu", threads=2) as closing:
        results = closing.caption_each([photos["rocket"]] * 12)
        first = next(results)
    assert [first, *results] == [captioner.caption(photos["rocket"])] * 12


FORKING = """
import os, signal, sys
from cwatr import Captioner
captioner = Captioner.load(sys.argv[1], device="cpu", threads=2)
expected = captioner.caption(sys.argv[2]).text
if not os.fork():
    signal.alarm(30)
    texts = {result.text for result in captioner.caption_batch(sys.argv[2:] * 10)}
    captioner.close()
    sys.exit(texts != {expected})
sys.exit(os.wait()[1] != 0 or captioner.caption(sys.argv[2]).text != expected)
"""


def test_a_forked_child_captions_and_exits(bundle, photos):
    subprocess.run([sys.executable, "-c", FORKING, bundle.folder, photos["rocket"]], check=True)


def test_a_closed_captioner_says_so(bundle, photos):
    with Captioner.load(bundle.folder, device="cpu") as captioner:
        captioner.warm_up()
    with pytest.raises(UsageError, match="closed"):
        captioner.caption(photos["cat"])


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (
            "0::/robot/node",
            {"robot/cpu.max": "250000 100000", "robot/node/cpu.max": "max 100000"},
            2,
        ),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("0::/", {}, 6),
    ],
)
def test_threads_follow_a_containers_quota(membership, files, expected, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(6), raising=False)
    assert cores.default_threads() == expected
