import pytest

from cwatr.data.phrases import clean_caption, mentions
from cwatr.data.samples import Instance, Region, Sample
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.labels import labelled_boxes
from cwatr.training.data.vocabulary import mine_nouns

CLASSES = ["person", "dog", "hot dog", "bus", "horse", "cat"]
NOUNS = Nouns(CLASSES, "bus busy dog horse plate".split())


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A big black and white dog.", {"dog": {"large", "black", "white"}}),
        ("Two red buses parked outside", {"bus": {"red", "parked"}}),
        ("The bus is yellow", {"bus": {"yellow"}}),
        ("A man riding horses", {"person": {"riding"}, "horse": set()}),
        ("A tall white man in a red jacket", {"person": {"wearing red"}}),
        ("A woman on a brown horse", {"person": set(), "horse": {"brown"}}),
        ("Small hot dogs and a gray kitten", {"hot dog": {"small"}, "cat": {"grey"}}),
    ],
)
def test_attributes_go_to_their_nouns(caption, expected):
    assert mentions(split_words(caption), NOUNS) == expected


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("An Asian woman and a black man", "a woman and a man"),
        ("A Muslim elder in a white shirt", "an elder in a white shirt"),
        ("A black dog", "a black dog"),
    ],
)
def test_captions_lose_guesses_about_people(caption, expected):
    assert clean_caption(caption) == expected.split()


def test_a_colour_on_a_persons_box_is_clothing_or_nothing():
    box = (0.1, 0.1, 0.5, 0.9)
    regions = [Region(box, ("black",), ()), Region(box, (), ("red shirt",))]
    sample = Sample("1", "a.jpg", True, [], [Instance("person", box)], regions)
    assert [each.attributes for each in labelled_boxes(sample, NOUNS)] == [{"wearing red"}]


def test_mined_nouns_are_singular_and_no_verbs():
    captions = ["a plate topped with rice", "two plates on a table", "the table is topped with it"]
    assert set(mine_nouns(map(split_words, captions), NOUNS)) == {"plate", "rice", "table"}
