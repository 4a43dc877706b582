"""What both decoders share: the step graph, and the rules on which word may follow which."""

from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.layers import HIDDEN
from cwatr.runtime.text import english
from cwatr.runtime.text.people import NOT_A_PERSON_BEFORE, labels_person, names_person
from cwatr.runtime.text.vocabulary import END, MASK, PAD, SPECIAL_WORDS, START, UNKNOWN, Vocabulary

CANDIDATES = 12  # words per beam that leave a step


C = TypeVar("C")  # what a decoder knows of a picture


class WordDecoder(nn.Module, Generic[C]):
    word_kind: Tensor
    forbidden: Tensor
    state_axes: list[dict[int, str]]  # the named dimensions of each tensor of the state

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        word_kind, forbidden = _grammar(vocabulary)
        self.register_buffer("word_kind", word_kind, persistent=False)
        self.register_buffer("forbidden", forbidden, persistent=False)

    @property
    def may_follow(self) -> Tensor:
        """As a bias. It is kept in booleans, which make a smaller template."""
        return self.forbidden.float() * HIDDEN

    def prefill(self, context: C, beams: int) -> list[Tensor]:
        """The state before the first word."""
        raise NotImplementedError

    def advance(
        self, tokens: Tensor, parents: Tensor, position: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Feed each beam's last word [B, beams] at `position` [1]: log-probabilities, new state."""
        raise NotImplementedError

    def rules(self, tokens: Tensor, memory: Sequence[Tensor] = ()) -> Tensor:
        """A bias that hides the words that may never follow `tokens`."""
        return F.embedding(F.embedding(tokens, self.word_kind[:, None])[..., 0], self.may_follow)

    def step(
        self,
        tokens: Tensor,
        parents: Tensor,
        position: Tensor,
        logit_bias: Tensor,
        forced: Tensor,
        *state: Tensor,
    ) -> list[Tensor]:
        """The step graph: log-probabilities and words [B, beams, CANDIDATES], then the state.

        `logit_bias` is [B, words]. The last candidate is `forced` [B, beams], however unlikely.
        """
        log_probs, new_state = self.advance(tokens, parents, position, state)
        return [*self.offer(log_probs, logit_bias, forced, state), *new_state]

    def offer(
        self, log_probs: Tensor, logit_bias: Tensor, forced: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The candidates' biased log-probabilities, and their tokens."""
        log_probs = log_probs + logit_bias[:, None]
        best = log_probs.topk(min(CANDIDATES, len(self.word_kind)) - 1).indices
        candidates = torch.cat([best, forced[..., None]], dim=-1)
        return log_probs.gather(-1, candidates), candidates


def _grammar(vocabulary: Vocabulary) -> tuple[Tensor, Tensor]:
    """Each word's kind [words], and the words that may not follow each kind [kinds, words]."""
    tokens = [token.split() for token in vocabulary.words]
    never_after_colour = [
        " ".join(words)
        for words in tokens
        if " ".join(words) not in NOT_A_PERSON_BEFORE  # the search looks at the next word
        and (
            names_person(words)
            or words[-1] in english.PEOPLE
            or words[0] in english.PERSON_MODIFIERS
        )
    ]
    rules: list[tuple[Iterable[str], Iterable[str]]] = [
        ([" ".join(words) for words in tokens if english.is_colour(words[-1])], never_after_colour),
        (english.NEVER_LAST | {SPECIAL_WORDS[START]}, {SPECIAL_WORDS[END]}),
    ]
    if vocabulary.find(english.ORIGIN_WORDS):  # "an american flag", never "an american man"
        not_things = [" ".join(words) for words in tokens if labels_person("american", words)]
        rules.append((english.ORIGIN_WORDS, not_things))
    kinds = torch.zeros(len(vocabulary.words), dtype=torch.long)
    forbidden = torch.zeros(1 + len(rules), len(vocabulary.words), dtype=torch.bool)
    for kind, (words, banned) in enumerate(rules, start=1):
        kinds[vocabulary.find(words)] = kind
        forbidden[kind, vocabulary.find(banned)] = True
    forbidden[:, [PAD, START, UNKNOWN, MASK]] = True
    return kinds, forbidden
