"""The search's bias on words: the detail asked for, and doubt of objects that have no box."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.detail import Detail
from cwatr.runtime.decoding.name_bias import NameBias
from cwatr.runtime.decoding.tables import Support
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text import english
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.tuning import Tuning


class WordBias:
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning) -> None:
        self._tuning, self._label_classes = tuning, vocabulary.label_classes
        self._names = NameBias(vocabulary, tuning) if vocabulary.lexicon else None
        self._detail, classes = Detail(vocabulary, tuning), vocabulary.classes
        nouns = Nouns(classes, (), english.LOOSE_SYNONYMS)
        # "an orange bus" and "a baby elephant" need no orange and no person.
        modifiers = english.ALSO_MODIFIERS & {*english.PEOPLE, *english.COLOURS}
        names = [name for name in nouns.class_of if name not in modifiers]
        named = {t: name for name in names for t in vocabulary.find([name, *forms_of(name)])}
        self._tokens = np.array([*named], int)
        # [classes + 1, tokens]: a hot dog's box also allows "dog", and a box of no class nothing.
        allows = np.array(
            [
                [nouns.class_of[name] == label or name in words for name in named.values()]
                for label, words in ((x, split_words(x)) for x in (*classes, ""))
            ],
            bool,
        )
        self._allows, self._classes = Support(allows.T), len(allows)

    def __call__(self, perception: Tensors, count: int, detail: str) -> NDArray[np.float32]:
        """[count, words]"""
        bias = self._detail.bias(perception, count, detail)
        classes = self._label_classes[perception["labels"][:count]]
        surest = np.zeros((count, self._classes), np.float32)  # each class's best box
        np.maximum.at(surest, (np.arange(count)[:, None], classes), perception["scores"][:count])
        best = self._allows.best(surest)
        lacking = (1 - best / self._tuning.doubt_free_score).clip(min=0)
        bias[:, self._tokens] -= self._tuning.doubt * lacking
        if self._names:
            self._names.add(bias, perception)
        return bias
