from dataclasses import replace
from types import SimpleNamespace

import pytest

from cwatr.data.samples import Sample
from cwatr.training.decoder.contexts import Example
from cwatr.training.decoder.reward import Aims, Reward


@pytest.mark.parametrize(
    ("reference", "said", "wrong"),
    [
        ("an orange cat on a bed", "a black and white cat", 2),
        ("a black cat on a bed", "a black and white cat", 1),
        ("a black cat on a bed", "a black wooden bed", 0),
        ("a cat on a bed", "a black and white cat", 0),
    ],
)
def test_a_colour_costs_only_where_the_references_name_others(reference, said, wrong):
    vocabulary = SimpleNamespace(classes=("cat", "bed"))
    corpus = SimpleNamespace(vocabulary=vocabulary, pictures=[Sample("1", None)], texts=[])
    example = Example([reference.split()], [0], borrowed=False, colours={})
    without, with_cost = (
        Reward(corpus, [example], aims)([said.split()], example, 0)[0]
        for aims in (Aims(), replace(Aims(), wrong_colour=-1))
    )
    assert without - with_cost == pytest.approx(wrong)
