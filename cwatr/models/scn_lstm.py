"""SCN-LSTM (Gan et al. 2017), as in equations 1 to 8 of the distinctive-attribute paper."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import LstmConfig
from cwatr.models.context import Context
from cwatr.models.decoding import WordDecoder
from cwatr.runtime.text.vocabulary import Vocabulary

_GATES = 4  # input, forget, output, candidate


class Factored(nn.Module):
    """Wa((Wb s) * (Wc x)) for the four gates, where s is the picture's attribute scores."""

    def __init__(self, inputs: int, config: LstmConfig, attributes: int) -> None:
        super().__init__()
        self.b = nn.Linear(attributes, _GATES * config.factors)
        self.c = nn.Linear(inputs, _GATES * config.factors, bias=False)
        self.a = nn.ModuleList(nn.Linear(config.factors, config.width) for _ in range(_GATES))
        nn.init.normal_(self.b.weight, std=0.3)
        nn.init.ones_(self.b.bias)  # with no attribute it is a plain LSTM, not a dead one

    def forward(self, x: Tensor, factors: Tensor) -> Tensor:
        parts = (self.c(x) * factors).chunk(_GATES, dim=-1)
        return torch.cat([a(part) for a, part in zip(self.a, parts, strict=True)], dim=-1)


class Member(nn.Module):
    def __init__(self, config: LstmConfig, channels: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        words, attributes = len(vocabulary.words), len(vocabulary.keywords)
        self.width, self.gain = config.width, config.gain
        self.words = nn.Parameter(torch.randn(words, config.embedding) * 0.5)
        self.word_bias = nn.Parameter(torch.zeros(words))
        self.W = Factored(config.embedding, config, attributes)
        self.U = Factored(config.width, config, attributes)
        self.C = nn.Linear(channels, _GATES * config.width)
        self.readout = nn.Linear(config.width, config.embedding)
        self.dropout = nn.Dropout(config.dropout)

    def picture(self, context: Context) -> list[Tensor]:
        """What is computed once per picture: both `s` terms, and C v. Each is [B, 1, -]."""
        s = context.keyword_scores[:, None] * self.gain
        return [self.W.b(s), self.U.b(s), self.C(self.dropout(context.scene[:, :1]))]

    def word_term(self, tokens: Tensor, factors: Tensor) -> Tensor:
        return self.W(self.dropout(F.embedding(tokens, self.words)), factors)

    def cell(self, given: Tensor, h: Tensor, c: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        i, f, o, candidate = (given + self.U(h, factors)).chunk(_GATES, dim=-1)
        c = i.sigmoid() * candidate.tanh() + f.sigmoid() * c  # the paper misprints this tanh
        return o.sigmoid() * c.tanh(), c

    def logits(self, h: Tensor) -> Tensor:
        return F.linear(self.readout(self.dropout(h)) * 0.25, self.words, self.word_bias)

    def forward(self, context: Context, tokens: Tensor) -> Tensor:
        """The hidden state [B, T, width] after each of `tokens` [B, T]."""
        word_factors, state_factors, image = self.picture(context)
        h = c = image.new_zeros(len(tokens), 1, self.width)
        states = []
        for position, given in enumerate(self.word_term(tokens, word_factors).split(1, dim=1)):
            h, c = self.cell(given if position else given + image, h, c, state_factors)
            states.append(h)
        return torch.cat(states, dim=1)


class ScnLstm(WordDecoder[Context]):
    """An ensemble that averages its members' probabilities.

    A member's state is its three terms of the picture, then h and c [B, beams, width].
    """

    def __init__(self, config: LstmConfig, channels: int, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self.ensemble = [Member(config, channels, vocabulary) for _ in range(config.members)]
        self.members = nn.ModuleList(self.ensemble)
        self.state_axes = ([{0: "batch"}] * 3 + [{0: "batch", 1: "beams"}] * 2) * config.members

    def prefill(self, context: Context, beams: int) -> list[Tensor]:
        state = []
        for member in self.ensemble:
            terms = member.picture(context)
            # Distinct tensors, because each becomes an output of its own.
            zeros = [(x[..., : member.width] * 0).expand(-1, beams, -1) for x in (terms[2],) * 2]
            state += [*terms, *zeros]
        return state

    def advance(
        self, tokens: Tensor, parents: Tensor, position: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        new_state, log_probs = [], []
        for index, member in enumerate(self.ensemble):
            word_factors, state_factors, image, *recurrent = state[5 * index : 5 * index + 5]
            h, c = (x.gather(1, parents[..., None].expand(-1, -1, member.width)) for x in recurrent)
            given = member.word_term(tokens, word_factors) + image * (position == 0)
            h, c = member.cell(given, h, c, state_factors)
            new_state += [word_factors.clone(), state_factors.clone(), image.clone(), h, c]
            log_probs.append(member.logits(h).log_softmax(-1))
        mean = torch.stack(log_probs).exp().mean(0)
        return mean.clamp(min=1e-30).log() + self.rules(tokens), new_state
