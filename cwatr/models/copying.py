"""The CWATR decoder with a pointer, so that it can say names that no caption taught it.

The first tokens are the decoder's own words; the rest are names that it can only copy. A step
scores its own words and, in slots behind them, the singular and plural of the context's names.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import ModelConfig
from cwatr.models.context import REGION_FLOOR, Context, spell
from cwatr.models.cwatr import Transformer
from cwatr.models.decoding import CANDIDATES
from cwatr.models.layers import HIDDEN
from cwatr.models.lexicon import Tags
from cwatr.models.regions import geometry
from cwatr.runtime.text.lexicon import CATEGORIES
from cwatr.runtime.text.vocabulary import PAD, UNKNOWN, Vocabulary

_TEXT_GAIN = 40.0  # gives a name's embedding channels of about unit size
_LOGIT_UNIT = 5.0


class OpenContext(NamedTuple):
    context: Context  # its own `tags` are not read
    tags: Tags
    # In training, [B, 1, 1]: 0 hides all that the decoder sees of a picture but names and boxes.
    sighted: Tensor | None = None


class Pointer(NamedTuple):
    """What a step knows of a picture's names. It follows the keys and values in `memory`."""

    tokens: Tensor  # [B, slots]; PAD in an empty slot
    inputs: Tensor  # [B, slots, width]: added to a token's embedding once it has been said
    keys: Tensor  # [B, slots, width]
    evidence: Tensor  # [B, 1, own words]: how well the picture matches each word that is a name


