"""The word rules that the search, the mentions and the training labels share."""

import pytest
import torch

from cwatr.data.phrases import clean_caption
from cwatr.evaluation.chair import Chair
from cwatr.export.plurals import table_lines
from cwatr.models.decoding import WordDecoder
from cwatr.runtime.text.inflection import TABLE, forms_of, singular_of
from cwatr.runtime.text.vocabulary import SPECIAL_WORDS, Vocabulary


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


@pytest.mark.parametrize(
    ("word", "allowed", "hidden"),
    [
        ("brown", ["baby", "pitcher", "bear", "baby carriage"], ["man", "young", "tennis player"]),
        ("navy blue", ["flag"], ["man", "baby boy"]),
        ("american", ["flag", "bear"], ["man", "tourist", "tennis player", "[END]"]),
    ],
)
def test_the_step_graph_hides_only_what_labels_a_person(word, allowed, hidden):
    words = tuple(dict.fromkeys([*SPECIAL_WORDS, word, *allowed, *hidden]))
    vocabulary = Vocabulary(words, (), (), (), ())
    (bias,) = WordDecoder(vocabulary).rules(torch.tensor(vocabulary.find([word])))
    assert (bias[vocabulary.find(allowed)] == 0).all()
    assert (bias[vocabulary.find(hidden)] < -1e3).all()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("a bus stop", []),
        ("a bus at a bus stop by train tracks", ["bus"]),
        ("a bus stops", ["bus"]),
        (
            "two buses stop",
            [
                "bus",
            ],
        ),
        ("a dog and a man stand by a dog bed", ["dog", "person"]),
        ("two wine glasses and two mice", ["wine glass", "mouse"]),
        ("a man in glasses", ["person"]),
    ],
)
def test_the_objects_that_a_caption_names(text, named):
    assert (
        Chair(["bus", "train", "dog", "person", "wine glass", "mouse"]).named(text.split()) == named
    )


@pytest.mark.parametrize(
    "pair",
    ["mouse mice", "goose geese", "scarf scarves", "tomato tomatoes", "bus buses", "pony ponies"],
)
def test_plurals_both_ways(pair):
    singular, plural = pair.split()
    assert plural in forms_of(singular)
    assert singular_of(plural, {singular, "buse"}) == singular


def test_the_table_of_plurals_is_what_the_library_gives():
    lines = TABLE.read_text().splitlines(keepends=True)
    assert list(table_lines([*(line.split()[0] for line in lines), "cat", "box"])) == lines
