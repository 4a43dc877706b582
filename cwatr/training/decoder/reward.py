"""What self-critical training aims at: CIDEr, true attributes, and no absent object."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from cwatr.evaluation.captions import Cider
from cwatr.evaluation.chair import Chair
from cwatr.evaluation.language import attribute_words, repeats_phrase
from cwatr.models import forking
from cwatr.runtime.text.english import GROUP_OF
from cwatr.runtime.text.vocabulary import END, SPECIAL_WORDS
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Example
from cwatr.training.decoder.style import stock_cost
from cwatr.training.engine.devices import on_gpu

_ABSENT_OBJECT, _REPEAT = -0.25, -0.3
_STOP = SPECIAL_WORDS[END]  # scored as a word, or "with a" would be a cheap way to end


@dataclass(frozen=True)
class Aims:
    # For an attribute that a reference names, and for one that none does. CIDEr alone would teach
    # it to name none, as most references leave them out.
    colour: tuple[float, float] = (0.2, -0.03)
    adjective: tuple[float, float] = (0.12, 0.0)
    # For a colour where the references name only others. Or every cat would be "black and white",
    # which has two chances to be right.
    wrong_colour: float = 0.0
    borrowed_weight: float = 0.4
    stock: float = 0.0  # for a stock phrase that no reference has


class Reward:
    def __init__(self, corpus: Corpus, examples: Sequence[Example], aims: Aims) -> None:
        # A lone caption would make every n-gram look rarer than it is among several.
        most = max(len(example.captions) for example in examples)
        self._cider = Cider(
            [_references(e) for e in examples if 2 * len(e.captions) > min(most, 5)]
        )
        self._chair, self._pictures = Chair(corpus.vocabulary.classes), corpus.pictures
        self._aims, self._texts = aims, corpus.texts

    def __call__(self, drawn: list[list[str]], example: Example, picture: int) -> list[float]:
        rewards = self._cider.scores([[*words, _STOP] for words in drawn], _references(example))
        true = {name for words in example.captions for name in attribute_words(words)}
        has_colour = any(GROUP_OF[name] == "colour" for name in true)
        sample = self._pictures[picture] if example.text is None else self._texts[example.text]
        present = self._chair.present(sample)
        present.update(label for words in example.captions for label in self._chair.named(words))
        for index, words in enumerate(drawn):
            for name in sorted(set(attribute_words(words))):
                if GROUP_OF[name] != "action":
                    is_colour = GROUP_OF[name] == "colour"
                    right, other = self._aims.colour if is_colour else self._aims.adjective
                    other += self._aims.wrong_colour * (is_colour and has_colour)
                    rewards[index] += right if name in true else other
            absent = sample.boxed and not present.issuperset(self._chair.named(words))
            rewards[index] += _ABSENT_OBJECT * absent + _REPEAT * repeats_phrase(words)
            rewards[index] += self._aims.stock * stock_cost(words, example.captions)
        return rewards


def _references(example: Example) -> list[list[str]]:
    return [[*words, _STOP] for words in example.captions]


def mapped(reward: Reward) -> Callable[..., Iterator[list[float]]]:
    """`map` of the reward. One core would keep a GPU waiting, so there it runs on all of them."""
    if not on_gpu():
        return partial(map, reward)
    pool = forking.pool_for(reward, torch.get_num_threads())
    return partial(pool.map, forking.call, chunksize=8)
