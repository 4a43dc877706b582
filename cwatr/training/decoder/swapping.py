"""Teach the decoder names that no caption has, by swapping them into captions and contexts.

"A zebra grazing in a field" becomes "an okapi grazing in a field", and the picture's embedding
moves from the one name's towards the other's. The tagger then gives the tags that a real okapi
would get. That also teaches each name's article and plural.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from cwatr.models.context import Context
from cwatr.models.open_model import OpenModel
from cwatr.runtime.text import english
from cwatr.runtime.text.lexicon import Name
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.decoder.contexts import Example

Words = list[str]

_LONGEST = 3  # words in a caption's name
_FEWEST_HOSTS = 4  # examples of a name, for it to be swapped out
_CLOSENESS = 0.09  # the softmax temperature on the likeness of a name and its host
_HOST_RANK = 4  # the host must be among this many of the picture's best tags, or their kin
_RELABELLED = 0.7  # in the other swaps, the detector has taken the thing for a class of its own
_LEFT_ALONE = ("dog", "cat", "person")  # a breed is a guess, and belongs in the tags
_AFTER_NAME = english.STOP_WORDS | {"sits", "stands", "lies", "lays", "looks", "walks", "rests"}
_NOT_FOR_MASS = ("a", "an", "one")
_HOSTS_OF = {"material": "object", "graphic": "object"}  # other categories host their own


@dataclass(frozen=True)
class Swap:
    example: Example
    host: int  # places in the lexicon
    name: int


class Swapper:
    def __init__(self, model: OpenModel, examples: Sequence[Example], tags: Tensor) -> None:
        """`tags` [pictures, N] holds each picture's best names."""
        self._model, self._vocabulary = model, model.vocabulary
        names = self._vocabulary.lexicon
        self._directions = F.normalize(model.tagger.table())
        labels = {x: number for number, x in reversed([*enumerate(self._vocabulary.labels)])}
        self._labels = torch.tensor([labels[name.text] for name in names])
        lineage = model.tagger.lineage[tags[:, :_HOST_RANK]].flatten(1).tolist()
        hosts: dict[int, list[Example]] = defaultdict(list)
        for example in examples:
            by_host: dict[int, list[Words]] = defaultdict(list)
            for words in example.captions:
                for rank, (host, _, _) in enumerate(_heads(words, self._vocabulary)):
                    if not rank if example.borrowed else host in lineage[example.pictures[0]]:
                        by_host[host].append(words)
            for host, captions in by_host.items():
                hosts[host].append(replace(example, captions=captions))
        self._hosts = {
            host: each
            for host, each in hosts.items()
            if len(each) >= _FEWEST_HOSTS and names[host].category not in ("person", "graphic")
        }
        self._host_names = np.array([*self._hosts], int)
        self._odds, self.weights = self._host_odds(names)

    def _host_odds(self, names: Sequence[Name]) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Running totals [lexicon, hosts] of the hosts' chances, and each name's weight."""
        likeness = (self._directions @ self._directions[[*self._hosts]].T).cpu().numpy()
        wanted = np.array([_HOSTS_OF.get(name.category, name.category) for name in names])
        counted = np.array([bool(name.plural) for name in names])
        fits = wanted[:, None] == wanted[self._host_names]
        fits &= counted[self._host_names] | ~counted[:, None]  # "some broccoli", not "some pear"
        sizes = np.sqrt([len(each) for each in self._hosts.values()])
        odds = (np.exp(likeness.clip(max=0.6) / _CLOSENESS) * sizes * fits).cumsum(axis=1)
        lineage = self._model.tagger.lineage.cpu().numpy()
        left_alone = [self._vocabulary.name_places.get(name, -1) for name in _LEFT_ALONE]
        weights = 1 + 1.5 * self._model.tagger.listed.cpu().numpy().astype(float)
        weights *= [{"graphic": 6, "animal": 1.5}.get(name.category, 1) for name in names]
        weights *= fits.any(axis=1) & ~np.isin(lineage, left_alone).any(axis=1)
        return odds.astype(np.float32), weights

    def draw(self, name: int, random: np.random.Generator) -> Swap:
        odds = self._odds[name]
        host = int(self._host_names[odds.searchsorted(random.random() * odds[-1] * 0.999999)])
        examples = self._hosts[host]
        return Swap(examples[random.integers(len(examples))], host, name)

    def shift(self, context: Context, swaps: Mapping[int, Swap]) -> None:
        """Move those rows' embeddings from the host's name to the new one, and relabel boxes."""
        model, classes = self._model, self._vocabulary.classes
        width = model.config.backbone.width
        gain, mean = model.standardize.gain[-width:], model.standardize.mean[-width:]
        rows, hosts, names = torch.tensor([(row, x.host, x.name) for row, x in swaps.items()]).T
        old, new = self._directions[hosts, None], self._directions[names, None]  # [N, 1, width]

        def between(low: float, high: float) -> Tensor:
            return torch.empty(len(rows), 1, 1).uniform_(low, high)

        picture = context.scene[rows, :1, -width:] / gain + mean - model.tagger.mean_picture
        moved = picture * between(0.6, 1)  # a close-up shows less of its surroundings
        moved = moved - between(0.7, 1.1) * (moved @ old.mT).relu() * old
        moved = moved + (between(0.19, 0.32) - moved @ new.mT).relu() * new
        context.scene[rows, :1, -width:] += (moved - picture) * gain
        for features in (context.scene[:, 1:, -width:], context.regions[..., -width:]):
            features[rows] += ((features[rows] / gain) @ old.mT).relu() * (new - old) * gain
        boxed = context.labels[rows] == self._labels[hosts, None]
        boxed &= between(0, 1)[:, 0] < _RELABELLED
        context.labels[rows] = torch.where(
            boxed, len(classes) + names[:, None], context.labels[rows]
        )

    def captions(self, swap: Swap, best: int) -> list[Words]:
        """With `best`, the name that the tagger put first, in the host's place."""
        name = self._vocabulary.lexicon[best]
        if name.category == "graphic":  # the decoder knows nothing more of such a picture
            return [[*[english.article(name.text)] * bool(name.plural), *name.text.split()]]
        return [
            _swapped(words, swap.host, name, self._vocabulary) for words in swap.example.captions
        ]


