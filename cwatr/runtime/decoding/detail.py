"""Detail on demand: a bias towards or against the attribute words that a picture supports."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.tables import Support
from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text.english import GROUP_OF, SPELLINGS, attribute_of
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.tuning import Tuning


class Detail:
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning) -> None:
        self._size, self._tuning = len(vocabulary.words), tuning
        tokens = vocabulary.find([*GROUP_OF, *SPELLINGS])
        named = {t: name for t in tokens if (name := attribute_of(vocabulary.words[t]))}
        self._tokens, names = np.array([*named], int), np.array([*named.values()], str)[:, None]
        kinds = {"colour": 0, "action": 2}
        of_each = [kinds.get(GROUP_OF[name], 1) for name in named.values()]
        self._ranges = {name: np.array(level)[of_each].T for name, level in tuning.details.items()}
        # [attribute words, outputs]. "wearing red" supports nothing: as no colour may stand before
        # a person, the bonus would go to some other noun.
        self._attributes = Support(names == np.array(vocabulary.attributes, str))
        supporting = [
            (i, name) for i, x in enumerate(vocabulary.keywords) if (name := attribute_of(x))
        ]
        supporting = [(i, name) for i, name in supporting if GROUP_OF[name] != "colour"]
        self._keyword_columns = np.array([column for column, _ in supporting], int)
        self._keywords = Support(names == np.array([name for _, name in supporting], str))

    def bias(self, perception: Tensors, count: int, detail: str) -> NDArray[np.float32]:
        """[count, words]"""
        tuning, objects = self._tuning, self._tuning.detail_objects
        sure = (perception["scores"][:count, :objects, None] / tuning.detail_object_score).clip(
            max=1
        )
        attributes = (perception["attribute_scores"][:count, :objects] * sure).max(axis=1)
        support = self._attributes.best(attributes)
        if self._keyword_columns.size:
            keywords = perception["keyword_scores"][:count, self._keyword_columns]
            keywords = keywords / tuning.detail_keyword_score
            support = np.maximum(support, self._keywords.best(keywords))
        least, most = self._ranges[detail]
        bias = np.zeros((count, self._size), np.float32)
        bias[:, self._tokens] = least + (most - least) * support.clip(max=1)
        return bias
