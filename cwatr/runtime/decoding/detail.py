"""Detail on demand: a bias towards or against the attribute words that a picture supports."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text.english import GROUP_OF, attribute_of
from cwatr.runtime.text.vocabulary import Vocabulary


class Level(NamedTuple):
    """Added to a word's log-probability: for no support at all, and for full support."""

    colour: tuple[float, float]
    adjective: tuple[float, float]
    action: tuple[float, float]


DETAILS = {
    "plain": Level((-4.5, -4.5), (-4, -4), (-2.5, -2.5)),
    "normal": Level((-1, 1.5), (0, 0), (0, 0)),
    "rich": Level((-1, 6), (0, 4), (0, 0)),
}
DEFAULT_DETAIL = "normal"
_OBJECTS = 6  # the surest ones lend their attributes
_SURE_OBJECT, _SURE_KEYWORD = 0.4, 0.08


class Detail:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._size = len(vocabulary.words)
        named = {t: name for t, word in enumerate(vocabulary.words) if (name := attribute_of(word))}
        self._tokens, names = np.array([*named], int), np.array([*named.values()], str)[:, None]
        kinds = {"colour": 0, "action": 2}
        of_each = [kinds.get(GROUP_OF[name], 1) for name in named.values()]
        self._ranges = {name: np.array(level)[of_each].T for name, level in DETAILS.items()}
        # [attribute words, outputs]. "wearing red" supports nothing: as no colour may stand before
        # a person, the bonus would go to some other noun.
        self._attributes = names == np.array(vocabulary.attributes, str)
        supporting = [
            (i, name) for i, x in enumerate(vocabulary.keywords) if (name := attribute_of(x))
        ]
        supporting = [(i, name) for i, name in supporting if GROUP_OF[name] != "colour"]
        self._keyword_columns = [column for column, _ in supporting]
        self._keywords = names == np.array([name for _, name in supporting], str)

    def bias(self, perception: Tensors, count: int, detail: str) -> NDArray[np.float32]:
        """[count, words]"""
        sure = (perception["scores"][:count, :_OBJECTS, None] / _SURE_OBJECT).clip(max=1)
        attributes = (perception["attribute_scores"][:count, :_OBJECTS] * sure).max(axis=1)
        support = (attributes[:, None] * self._attributes).max(axis=2, initial=0)
        if self._keyword_columns:
            keywords = perception["keyword_scores"][:count, self._keyword_columns] / _SURE_KEYWORD
            support = np.maximum(support, (keywords[:, None] * self._keywords).max(axis=2))
        least, most = self._ranges[detail]
        bias = np.zeros((count, self._size), np.float32)
        bias[:, self._tokens] = least + (most - least) * support.clip(max=1)
        return bias
