"""The search's bias on words: the detail asked for, and doubt of objects that have no box."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.detail import Detail
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary

_DOUBT = 3.0  # off the log-probability of a class's name, if it has no box at all
_ENOUGH = 0.2  # a box of this score removes the doubt


class WordBias:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._detail, classes = Detail(vocabulary), vocabulary.classes
        nouns = Nouns(classes, vocabulary.words, english.LOOSE_SYNONYMS)
        # "an orange bus" and "a baby elephant" need no orange and no person.
        modifiers = english.ALSO_MODIFIERS & {*english.PEOPLE, *english.COLOURS}
        names = [name for name in nouns.class_of if name not in modifiers]
        named = {
            t: name for name in names for t in vocabulary.find([name, *english.forms_of(name)])
        }
        self._tokens = np.array([*named], int)
        # [classes, tokens]: a hot dog's box also allows "dog".
        self._allows = np.array(
            [
                [nouns.class_of[name] == label or name in words for name in named.values()]
                for label, words in zip(classes, map(split_words, classes), strict=True)
            ]
        )

    def __call__(self, perception: Tensors, count: int, detail: str) -> NDArray[np.float32]:
        """[count, words]"""
        bias = self._detail.bias(perception, count, detail)
        best = (
            self._allows[perception["labels"][:count]] * perception["scores"][:count, :, None]
        ).max(axis=1)
        bias[:, self._tokens] -= _DOUBT * (1 - best / _ENOUGH).clip(min=0)
        return bias
