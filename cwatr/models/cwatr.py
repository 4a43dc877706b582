"""The CWATR decoder: one transformer over context and caption, read out at [MASK] slots."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import DecoderConfig
from cwatr.models.context import Context, ContextEmbedding
from cwatr.models.decoding import C, WordDecoder
from cwatr.models.layers import HIDDEN, attend, feed_forward, merge_heads, split_heads
from cwatr.runtime.text.vocabulary import MASK, Vocabulary


def _norm(width: int, wanted: bool, eps: float = 1e-12) -> nn.Module:
    return nn.LayerNorm(width, eps) if wanted else nn.Identity()


class Layer(nn.Module):
    """Normalised before each half, or after it as in BERT."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.heads, width = config.heads, config.width
        self.norm = _norm(width, not config.bert, eps=1e-5)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)
        self.mlp = feed_forward(width, config.hidden)
        self.after_attention, self.after_mlp = _norm(width, config.bert), _norm(width, config.bert)
        if config.bert:
            self.mlp[0], self.mlp[2] = nn.Identity(), nn.GELU()

    def remember(self, normed: Tensor) -> list[Tensor]:
        """Keys and values, each [B, heads, T, d]."""
        return [split_heads(x, self.heads) for x in self.key_value(normed).chunk(2, dim=-1)]

    def forward(
        self, x: Tensor, normed: Tensor, key: Tensor, value: Tensor, bias: Tensor
    ) -> Tensor:
        query = split_heads(self.query(normed), self.heads)
        mixed = merge_heads(attend(query, key, value, bias[:, None]))
        x = self.after_attention(x + self.output(mixed))
        return self.after_mlp(x + self.mlp(x))


