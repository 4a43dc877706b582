"""One picture's beams, and the captions that have ended."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from math import inf
from operator import itemgetter

from cwatr.runtime.decoding.filters.base import Filter, Hypothesis, Said
from cwatr.runtime.decoding.filters.required import Required
from cwatr.runtime.text.vocabulary import END, START

BANNED = -1e5  # below what the step graph gives a word that breaks its rules

Beam = tuple[float, Said, int]  # its summed log-probability, its tokens, and its parent's place
_score = itemgetter(0)


class Beams:
    def __init__(
        self, size: int, n_best: int, filters: Sequence[Filter], required: Required | None
    ) -> None:
        self._size, self._n_best, self._filters, self._required = size, n_best, filters, required
        self._costs = [each.cost for each in filters]
        self._ended: list[tuple[float, Said]] = []  # with their mean log-probabilities, best last
        self.open: list[Beam] = [(0.0, (START,), 0)]  # all would start alike, so one stands for all

    def advance(self, scores: list[float], tokens: list[int], order: list[int], ends: bool) -> None:
        """Take a step's candidates: equally many for each beam, the last of them forced.

        `order` sorts them by `scores`, best first. With `ends`, a caption may end at this step.
        """
        width, length = len(tokens) // self._size, len(self.open[0][1])
        for parent, (_, said, _) in enumerate(self.open if ends else ()):
            # The forced candidate is END once a beam has all that is required.
            if tokens[forced := (parent + 1) * width - 1] == END:
                mean = (scores[forced] - self._cost(said, END)) / length
                self._ended.insert(bisect_left(self._ended, mean, key=_score), (mean, said))
        if self._required:
            levels = self._levels(self._required, tokens, order, width)
            turns = zip_longest(*(self._best_first(scores, tokens, x, width) for x in levels))
            ranked: Iterator[Beam] = filter(None, chain.from_iterable(turns))
        else:
            ranked = self._best_first(scores, tokens, order, width)
        self.open = [*islice(ranked, self._size)]
        # It is done when no open beam is, so far, better than the captions it will give.
        has_enough = self.open and len(self._ended) >= self._n_best
        if has_enough and max(self.open)[0] / length <= self._ended[-self._n_best][0]:
            self.open = []

    def best(self) -> list[Hypothesis]:
        found: dict[tuple[int, ...], Hypothesis] = {}
        for mean, said in reversed(self._ended):
            if len(found) == self._n_best:
                break
            is_allowed = mean * len(said) > BANNED / 2
            hypothesis = Hypothesis([*said[1:]], mean) if is_allowed else None
            for each in self._filters:
                hypothesis = hypothesis and each.finish(hypothesis)
            if hypothesis:
                found.setdefault(tuple(hypothesis.tokens), hypothesis)  # mending can make twins
        return [*found.values()]

    def _cost(self, said: Said, token: int) -> float:
        total = 0.0
        for cost in self._costs:
            total += cost(said, token)
        return total

    def _best_first(
        self, scores: list[float], tokens: list[int], order: Iterable[int], width: int
    ) -> Iterator[Beam]:
        """The candidates that can go on. Costs only lower a score, so few need to be worked out."""
        waiting: list[Beam] = []  # those that have paid a cost, best last
        for index in order:
            score, token, parent = scores[index], tokens[index], index // width
            if score == -inf:
                break
            while waiting and waiting[-1][0] >= score:
                yield waiting.pop()
            if token != END:
                said = self.open[parent][1]
                if not (cost := self._cost(said, token)):
                    yield score, (*said, token), parent
                elif cost < inf:
                    insort(waiting, (score - cost, (*said, token), parent))
        yield from reversed(waiting)

    def _levels(
        self, required: Required, tokens: list[int], order: list[int], width: int
    ) -> list[list[int]]:
        """`order`, split by progress with the required words. The most advanced come first."""
        levels = defaultdict[int, list[int]](list)
        for index in order:
            parent = index // width
            forced = (parent + 1) * width - 1
            is_twin = index != forced and tokens[index] == tokens[forced]
            if parent < len(self.open) and not is_twin:
                levels[required.level(self.open[parent][1], tokens[index])].append(index)
        return [levels[level] for level in sorted(levels, reverse=True)]
