"""The search's bias on words: the detail asked for, and doubt of objects that have no box."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.detail import Detail
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.tuning import Tuning


class WordBias:
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning) -> None:
        self._tuning = tuning
        self._detail, classes = Detail(vocabulary, tuning), vocabulary.classes
        nouns = Nouns(classes, (), english.LOOSE_SYNONYMS)
        # "an orange bus" and "a baby elephant" need no orange and no person.
        modifiers = english.ALSO_MODIFIERS & {*english.PEOPLE, *english.COLOURS}
        names = [name for name in nouns.class_of if name not in modifiers]
        named = {t: name for name in names for t in vocabulary.find([name, *forms_of(name)])}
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
        labels, scores = perception["labels"][:count], perception["scores"][:count, :, None]
        best = (self._allows[labels] * scores).max(axis=1)
        lacking = (1 - best / self._tuning.doubt_free_score).clip(min=0)
        bias[:, self._tokens] -= self._tuning.doubt * lacking
        return bias