class Transformer(WordDecoder[C]):
    """Context tokens see each other only. A word and the mask after it see the context and the
    words so far. Nothing looks at a mask, so masks are never cached.

    `memory` is a flat list: the first layer's keys, its values, the second layer's keys, ...
    """

    def __init__(
        self, config: DecoderConfig, vocabulary: Vocabulary, embedding: Callable[[], nn.Module]
    ) -> None:
        super().__init__(vocabulary)
        self.config, width = config, config.width
        self.words = nn.Parameter(torch.randn(len(vocabulary.own_words), width) * 0.5)
        self.positions = nn.Parameter(torch.randn(config.max_tokens + config.bert, width) * 0.2)
        self.context = embedding()
        self.borrowed = nn.Parameter(torch.randn(width) * 0.2)  # marks another picture's context
        self.layers = [Layer(config) for _ in range(config.layers)]
        self.stack = nn.ModuleList(self.layers)
        self.readout = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        if config.bert:
            self.readout = nn.Sequential(self.readout[1], nn.GELU(), _norm(width, True))
        self.input_norm = _norm(width, config.bert)
        self.word_bias = nn.Parameter(torch.zeros(len(self.words)))
        cached = [{0: "batch", 2: "slots"}] * 2 * config.layers
        self.state_axes = [{0: "batch", 1: "beams", 2: "slots"}, *cached]

    def encode(self, context: C, borrowed: Tensor | None = None) -> tuple[list[Tensor], Tensor]:
        """The context's memory, and its attention bias [B, 1, C]."""
        raise NotImplementedError

    def remember_context(
        self, x: Tensor, bias: Tensor, borrowed: Tensor | None
    ) -> tuple[list[Tensor], Tensor]:
        """The memory of embedded context tokens, and their states before the last layer."""
        if borrowed is not None:
            x = x + borrowed[:, None, None] * self.borrowed
        x = self.input_norm(x)
        memory: list[Tensor] = []
        for layer in self.layers:
            normed = layer.norm(x)
            memory += layer.remember(normed)
            if layer is not self.layers[-1]:  # nothing reads the last layer's context
                x = layer(x, normed, *memory[-2:], bias[:, None])
        return memory, x

    def forward(
        self, memory: Sequence[Tensor], context_bias: Tensor, tokens: Tensor, seen: Tensor
    ) -> Tensor:
        """Uncached: the mask's state [B, T, width] after each of `tokens` [B, T].

        `seen` [B, T, T] marks each token's words so far, so a row may pack several captions.
        """
        positions = seen.sum(-1) - 1
        bias = torch.cat([context_bias.expand(-1, seen.shape[1], -1), ~seen * HIDDEN], dim=-1)
        return self._read_masks(
            tokens, positions, memory, bias, lambda old, new: torch.cat([old, new], dim=2)
        )[0]

    def logits(self, states: Tensor) -> Tensor:
        scale: float = 1 if self.config.bert else self.config.width**-0.5
        return F.linear(self.readout(states) * scale, self.words, self.word_bias)

    def embed(self, tokens: Tensor, memory: Sequence[Tensor]) -> Tensor:
        return F.embedding(tokens, self.words)

    def scores(self, states: Tensor, memory: Sequence[Tensor]) -> Tensor:
        """[B, T, columns]. A column is a token, unless the columns depend on the picture."""
        return self.logits(states)

    def columns_of(self, tokens: Tensor, memory: Sequence[Tensor]) -> Tensor:
        return tokens

    def tokens_of(self, columns: Tensor, memory: Sequence[Tensor]) -> Tensor:
        return columns

    def next_word(self, states: Tensor, tokens: Tensor, memory: Sequence[Tensor] = ()) -> Tensor:
        """Log-probabilities of the column after `tokens`, among those that may follow."""
        return (self.scores(states, memory) + self.rules(tokens, memory)).log_softmax(-1)

    def prefill(self, context: C, beams: int) -> list[Tensor]:
        """The first state: `visible` [B, beams, slots], then the memory [B, heads, slots, d].

        The slots hold the context once, then one word per step and beam. A slot is written once
        and never moved: beams change parents by taking over the parent's row of `visible`.
        """
        memory, bias = self.encode(context)
        free = beams * self.config.max_tokens
        visible = F.pad(bias, (0, free), value=HIDDEN).expand(-1, beams, -1)
        cached = 2 * len(self.layers)
        return [visible, *(F.pad(x, (0, 0, 0, free)) for x in memory[:cached]), *memory[cached:]]

    def advance(
        self, tokens: Tensor, parents: Tensor, position: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        visible, *memory = state
        beams, slots = tokens.shape[1], visible.shape[2]
        written = slots + (position - self.config.max_tokens) * beams
        written = written + torch.arange(beams, device=tokens.device)
        visible = visible.gather(1, parents[..., None].expand(-1, -1, slots))
        own = torch.arange(slots, device=tokens.device) == written[:, None]
        visible = torch.where(own, 0.0, visible)

        def write(old: Tensor, new: Tensor) -> Tensor:
            return old.scatter(2, written[:, None].expand_as(new), new)

        states, memory = self._read_masks(tokens, position, memory, visible, write)
        return self.next_word(states, tokens, memory), [visible, *memory]

    def _read_masks(
        self,
        tokens: Tensor,
        positions: Tensor,
        memory: Sequence[Tensor],
        bias: Tensor,
        store: Callable[[Tensor, Tensor], Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        count = tokens.shape[1]
        words = self.embed(tokens, memory) + F.embedding(positions, self.positions)
        # A mask starts from the word before it; a shallow decoder has no layer to spare for that.
        before = F.embedding(positions + 1, self.positions) if self.config.bert else words
        x = self.input_norm(torch.cat([words, (before + self.words[MASK]).expand_as(words)], dim=1))
        both = torch.cat([bias, bias], dim=1)
        stored: list[Tensor] = []
        for depth, layer in enumerate(self.layers):
            normed = layer.norm(x)
            new = layer.remember(normed[:, :count])
            stored += map(store, memory[2 * depth : 2 * depth + 2], new)
            if layer is self.layers[-1]:
                x = layer(x[:, count:], normed[:, count:], *stored[-2:], bias)
            else:
                x = layer(x, normed, *stored[-2:], both)
        # Each is an output of the step graph, so it cannot be the input itself.
        return x, [*stored, *(each.clone() for each in memory[len(stored) :])]


class Decoder(Transformer[Context]):
    """With a closed vocabulary: it can say the words of its training captions."""

    def __init__(self, config: DecoderConfig, channels: int, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary, lambda: ContextEmbedding(config, channels, vocabulary))

    def encode(
        self, context: Context, borrowed: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor]:
        x, bias = self.context(context, self.words)
        return self.remember_context(x, bias, borrowed)[0], bias[:, None]

    def read_context(self, x: Tensor, bias: Tensor) -> Tensor:
        """For pretraining: the last states of embedded context tokens that all see each other."""
        x = self.input_norm(x)
        for layer in self.layers:
            normed = layer.norm(x)
            x = layer(x, normed, *layer.remember(normed), bias[:, None])
        return x
