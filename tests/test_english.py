"""The word rules that the search, the mentions and the training labels share."""

import pytest

from cwatr.data.phrases import clean_caption


@pytest.mark.parametrize(
    "caption",
    [
        "an american flag",
        "chinese food",
        "a man eating at an indian restaurant with friends",
        "an african elephant and a fat cat",
        "a brown baby bear",
        "a white pitcher of milk",
    ],
)
def test_things_keep_their_origin_and_colour(caption):
    assert clean_caption(caption) == caption.split()


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("an african american tourist", "a tourist"),
        ("the cook is chinese", "the cook is"),
        ("an indian restaurant worker", "a restaurant worker"),
        ("a white baby with a bear", "a baby with a bear"),
        ("a black pitcher throws", "a pitcher throws"),
        ("a black asian male", "a male"),
    ],
)
def test_people_lose_theirs(caption, expected):
    assert clean_caption(caption) == expected.split()
