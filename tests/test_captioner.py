"""The shipped weights, through the runtime, on real photographs."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageCms

from cwatr import BatchError, Captioner, PictureError
from cwatr.runtime.errors import UsageError
from cwatr.runtime.text import english


@pytest.mark.parametrize(
    ("photo", "words", "labels"),
    [
        ("cat", {"cat", "kitten"}, {"cat"}),
        ("coffee", {"coffee", "cup"}, {"spoon"}),  # test_models.py checks the cup, free of INT8
        ("motorcycle", {"motorcycle"}, {"motorcycle"}),
        ("astronaut", {"woman", "man", "person"}, {"person"}),
        ("camera", {"man", "person"}, {"person"}),
    ],
)
def test_photographs_are_captioned_sensibly(captioner, photos, photo, words, labels):
    result = captioner.caption(photos[photo])
    assert words & set(result.text.split())
    assert 4 <= len(result.text.split()) <= 20
    assert 0 < result.score < 1
    assert words & set(result.tags)
    assert labels & {found.label for found in result.objects[:2]}
    for x0, y0, x1, y1 in (found.box for found in result.objects):
        assert 0 <= x0 < x1 <= result.size[0]
        assert 0 <= y0 < y1 <= result.size[1]


def test_colour_comes_from_the_pixels(captioner, photos):
    red = np.asarray(Image.open(photos["motorcycle"]).convert("RGB"))
    for pixels, colour in ((red, "red"), (red[..., ::-1], "blue")):
        result = captioner.caption(pixels)
        assert colour in result.objects[0].attributes


def test_people_get_no_colour(captioner, photos):
    for result in captioner.caption_batch([photos["astronaut"], photos["camera"]]):
        people = [found for found in result.objects if found.label == "person"]
        assert people
        for name in (name for found in people for name in found.attributes):
            assert english.GROUP_OF[name] in english.PERSON_GROUPS
    assert english.ORIGIN_WORDS.isdisjoint(captioner.bundle.vocabulary.words)
    assert len(captioner.bundle.vocabulary.attributes) >= 100


@pytest.mark.parametrize("left", [0, 1500])
def test_an_object_at_the_edge_of_a_wide_frame_is_found(captioner, photos, left):
    frame = Image.new("RGB", (1920, 720), (150, 150, 140))
    frame.paste(Image.open(photos["motorcycle"]).resize((420, 300)), (left, 300))
    found = captioner.caption(frame).objects[0]
    assert found.label == "motorcycle"
    np.testing.assert_allclose(found.box, (left, 300, left + 420, 600), atol=90)


def test_every_kind_of_input_gives_one_result(captioner, photos):
    path = photos["rocket"]
    image = Image.open(path)
    profile = io.BytesIO(image.info["icc_profile"])  # Adobe RGB, but an array is sRGB
    srgb = ImageCms.profileToProfile(Image.open(path), profile, ImageCms.createProfile("sRGB"))
    others = [str(path), path.read_bytes(), image, np.asarray(srgb)]
    assert [captioner.caption(each) for each in others] == [captioner.caption(path)] * 4
    assert captioner.caption_batch([Image.open(path)] * 4) == [captioner.caption(path)] * 4


@pytest.mark.parametrize("beams", [1, 3, 8])
def test_alone_and_in_a_batch_alike(captioner, photos, beams):
    paths = list(photos.values())
    alone = [captioner.caption(path, beams=beams) for path in paths]
    assert captioner.caption_batch(paths, beams=beams) == alone
    assert captioner.caption_batch(reversed(paths), beams=beams) == alone[::-1]


def test_threads_share_a_captioner(captioner, photos):
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(captioner.caption, photos.values()))
    assert together == captioner.caption_batch(photos.values())


def test_a_generator_may_reuse_its_buffer(captioner, photos):
    frames = [np.asarray(Image.open(p).convert("RGB").resize((320, 240))) for p in photos.values()]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert captioner.caption_batch(camera()) == captioner.caption_batch(np.stack(frames))


def test_a_bad_picture_loses_no_other(captioner, photos):
    with pytest.raises(BatchError, match=r"absent\.jpg.*1 of 3") as caught:
        captioner.caption_batch([photos["cat"], "absent.jpg", photos["coffee"]])
    first, error, last = caught.value.results
    assert isinstance(error, PictureError)
    assert [first, last] == captioner.caption_batch([photos["cat"], photos["coffee"]])
    assert captioner.caption_batch([]) == []


@pytest.mark.parametrize(
    "options",
    [{"beams": 0}, {"beams": 2.5}, {"device": "tpu"}, {"device": "cpu", "precision": "fp16"}],
)
def test_wrong_options_are_refused(bundle, options):
    with pytest.raises(UsageError):
        Captioner.load(bundle.folder, **options)
