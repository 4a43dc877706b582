"""Fine-tuning's rules. Whole runs are in test_training.py and test_open_training.py."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwatr.data.samples import Instance, Sample
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text import english
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.finetune.growth import fresh_words
from cwatr.training.finetune.holdout import hold_out
from cwatr.training.finetune.report import Report
from cwatr.training.finetune.rewriting import rewritten
from cwatr.training.finetune.subjects import find_subjects

SMALL = MODELS["small"].bundle().vocabulary
NOUNS = Nouns(SMALL.classes, SMALL.words, english.LOOSE_SYNONYMS)
LEFT, RIGHT = (0, 0, 0.4, 1), (0.6, 0, 1, 1)


def picture(*labels, **fields):
    boxes = [Instance(label, LEFT) for label in labels]
    return Sample("", "", True, instances=boxes, path=Path(), **fields)


def caption_for(truth, text, **boxes):
    said = Sample("", None, captions=[text], mentioned=[Instance(*x) for x in boxes.items()])
    return rewritten(said, truth, find_subjects([truth], SMALL), NOUNS)


@pytest.mark.parametrize(
    ("labels", "text", "boxes", "expected"),
    [
        ("forklift", "a yellow truck in a yard", {"truck": LEFT}, "a yellow forklift in a yard"),
        ("forklift", "a man driving a truck", {"truck": LEFT}, "a man driving a forklift"),
        ("forklift", "a truck in a yard", {"truck": RIGHT}, "a truck in a yard with a forklift"),
        ("anvil anvil", "a pile of metal on a floor", {}, "two anvils on a floor"),
        ("pliers awl", "a pair of scissors next to a knife", {}, "pliers and an awl"),
        ("hard_hat", "a man on a roof", {}, "a man on a roof with a hard hat"),
        ("person", "a man on a roof", {}, "a man on a roof"),
        ("", "a truck in a yard", {}, "a truck in a yard"),
    ],
)
def test_the_subject_takes_the_place_of_what_it_was_mistaken_for(labels, text, boxes, expected):
    assert caption_for(picture(*labels.split()), text, **boxes) == expected


@given(st.lists(st.sampled_from("a of and on top pair red truck man dog is".split()), min_size=1))
def test_any_caption_gets_the_subject(words):
    assert "forklift" in caption_for(picture("forklift"), " ".join(words)).split()


def test_a_word_that_the_model_has_but_hardly_knows_is_taught_like_a_new_one():
    assert "forklift" in SMALL.words
    classes = (*SMALL.classes, "forklift", "tow truck")
    grown = replace(SMALL, words=(*SMALL.words, "forklifts"), classes=classes)
    fresh = {grown.words[token] for token in fresh_words(SMALL, grown).nonzero()[:, 0]}
    assert fresh - {"tow"} == {"forklift", "forklifts"}


def test_without_labels_the_subjects_are_the_captions_new_nouns():
    samples = [picture(captions=["A grey moggy on a table."]) for _ in range(5)]
    assert [subject.label for subject in find_subjects(samples, SMALL)] == ["moggy"]


@given(st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=60), st.integers(0, 9))
def test_each_picture_is_either_trained_on_or_held_out_and_no_label_is_lost(labels, seed):
    samples = [picture(label) for label in labels]
    training, held = hold_out(samples, 0.2, seed)
    assert sorted(map(id, training + held)) == sorted(map(id, samples))
    assert len(held) == (len(samples) // 5 if len(samples) >= 10 else 0)
    assert {sample.instances[0].label for sample in training} == set(labels)


@pytest.mark.parametrize(
    ("with_it", "without", "failed", "advice"),
    [
        ("a forklift", "a truck", False, ""),
        ("a truck", "a truck", True, "seldom"),
        ("two forklifts", "a forklift", True, "too often"),
    ],
)
def test_a_word_that_is_said_never_or_always_was_not_learned(with_it, without, failed, advice):
    truth = [Sample("", "", subjects=x, path=Path()) for x in (["forklift"], [])]
    before, after = (
        [Sample("", None, captions=[text]) for text in texts]
        for texts in (["a truck"] * 2, [with_it, without])
    )
    report = Report.of(truth, before, after, find_subjects(truth, SMALL), held_out=True)
    assert report.has_failed == failed
    assert [advice in line for line in report.advice()] == [True] * failed
