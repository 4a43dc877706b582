"""Distinctive-attribute extraction (Kim et al. 2018, equations 11 to 17)."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from nltk.stem.porter import PorterStemmer
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cwatr.data.phrases import clean_caption
from cwatr.runtime.text.english import STOP_WORDS

_stem = cache(PorterStemmer().stem)


def content_words(caption: str) -> list[str]:
    words = (word.removesuffix("'s") for word in clean_caption(caption))
    return [word for word in words if len(word) > 1 and word not in STOP_WORDS]


class Documents:
    """A picture's captions are one document. A term is a stem, or a word if `stem` is off."""

    def __init__(self, pictures: Sequence[Sequence[str]], stem: bool) -> None:
        self.term = _stem if stem else str
        words = [
            [word for text in captions for word in content_words(text)] for captions in pictures
        ]
        self._uses = Counter(word for each in words for word in each)
        self._counts = [Counter(map(self.term, each)) for each in words]
        self._captions = [len(captions) for captions in pictures]
        self._pictures_with = Counter(term for counts in self._counts for term in counts)

    def idf(self, word: str) -> float:
        return math.log((len(self._counts) + 1) / (self._pictures_with[self.term(word)] + 1)) + 1

    def vocabulary(
        self, threshold: float, known: Sequence[str] = (), fewest: int = 1
    ) -> tuple[str, ...]:
        """`known`, and the commonest word of each further term in `fewest` pictures or more.

        Its IDF must be below the threshold; equation 17 has the inequality reversed.
        """
        words = {self.term(word): word for word in known}
        for word, _ in self._uses.most_common():
            if self.idf(word) < threshold and self._pictures_with[self.term(word)] >= fewest:
                words.setdefault(self.term(word), word)
        return tuple(words.values())

    def scores(self, vocabulary: Sequence[str], idf: Sequence[float]) -> csr_array:
        """[pictures, vocabulary]: average TF times IDF, with unit length for each picture."""
        column_of = {self.term(word): column for column, word in enumerate(vocabulary)}
        values: list[float] = []
        columns: list[int] = []
        starts = [0]
        for counts, captions in zip(self._counts, self._captions, strict=True):
            tf = {column_of[term]: n / captions for term, n in counts.items() if term in column_of}
            row = [value * idf[column] for column, value in tf.items()]
            length = math.hypot(*row) or 1
            values += [value / length for value in row]
            columns += tf
            starts.append(len(values))
        shape = (len(self._counts), len(vocabulary))
        return csr_array((np.array(values, np.float32), columns, starts), shape)


def bin_counts(predicted: NDArray[np.float32], true: NDArray[np.float32]) -> NDArray[np.int64]:
    """Section 4.3 sorts scores into four bins, and leaves out the words whose true score is 0.

    [pictures, 8]: each bin's hits, then its predicted and true entries together.
    """
    ours, theirs = (np.ceil(4 * x).clip(max=4)[..., None] == range(1, 5) for x in (predicted, true))
    ours &= theirs.any(-1, keepdims=True)
    return np.hstack([(ours & theirs).sum(1), ours.sum(1) + theirs.sum(1)])


def macro_f1(totals: Sequence[float]) -> float:
    """From each class's hits, followed by each class's predicted and true entries together."""
    hits, entries = np.reshape(totals, (2, -1))
    return float(np.mean(2 * hits / entries.clip(min=1)))