def _heads(words: Words, vocabulary: Vocabulary) -> list[tuple[int, int, int]]:
    """The names that end a noun phrase, each with its start and end: in "a train station", one."""
    heads, start = [], 0
    while start < len(words):
        ends = range(min(start + _LONGEST, len(words)), start, -1)
        places = ((vocabulary.name_places.get(" ".join(words[start:end])), end) for end in ends)
        place, end = next(((p, end) for p, end in places if p is not None), (None, start + 1))
        after = words[end] if end < len(words) else "in"
        closes = after in _AFTER_NAME or after.endswith(("ing", "ed"))
        if (
            place is not None
            and closes
            and after != "of"
            and not english.attribute_of(words[start])
        ):
            heads.append((place, start, end))
        start = end
    return heads


def _swapped(words: Words, host: int, name: Name, vocabulary: Vocabulary) -> Words:
    old, result = vocabulary.lexicon[host], list(words)
    for place, start, end in reversed(_heads(words, vocabulary)):
        if place != host:
            continue
        said = " ".join(words[start:end])
        opening = start
        while opening and words[opening - 1] not in english.STOP_WORDS:
            opening -= 1
        determiner = words[opening - 1] if opening else ""
        plural = said == old.plural and (said != old.text or determiner not in ("a", "an", "the"))
        # "A passenger train" has nothing to pass on to a hovercraft; "a red train" has.
        if determiner in english.DETERMINERS:
            result[opening:end] = filter(english.attribute_of, words[opening:start])
            start = end = opening + sum(map(bool, map(english.attribute_of, words[opening:start])))
        result[start:end] = (name.plural if plural and name.plural else name.text).split()
        if determiner in _NOT_FOR_MASS and not name.plural:
            del result[opening - 1]
        elif determiner in ("a", "an"):
            result[opening - 1] = english.article(result[opening])
    return result
