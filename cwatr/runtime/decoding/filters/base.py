"""What the search asks of each of its rules."""

from dataclasses import dataclass

Said = tuple[int, ...]  # a beam's tokens so far, beginning with the start token

FAULT = 1e3  # the cost of bad English: finite, so that a beam with nothing else to say goes on


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    log_prob: float  # the mean over its tokens and the end token, without any bias


class Filter:
    """One rule. It is asked only about the few candidates that could win."""

    def cost(self, said: Said, token: int) -> float:
        """What comes off the score of `token` after `said`: 0 or more, and infinity forbids it."""
        return 0.0

    def finish(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """Mend a finished caption, or discard it."""
        return hypothesis
