"""Beam search over a batch of pictures. One beam is greedy decoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.decoding.constraints import Phrases, Progress, completes
from cwatr.runtime.decoding.grammar import FREE, Grammar
from cwatr.runtime.engines.backend import Run
from cwatr.runtime.text.vocabulary import END, JOINED, START, Vocabulary

DEFAULT_BEAMS, MAX_BEAMS = 2, 8
_FAULT = 1e3  # finite, so that a beam with nothing else to say still goes on
_BANNED = -1e5  # below what the step graph gives a word that breaks its rules


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_prob: float  # the mean over its words and the end token, without any bias


@dataclass(frozen=True)
class Rules:
    beams: int = DEFAULT_BEAMS
    n_best: int = 1
    longest: int | None = None  # tokens before the end
    required: Phrases = ()
    banned: Phrases = ()
    shortest: int = 0


class Search:
    def __init__(self, vocabulary: Vocabulary, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self._is_content = np.ones(len(vocabulary.words), bool)
        self._is_content[vocabulary.find(vocabulary.function_words)] = False
        self._is_joined = np.array([word.startswith(JOINED) for word in vocabulary.words])
        self._ends_phrase = ~self._is_content | [word.endswith("ing") for word in vocabulary.words]
        self._grammar = Grammar(vocabulary)

    def __call__(
        self, run: Run, count: int, rules: Rules, bias: NDArray[np.float32] | None = None
    ) -> list[list[Hypothesis]]:
        """The best captions for each of the run's `count` pictures; none depends on another.

        `bias` [count, words] is added to a word's log-probability; a bonus counts only once.
        """
        beams, steps = rules.beams, min(self.max_tokens, (rules.longest or self.max_tokens) + 1)
        rows = np.arange(count)[:, None]
        bias = np.zeros((count, len(self._is_content)), np.float32) if bias is None else bias.copy()
        bias[:, [phrase[0] for phrase in rules.banned if len(phrase) == 1]] = _BANNED
        history = np.full((count, beams, steps + 1), START)
        totals = np.full((count, beams), -np.inf, np.float32)
        totals[:, 0] = 0  # the beams start alike, so one speaks for all
        endings = np.full((count, steps, beams), -np.inf)  # the mean, had a beam ended there
        histories = []
        # Mending an article afterwards could break a rule that has one.
        ruled = {token for phrase in (*rules.required, *rules.banned) for token in phrase}
        mending = not self._grammar.has_article(ruled)
        faults, states = self._grammar.faults(mending), np.full((count, beams), FREE)
        progress = Progress(rules.required, count, beams) if rules.required else None
        inputs: dict[str, NDArray[Any]] = {
            "tokens": np.full((count, beams), START, np.int64),
            "parents": np.zeros((count, beams), np.int64),
            "forced": np.full((count, beams), END, np.int64),
            "logit_bias": bias,
        }
        for length in range(1, steps + 1):
            inputs["position"] = np.array([length - 1], np.int64)
            if progress:
                inputs["forced"] = progress.wanted()
            log_probs, words = run.step(inputs)
            options = totals[..., None] + log_probs
            options -= self._penalties(history[..., :length], words, bias, rules)
            options[faults[states[..., None], words]] -= _FAULT
            ends = words == END
            if length > rules.shortest:
                endings[:, length - 1] = np.where(ends[..., -1], options[..., -1] / length, -np.inf)
            histories.append(history)
            options[ends] = -np.inf
            if progress:
                chosen = progress.choose(options, words, self._is_joined)
            else:
                chosen = np.argsort(-options.reshape(count, -1), axis=1, kind="stable")[:, :beams]
            parents, tokens = chosen // words.shape[2], words.reshape(count, -1)[rows, chosen]
            totals, history = options.reshape(count, -1)[rows, chosen], history[rows, parents]
            history[..., length] = tokens
            states = self._grammar.next_state[states[rows, parents], tokens]
            # A picture is done when no open beam is, so far, better than the captions it will give.
            worst_kept = np.sort(endings.reshape(count, -1), axis=1)[:, -rules.n_best]
            done = totals.max(axis=1) / length <= worst_kept
            if done.all():
                break
            totals[done] = -np.inf
            inputs = {"tokens": tokens, "parents": parents}

        def best_of(row: int) -> list[Hypothesis]:
            found: dict[tuple[int, ...], float] = {}
            for place in np.argsort(-endings[row].ravel(), kind="stable").tolist():
                said, beam = divmod(place, beams)
                mean = float(endings[row, said, beam])
                if len(found) == rules.n_best or mean <= _BANNED / steps / 2:
                    break
                tokens = histories[said][row, beam, 1 : said + 1]
                bonuses = bias[row, [*{*tokens.tolist()}]].clip(min=0).sum()
                biases = float(bias[row, tokens].clip(max=0).sum() + bonuses) / (said + 1)
                spelled = self._grammar.mended(tokens) if mending else tokens.tolist()
                found.setdefault(tuple(spelled), min(0.0, mean - biases))
            return [Hypothesis([*tokens], mean) for tokens, mean in found.items()]

        return [best_of(row) for row in range(count)]

    def _penalties(
        self, history: NDArray[Any], words: NDArray[Any], bias: NDArray[Any], rules: Rules
    ) -> NDArray[Any]:
        """For a repeated pair of words or a phrase's last word said again, and for a used bonus."""
        same = history[..., None, 1:] == words[..., None]  # [count, beams, candidates, so far]
        spent = history[..., :-1] == history[..., -1:]
        spent[..., :-1] |= self._ends_phrase[history[..., 2:]]  # "a black bird on top of a bird"
        repeats = (same & spent[..., None, :]).any(axis=-1) & self._is_content[words]
        bonus = np.maximum(bias[np.arange(len(words))[:, None, None], words], 0)
        penalties: NDArray[Any] = repeats * _FAULT + same.any(axis=-1) * bonus
        for phrase in rules.banned:
            if len(phrase) > 1:
                penalties[completes(history, words, phrase)] = np.inf
        return penalties
