"""Required phrases, by dynamic beam allocation (Post and Vilar 2018).

Beams are shared among the levels of progress, so that a required word waits for a place where it
fits, yet is never crowded out.
"""

from math import inf
from operator import eq

from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import Filter, Said
from cwatr.runtime.decoding.filters.length import Length
from cwatr.runtime.text.vocabulary import JOINED, START

_Progress = tuple[int, ...]  # the words just said of each phrase


class Required(Filter):
    """For the length of one search."""

    def __init__(self, constraints: Constraints, length: Length) -> None:
        self._constraints, self._length = constraints, length
        self._lengths = [len(phrase) for phrase in constraints.required]
        self._known: dict[Said, _Progress] = {(START,): (0,) * len(self._lengths)}

    def forced(self, said: Said) -> int:
        """The next required token: of a phrase that the beam has begun, if any. Then END."""
        progress = self._progress(said)
        urgency = [(x < whole) * (1 + x) for x, whole in zip(progress, self._lengths, strict=True)]
        phrase = urgency.index(max(urgency))
        return int(self._constraints.next_token[phrase, progress[phrase]])

    def level(self, said: Said, token: int) -> int:
        return sum(self._after(said, token))

    def cost(self, said: Said, token: int) -> float:
        tables = self._constraints
        needed = sum(map(tables.words_needed.item, enumerate(self._after(said, token))))
        if needed > self._length.room(said, token):
            return inf
        # A required "cat" must not become "cat" + "##er".
        is_joined = tables.vocabulary.words[token].startswith(JOINED)
        if is_joined and len(said) > 1 and token != self.forced(said):
            return inf if self._finished(said) > self._finished(said[:-1]) else 0.0
        return 0.0

    def _finished(self, said: Said) -> int:
        return sum(map(eq, self._progress(said), self._lengths))

    def _progress(self, said: Said) -> _Progress:
        if said not in self._known:
            self._known[said] = self._after(said[:-1], said[-1])
        return self._known[said]

    def _after(self, said: Said, token: int) -> _Progress:
        table, column = self._constraints.progress.item, self._constraints.column.item(token)
        return tuple([table(row, x, column) for row, x in enumerate(self._progress(said))])