class OpenContextEmbedding(nn.Module):
    attribute_words: Tensor
    class_words: Tensor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        width, channels = config.decoder.width, config.backbone.channels
        self.config, self.classes = config, len(vocabulary.classes)
        for buffer, table in (
            ("attribute_words", spell(vocabulary.attributes, vocabulary)),
            ("class_words", spell([*vocabulary.classes, ""], vocabulary)),
        ):
            self.register_buffer(buffer, table, persistent=False)
        self.name = nn.Linear(config.backbone.width, width)
        self.kind = nn.Parameter(torch.randn(2 * len(CATEGORIES), width) * 0.3)
        self.name_score, self.attribute_score = nn.Linear(4, width), nn.Linear(1, width)
        self.owner = nn.Linear(width, width, bias=False)
        self.region, self.box = nn.Linear(channels, width), nn.Linear(7, width)
        self.scene = nn.Linear(channels, width)
        self.summary = nn.Linear(config.backbone.width, config.lexicon.summaries * width)
        count = 1 + config.decoder.scene_grid**2 + config.lexicon.summaries
        self.scene_position = nn.Parameter(torch.randn(count, width) * 0.5)
        self.dropout = nn.Dropout(0.25)  # or the features would let it learn pictures by heart

    def forward(self, given: OpenContext, table: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Tokens [B, C, width], names first, and their attention bias [B, C].

        Then the names' meanings [B, N, width] and their singular and plural tokens [B, N, 2].
        """
        context, count = given.context, self.config.lexicon.copied
        names, scores, logits, forms, embeddings = (x[:, :count] for x in given.tags[:5])

        def spelled(words: Tensor) -> Tensor:
            own = (words != PAD) & (words < len(table))
            return (F.embedding(torch.where(own, words, PAD), table) * own[..., None]).sum(-2)

        kinds = F.embedding(forms[..., 2], self.kind)
        forms = torch.where(scores[..., None] > 0, forms[..., :2], PAD)
        meanings = self.name(self.dropout(embeddings * _TEXT_GAIN)) + kinds
        logits = logits / _LOGIT_UNIT
        rank = torch.arange(count, device=names.device).expand_as(names)
        strength = torch.stack([2 * scores, logits - 2, logits - logits[:, :1], 1 / (1 + rank)], -1)
        tags = meanings + spelled(forms[..., :1]) + self.name_score(strength)

        named = (context.labels[..., None] == self.classes + names[:, None]).to(meanings.dtype)
        closed = torch.where(context.labels < self.classes, context.labels, self.classes)
        labels = spelled(F.embedding(closed, self.class_words)) + named @ meanings
        placed = labels + self.box(
            torch.cat([geometry(context.boxes), context.scores[..., None]], -1)
        )
        # An attribute carries its owner's label and box, or "red" could go to any noun.
        attributes = spelled(F.embedding(context.attributes, self.attribute_words))
        attributes = attributes + self.attribute_score(context.attribute_scores[..., None])
        attributes = attributes + self.owner(placed[:, : context.attributes.shape[1]])

        regions, scene = self.region(self.dropout(context.regions)), self.dropout(context.scene)
        summaries = self.summary(scene[:, :1, -self.summary.in_features :])
        scene = torch.cat(
            [
                self.scene(scene),
                summaries.reshape(-1, self.config.lexicon.summaries, tags.shape[2]),
            ],
            1,
        )
        if given.sighted is not None:
            regions, scene = regions * given.sighted, scene * given.sighted
        tokens = torch.cat([tags, attributes, placed + regions, scene + self.scene_position], dim=1)
        sure = context.scores * (context.scores >= REGION_FLOOR)
        present = [scores, context.attribute_scores, sure, torch.ones_like(scene[..., 0]).float()]
        return tokens, torch.where(torch.cat(present, dim=1) > 0, 0.0, HIDDEN), meanings, forms


class CopyingDecoder(Transformer[OpenContext]):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(
            config.decoder, vocabulary, lambda: OpenContextEmbedding(config, vocabulary)
        )
        width = config.decoder.width
        self.number = nn.Parameter(torch.randn(2, width) * 0.3)  # singular, plural
        self.pointer_norm, self.pointer_keys = nn.LayerNorm(width), nn.Linear(width, 2 * width)
        self.pointer_query = nn.Linear(width, width)
        self.evidence_head = nn.Linear(width, 1)
        self.state_axes += [{0: "batch"}] * len(Pointer._fields)

    def encode(
        self, context: OpenContext, borrowed: Tensor | None = None
    ) -> tuple[list[Tensor], Tensor]:
        x, bias, meanings, forms = self.context(context, self.words)
        memory, x = self.remember_context(x, bias, borrowed)
        keys = self.pointer_keys(self.pointer_norm(x[:, : forms.shape[1]]))
        evidence = context.tags.word_logits / _LOGIT_UNIT
        pointer = Pointer(
            forms.flatten(1),
            (meanings[:, :, None] + self.number).flatten(1, 2),
            keys.unflatten(2, (2, -1)).flatten(1, 2),
            evidence[:, None],
        )
        return [*memory, *pointer], bias[:, None]

    def embed(self, tokens: Tensor, memory: Sequence[Tensor]) -> Tensor:
        pointer = self._pointer(memory)
        copied = (tokens[..., None] == pointer.tokens[:, None]).to(pointer.inputs.dtype)
        return F.embedding(self._own(tokens), self.words) + copied @ pointer.inputs

    def scores(self, states: Tensor, memory: Sequence[Tensor]) -> Tensor:
        """A name that is also a word of the decoder's has both scores, in its slot alone."""
        pointer = self._pointer(memory)
        normed = self.readout[0](states)
        own = self.logits(states).float() + self.evidence_head(normed).float() * pointer.evidence
        query = self.pointer_query(normed) * normed.shape[-1] ** -0.5
        rows = self._own(pointer.tokens)[:, None].expand(-1, states.shape[1], -1)
        slots = own.gather(2, rows) + query @ pointer.keys.transpose(1, 2)
        slots = torch.where(pointer.tokens[:, None] == PAD, HIDDEN, slots)
        taken = torch.where(rows == UNKNOWN, PAD, rows)
        return torch.cat([own.scatter(2, taken, torch.full_like(slots, HIDDEN)), slots], dim=-1)

    def rules(self, tokens: Tensor, memory: Sequence[Tensor] = ()) -> Tensor:
        kinds = F.embedding(tokens, self.word_kind[:, None])
        own = F.embedding(kinds[..., 0], self.may_follow[:, : len(self.words)])
        slots = F.embedding(self._pointer(memory).tokens, self.may_follow.T).transpose(1, 2)
        return torch.cat([own, slots.gather(1, kinds.expand(-1, -1, slots.shape[2]))], dim=-1)

    def offer(
        self, log_probs: Tensor, logit_bias: Tensor, forced: Tensor, state: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        slots = logit_bias.gather(1, self._pointer(state).tokens)
        biased = log_probs + torch.cat([logit_bias[:, : len(self.words)], slots], dim=1)[:, None]
        best, columns = biased.topk(CANDIDATES - 1)
        column = self.columns_of(forced, state)
        # A required name that the context lacks fits wherever an unknown word would.
        lacking = torch.where(column == UNKNOWN, -HIDDEN, 0.0) + logit_bias.gather(1, forced)
        last = log_probs.gather(2, column[..., None]) + lacking[..., None]
        tokens = self.tokens_of(columns, state)
        return torch.cat([best, last], dim=-1), torch.cat([tokens, forced[..., None]], dim=-1)

    def columns_of(self, tokens: Tensor, memory: Sequence[Tensor]) -> Tensor:
        """A name that the context lacks is an unknown word, unless it is the decoder's own."""
        found = (tokens[..., None] == self._pointer(memory).tokens[:, None]).float()
        matched, slots = found.topk(1)
        return torch.where(matched[..., 0] > 0, len(self.words) + slots[..., 0], self._own(tokens))

    def tokens_of(self, columns: Tensor, memory: Sequence[Tensor]) -> Tensor:
        own = columns < len(self.words)
        slots = torch.where(own, 0, columns - len(self.words)).flatten(1)
        return torch.where(own, columns, self._pointer(memory).tokens.gather(1, slots).view_as(own))

    def _own(self, tokens: Tensor) -> Tensor:
        return torch.where(tokens < len(self.words), tokens, UNKNOWN)

    def _pointer(self, memory: Sequence[Tensor]) -> Pointer:
        return Pointer(*memory[-len(Pointer._fields) :])
