"""Beam search over a batch of pictures. One beam is greedy decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.articles import Articles
from cwatr.runtime.decoding.filters.banned import Banned
from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Scores, Tokens
from cwatr.runtime.decoding.filters.bias import Bias, bonus_groups
from cwatr.runtime.decoding.filters.endings import Endings, PhraseStates
from cwatr.runtime.decoding.filters.length import Length
from cwatr.runtime.decoding.filters.people import People, doubtful_words
from cwatr.runtime.decoding.filters.repeats import Repeats, last_words
from cwatr.runtime.decoding.filters.required import Required
from cwatr.runtime.decoding.filters.stutter import Stutter
from cwatr.runtime.engines.backend import Run
from cwatr.runtime.text.vocabulary import END, START, Vocabulary

DEFAULT_BEAMS, MAX_BEAMS = 2, 8
_BANNED = -1e5  # below what the step graph gives a word that breaks its rules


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
        self._phrase_states, self._last_word = PhraseStates(vocabulary), last_words(vocabulary)
        self._doubtful_words, self._groups = doubtful_words(vocabulary), bonus_groups(vocabulary)
        self._stutter = [Stutter(vocabulary)] if vocabulary.has_phrases else []

    def __call__(
        self, run: Run, count: int, rules: Rules, bias: NDArray[np.float32] | None = None
    ) -> list[list[Hypothesis]]:
        """The best captions for each of the run's `count` pictures; none depends on another.

        `bias` [count, words] is added to a word's log-probability; a bonus counts only once.
        """
        shape, pictures = (count, rules.beams), np.arange(count)[:, None]
        bias = self._with_bans(bias, count, rules.constraints)
        filters, required = self._filters(rules, shape, bias)
        steps = self._steps(rules)
        finished = _Finished(shape, steps, rules.n_best)
        history = np.full((steps + 1, *shape), START)
        totals = np.full(shape, -np.inf, np.float32)
        totals[:, 0] = 0  # the beams start alike, so one speaks for all
        inputs: dict[str, NDArray[Any]] = {
            "tokens": np.full(shape, START, np.int64),
            "parents": np.zeros(shape, np.int64),
            "forced": np.full(shape, END, np.int64),
            "logit_bias": bias,
        }
        for length, position in enumerate(np.arange(steps, dtype=np.int64)[:, None], start=1):
            inputs["position"] = position
            if required:
                inputs["forced"] = required.forced()
            log_probs, tokens = run.step(inputs)
            scores, said = totals[..., None] + log_probs, history[:length].transpose(1, 2, 0)
            for rule in filters:
                rule.apply(said, tokens, scores)
            ends = tokens == END
            if length >= (rules.exact_tokens or 0):
                # The forced candidate is END once a beam has all that is required.
                ending = scores[..., -1]
                finished.add(said, np.where(ends[..., -1], ending, -np.inf) if required else ending)
            scores[ends] = -np.inf
            flat = scores.reshape(count, -1)
            ranked = required.rank(flat) if required else (-flat).argsort(axis=1, kind="stable")
            chosen, width = ranked[:, : rules.beams], tokens.shape[2]
            kept = chosen + pictures * flat.shape[1]
            for rule in filters:
                rule.advance(kept)
            inputs = {"tokens": tokens.take(kept), "parents": chosen // width}
            totals = scores.take(kept)
            history = history.reshape(steps + 1, -1).take(kept // width, axis=1)
            history[length] = inputs["tokens"]
            # A picture is done when no open beam is, so far, better than the captions it will give.
            best_open = totals.max(axis=1) if required else totals[:, 0]
            done = best_open / length <= finished.worst_kept
            if np.count_nonzero(done) == count:
                break
            totals[done] = -np.inf
        return [finished.best(picture, filters) for picture in range(count)]

    def _filters(
        self, rules: Rules, shape: tuple[int, int], bias: NDArray[np.float32]
    ) -> tuple[list[Filter], Required | None]:
        """In the order in which they mend: the bias is that of the tokens as they were said."""
        vocabulary, constraints = self._vocabulary, rules.constraints
        filters: list[Filter] = [
            Bias(bias, self._groups, bool(vocabulary.lexicon)),
            Endings(self._phrase_states, shape),
            People(vocabulary, self._doubtful_words, constraints),
            Articles(vocabulary, constraints),
            *self._stutter,
        ]
        length = Length(vocabulary.word_counts, rules.max_words or self._max_tokens - 1)
        if vocabulary.has_pieces or vocabulary.has_phrases:  # or else the steps count the words
            filters.append(length)
        if constraints and constraints.banned_after:
            filters.append(Banned(constraints))
        required = (
            Required(constraints, length, shape) if constraints and constraints.required else None
        )
        if required:
            filters.append(required)
        return [*filters, Repeats(vocabulary, self._last_word, by_score=not required)], required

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
            bias[:, constraints.banned_tokens] = _BANNED
        return bias


class _Finished:
    """Each beam of each step as a caption that ends there, with its mean log-probability."""

    def __init__(self, shape: tuple[int, int], steps: int, n_best: int) -> None:
        self._means = np.full((shape[0], steps, shape[1]), -np.inf)
        self._histories: dict[int, Tokens] = {}
        self._n_best = n_best
        self.worst_kept: Scores = np.full(shape[0], -np.inf)  # each picture's n-th best

    def add(self, history: Tokens, totals: Scores) -> None:
        length = history.shape[-1]
        self._means[:, length - 1], self._histories[length - 1] = totals / length, history
        means = self._means[:, :length].reshape(len(totals), -1)
        is_best = self._n_best == 1
        self.worst_kept = (
            np.maximum.reduce(means, 1) if is_best else np.sort(means)[:, -self._n_best]
        )

    def best(self, picture: int, filters: Sequence[Filter]) -> list[Hypothesis]:
        means, found = self._means[picture], dict[tuple[int, ...], Hypothesis]()
        steps, beams = means.shape
        for index in (-means.ravel()).argsort(kind="stable").tolist():
            step, beam = divmod(index, beams)
            mean = float(means[step, beam])
            if len(found) == self._n_best or mean <= _BANNED / steps / 2:
                break
            tokens = self._histories[step][picture, beam, 1:].tolist()
            hypothesis: Hypothesis | None = Hypothesis(tokens, mean)
            for rule in filters:
                hypothesis = hypothesis and rule.finish(picture, hypothesis)
            if hypothesis:
                found.setdefault(tuple(hypothesis.tokens), hypothesis)  # mending can make twins
        return list(found.values())
