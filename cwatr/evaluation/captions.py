"""BLEU, ROUGE-L and CIDEr-D, as the COCO caption server defines them. Scores are fractions."""

import math
from collections import Counter
from collections.abc import Sequence

Words = Sequence[str]
Gram = tuple[str, ...]
_ORDERS = range(1, 5)
_SIGMA = 6.0  # of CIDEr-D's length penalty, in words
_BETA = 1.2  # ROUGE-L's weight on recall


def _grams(words: Words, order: int) -> Counter[Gram]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def bleu_counts(words: Words, truths: Sequence[Words]) -> list[int]:
    """Matched n-grams of each order, proposed ones, and the closest reference's length."""
    matched, proposed = [], []
    for order in _ORDERS:
        grams, allowed = _grams(words, order), Counter[Gram]()
        for truth in truths:
            allowed |= _grams(truth, order)
        matched.append((grams & allowed).total())
        proposed.append(grams.total())
    return [*matched, *proposed, min((abs(len(t) - len(words)), len(t)) for t in truths)[1]]


def bleu_of(totals: Sequence[float]) -> list[float]:
    """Corpus BLEU-1 to BLEU-4 (Papineni et al. 2002), from the sums of `bleu_counts`."""
    matched, proposed, expected_length = totals[:4], totals[4:8], totals[8]
    brevity = math.exp(min(0, 1 - expected_length / max(proposed[0], 1e-9)))
    precisions = [right / max(total, 1) for right, total in zip(matched, proposed, strict=True)]
    return [brevity * math.prod(precisions[:order]) ** (1 / order) for order in _ORDERS]


def bleu(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> list[float]:
    return bleu_of([sum(x) for x in zip(*map(bleu_counts, candidates, references), strict=True)])


def rouge_l(words: Words, truths: Sequence[Words]) -> float:
    """Lin 2004, from the best precision and the best recall among the references."""
    lengths = [_common_subsequence(words, truth) for truth in truths]
    if not any(lengths):
        return 0.0
    precision = max(lengths) / len(words)
    recall = max(n / len(truth) for n, truth in zip(lengths, truths, strict=True) if n)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)


def _common_subsequence(a: Words, b: Words) -> int:
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for column, other in enumerate(b):
            row.append(above[column] + 1 if word == other else max(above[column + 1], row[-1]))
    return row[-1]


class Cider:
    """CIDEr-D (Vedantam et al. 2015), with n-grams weighted by their rarity in `corpus`."""

    def __init__(self, corpus: Sequence[Sequence[Words]]) -> None:
        pictures = Counter(
            gram
            for truths in corpus
            for gram in {g for truth in truths for order in _ORDERS for g in _grams(truth, order)}
        )
        self._unseen = math.log(len(corpus))
        self._idf = {gram: self._unseen - math.log(n) for gram, n in pictures.items() if n > 1}

    def scores(self, candidates: Sequence[Words], truths: Sequence[Words]) -> list[float]:
        """Each candidate's score against one picture's references."""
        references = [(len(truth), self._vectors(truth)) for truth in truths]
        scores = []
        for words in candidates:
            total, vectors = 0.0, self._vectors(words)
            for length, theirs in references:
                penalty = math.exp(-((len(words) - length) ** 2) / (2 * _SIGMA**2))
                for (ours, our_norm), (other, other_norm) in zip(vectors, theirs, strict=True):
                    shared = sum(min(x, other[g]) * other[g] for g, x in ours.items() if g in other)
                    total += penalty * shared / (our_norm * other_norm or 1)
            scores.append(10 * total / (len(_ORDERS) * len(truths)))
        return scores

    def _vectors(self, words: Words) -> list[tuple[dict[Gram, float], float]]:
        vectors = [
            {
                gram: n * self._idf.get(gram, self._unseen)
                for gram, n in _grams(words, order).items()
            }
            for order in _ORDERS
        ]
        return [(vector, math.hypot(*vector.values())) for vector in vectors]
