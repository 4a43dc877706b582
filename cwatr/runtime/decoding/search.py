"""Beam search over a batch of pictures. One beam is greedy decoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.beams import BANNED, Beam, Beams
from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.articles import Articles
from cwatr.runtime.decoding.filters.banned import Banned
from cwatr.runtime.decoding.filters.base import Filter, Hypothesis
from cwatr.runtime.decoding.filters.bias import Bias, singulars_of
from cwatr.runtime.decoding.filters.endings import Endings
from cwatr.runtime.decoding.filters.length import Length
from cwatr.runtime.decoding.filters.people import People, doubtful_words
from cwatr.runtime.decoding.filters.repeats import Repeats, last_words
from cwatr.runtime.decoding.filters.required import Required
from cwatr.runtime.engines.backend import Stepper
from cwatr.runtime.text.vocabulary import END, START, Vocabulary

DEFAULT_BEAMS, MAX_BEAMS = 2, 8
_IDLE: Beam = (-np.inf, (START,), 0)  # fills a place that no beam has


@dataclass(frozen=True)
class Rules:
    beams: int = DEFAULT_BEAMS
    n_best: int = 1
    max_words: int | None = None
    constraints: Constraints | None = None
    exact_tokens: int | None = None  # the end included; for timing


class Search:
    def __init__(self, vocabulary: Vocabulary, max_tokens: int) -> None:
        self._vocabulary, self._max_tokens = vocabulary, max_tokens
        self._endings, self._last_word = Endings(vocabulary), last_words(vocabulary)
        self._doubtful_words, self._singulars = doubtful_words(vocabulary), singulars_of(vocabulary)
        self._word_counts = vocabulary.word_counts.tolist()

    def __call__(
        self, run: Stepper, count: int, rules: Rules, bias: NDArray[np.float32] | None = None
    ) -> list[list[Hypothesis]]:
        """The best captions for each of the run's `count` pictures; none depends on another.

        `bias` [count, words] is added to a word's log-probability; a bonus counts only once.
        """
        size, vocabulary = rules.beams, self._vocabulary
        bias = self._with_bans(bias, count, rules.constraints)
        repeats = Repeats(vocabulary, self._last_word)
        filters, required = self._filters(rules)
        # The bias comes first, as it is that of the tokens before any filter has mended them.
        biases = (Bias(row, vocabulary, self._singulars) for row in bias)
        pictures = [Beams(size, rules.n_best, [x, *filters, repeats], required) for x in biases]
        inputs: dict[str, NDArray[Any]] = {
            "forced": np.full((count, size), END, np.int64),
            "logit_bias": bias,
        }
        idle, positions = [_IDLE] * size, np.arange(self._steps(rules), dtype=np.int64)[:, None]
        for length, position in enumerate(positions, start=1):
            beams = [beam for each in pictures for beam in (each.open + idle)[:size]]
            inputs["tokens"] = _table([said[-1] for _, said, _ in beams], count)
            inputs["parents"] = _table([parent for _, _, parent in beams], count)
            if required:
                inputs["forced"] = _table([required.forced(said) for _, said, _ in beams], count)
            log_probs, tokens = run.step(inputs | {"position": position})
            inputs = {}  # the run keeps what is not given again
            totals = np.array([total + repeats.refund(said) for total, said, _ in beams])
            scores = (totals.reshape(count, size, 1) + log_probs).reshape(count, -1)
            order = (-scores).argsort(kind="stable")
            rows = scores.tolist(), tokens.reshape(count, -1).tolist(), order.tolist()
            ends = length >= (rules.exact_tokens or 0)
            for picture, own_scores, own_tokens, own_order in zip(pictures, *rows, strict=True):
                if picture.open:
                    picture.advance(own_scores, own_tokens, own_order, ends)
            if not any(picture.open for picture in pictures):
                break
        return [picture.best() for picture in pictures]

    def _filters(self, rules: Rules) -> tuple[list[Filter], Required | None]:
        """Those that all pictures share, in the order in which they mend."""
        vocabulary, constraints = self._vocabulary, rules.constraints
        filters: list[Filter] = [
            self._endings,
            People(vocabulary, self._doubtful_words, constraints),
            Articles(vocabulary, constraints),
        ]
        length = Length(self._word_counts, rules.max_words or self._max_tokens - 1)
        if vocabulary.has_pieces or vocabulary.has_phrases:  # or else the steps count the words
            filters.append(length)
        if constraints and constraints.banned_after:
            filters.append(Banned(constraints))
        required = Required(constraints, length) if constraints and constraints.required else None
        if required:
            filters.append(required)
        return filters, required

    def _steps(self, rules: Rules) -> int:
        if rules.exact_tokens or not rules.max_words or self._vocabulary.has_pieces:
            return rules.exact_tokens or self._max_tokens
        return min(self._max_tokens, rules.max_words + 1)

    def _with_bans(
        self, bias: NDArray[np.float32] | None, count: int, constraints: Constraints | None
    ) -> NDArray[np.float32]:
        if bias is None:
            bias = np.zeros((count, len(self._vocabulary.words)), np.float32)
        if constraints:
            bias = bias.copy()
            bias[:, constraints.banned_tokens] = BANNED
        return bias


def _table(values: list[int], rows: int) -> NDArray[np.int64]:
    return np.array(values, np.int64).reshape(rows, -1)
