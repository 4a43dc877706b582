"""What the decoder knows of a picture: tags, attributes, regions and a few scene tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import DecoderConfig
from cwatr.models.layers import HIDDEN
from cwatr.models.regions import geometry
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.vocabulary import PAD, Vocabulary

REGION_FLOOR = 0.15  # a less confident box stays out of the context
ATTRIBUTE_FLOOR = 0.35


class Context(NamedTuple):
    tags: Tensor  # [B, T]
    tag_scores: Tensor
    attributes: Tensor  # [B, A]; slot i belongs to region i
    attribute_scores: Tensor  # 0 where the region adds none
    labels: Tensor  # [B, R]
    scores: Tensor
    boxes: Tensor  # [B, R, 4]
    regions: Tensor  # [B, R, C]
    scene: Tensor  # [B, S, C]
    keyword_scores: Tensor  # [B, keywords]


class Masks(NamedTuple):
    """For pretraining: which tags and attributes to hide, and what to put in their place."""

    tags: Tensor  # [B, T]
    attributes: Tensor  # [B, A]
    slots: Tensor  # [slots, width]: without their own embeddings all masks would say the same


def attribute_set(confidences: Tensor) -> tuple[Tensor, Tensor]:
    """The paper's rule: each object, best first, adds its surest attribute not yet in the set.

    [B, objects, attributes] -> attributes and their scores [B, objects]; 0 where none is added.
    """
    names = torch.arange(confidences.shape[-1], device=confidences.device)
    free = torch.ones_like(confidences[:, 0])
    attributes, scores = [], []
    for row in confidences.unbind(1):
        score, attribute = (row * free).topk(1)
        added = score >= ATTRIBUTE_FLOOR
        free = torch.where((names == attribute) & added, 0.0, free)
        attributes.append(torch.where(added, attribute, 0))  # engines differ on a tie of zeros
        scores.append(score * added)
    return torch.cat(attributes, dim=1), torch.cat(scores, dim=1)


class ContextEmbedding(nn.Module):
    """Tags, attributes and labels are spelled with the caption's own word table.

    They get no position, so their order cannot matter and needs no shuffling.
    """

    tag_words: Tensor
    attribute_words: Tensor
    class_words: Tensor
    keyword_words: Tensor

    def __init__(self, config: DecoderConfig, channels: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        for buffer, names in (
            ("tag_words", vocabulary.tags),
            ("attribute_words", vocabulary.attributes),
            ("class_words", vocabulary.classes),
            ("keyword_words", vocabulary.keywords),
        ):
            self.register_buffer(buffer, spell(names, vocabulary), persistent=False)
        self.config, width = config, config.width
        self.tag_score, self.attribute_score = nn.Linear(1, width), nn.Linear(1, width)
        self.owner = nn.Linear(width, width, bias=False)
        self.region, self.box = nn.Linear(channels, width), nn.Linear(7, width)
        self.dropout = nn.Dropout(0.2)  # or the features would let it learn pictures by heart
        self.scene = nn.Linear(channels, width)
        self.scene_position = nn.Parameter(torch.randn(1 + config.scene_grid**2, width) * 0.5)
        if config.keywords:
            self.keyword_score = nn.Linear(1, width)

    def forward(
        self, context: Context, table: Tensor, masks: Masks | None = None
    ) -> tuple[Tensor, Tensor]:
        """Tokens [B, C, width], and an attention bias [B, C] that hides the empty slots.

        Tags come first, then attributes.
        """

        def spelled(names: Tensor, spelling: Tensor) -> Tensor:
            words = F.embedding(names, spelling)
            return (F.embedding(words, table) * (words != PAD)[..., None]).sum(-2)

        tags = spelled(context.tags, self.tag_words)
        attributes = spelled(context.attributes, self.attribute_words)
        labels = spelled(context.labels, self.class_words)
        if masks:
            tags, attributes = (
                torch.where(hidden[..., None], masks.slots[hidden.cumsum(1) - 1], names)
                for hidden, names in ((masks.tags, tags), (masks.attributes, attributes))
            )
            labels = labels * 0  # they would give the masked tags away
        placed = self.box(torch.cat([geometry(context.boxes), context.scores[..., None]], dim=-1))
        parts = [(tags + self.tag_score(context.tag_scores[..., None]), context.tag_scores)]
        if self.config.attributes:
            # An attribute carries its owner's label and box, or "red" could go to any noun.
            owners = self.owner((labels + placed)[:, : context.attributes.shape[1]])
            scores = context.attribute_scores
            parts.append((attributes + self.attribute_score(scores[..., None]) + owners, scores))
        if self.config.keywords and not masks:
            count = min(self.config.keywords, context.keyword_scores.shape[1])
            scores, names = context.keyword_scores.topk(count)
            keywords = spelled(names, self.keyword_words) + self.keyword_score(scores[..., None])
            parts.append((keywords, scores))
        regions = labels + placed + self.region(self.dropout(context.regions))
        parts.append((regions, context.scores * (context.scores >= REGION_FLOOR)))
        scene = self.scene(self.dropout(context.scene)) + self.scene_position
        parts.append((scene, torch.ones_like(scene[..., 0])))
        tokens, present = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
        return tokens, torch.where(present > 0, 0.0, HIDDEN)


def spell(names: Sequence[str], vocabulary: Vocabulary) -> Tensor:
    words = [torch.tensor(vocabulary.encode(split_words(name)), dtype=torch.long) for name in names]
    return nn.utils.rnn.pad_sequence(words, batch_first=True, padding_value=PAD)
