"""The open-vocabulary tagger: a picture's embedding against the text embeddings of a lexicon."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import LexiconConfig
from cwatr.models.layers import HIDDEN
from cwatr.runtime.text.lexicon import CATEGORIES, MAX_GIVEN
from cwatr.runtime.text.vocabulary import PAD, Vocabulary

LOGIT_SCALE = 112.0  # SigLIP 2's own
_CANDIDATES = 32
_MOST_DOUBT = 4.0  # of an animal, in logits
_LEVELS = 3  # a name, its parent and its grandparent


class Given(NamedTuple):
    """The user's own names. They take the places after the lexicon's; zeros are an empty slot."""

    given_forms: Tensor  # [G, 3], as in `Tags`
    given_twins: Tensor  # [G]: 1 + the place of the lexicon's name that means the same
    given_embeddings: Tensor  # [G, width]: the text tower's, for a name without a twin

    @classmethod
    def none(cls, width: int) -> "Given":
        integers = torch.zeros(MAX_GIVEN, 4, dtype=torch.long)
        return cls(integers[:, :3].clone(), integers[:, 3].clone(), torch.zeros(MAX_GIVEN, width))


class Tags(NamedTuple):
    names: Tensor  # [B, N], best first; no two are kin
    tag_scores: Tensor  # their shares of the probability; 0 in an empty slot
    name_logits: Tensor  # 0 is that of an average name
    name_forms: Tensor  # [B, N, 3]: the singular's token, the plural's, and `Name.kind`
    name_embeddings: Tensor  # [B, N, width]
    word_logits: Tensor  # [B, own words]: the logit of each word that is a name, and else 0


class LexiconTagger(nn.Module):
    codes: Tensor
    steps: Tensor
    listed: Tensor
    mean_text: Tensor
    mean_picture: Tensor
    lineage: Tensor
    forms: Tensor
    priors: Tensor
    animals: Tensor
    people: Tensor
    word_names: Tensor
    is_name: Tensor

    def __init__(self, config: LexiconConfig, width: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, names = config, vocabulary.lexicon
        self.register_buffer("codes", torch.zeros(len(names), width, dtype=torch.int8))
        self.register_buffer("steps", torch.zeros(len(names)))
        self.register_buffer("listed", torch.zeros(len(names)))
        self.register_buffer("mean_text", torch.zeros(width))
        self.register_buffer("mean_picture", torch.zeros(width))
        parents = torch.tensor([i if x.parent < 0 else x.parent for i, x in enumerate(names)])
        lineage = [torch.arange(len(names))]
        while len(lineage) < _LEVELS:
            lineage.append(parents[lineage[-1]])
        categories = torch.tensor([CATEGORIES.index(name.category) for name in names])
        animals, people, graphics = (
            categories == CATEGORIES.index(each) for each in ("animal", "person", "graphic")
        )
        word_names = torch.tensor([vocabulary.name_places.get(x, -1) for x in vocabulary.own_words])
        for name, table in (
            ("lineage", torch.stack(lineage, dim=1).int()),  # 32 bits keep the template small
            ("forms", torch.tensor([*map(vocabulary.forms_of, names)]).int()),
            ("priors", config.graphic_bonus * graphics),
            ("animals", animals.float()),
            ("people", people.nonzero()[:, 0]),
            ("word_names", word_names.clamp(min=0).int()),
            ("is_name", (word_names >= 0).float()),
        ):
            self.register_buffer(name, table, persistent=False)

    def fill(self, embeddings: Tensor, listed: Tensor, pictures: Tensor) -> None:
        """Store the names' embeddings in 8 bits. `pictures` holds training pictures' embeddings."""
        self.mean_text.copy_(embeddings.mean(0).half())
        centred = embeddings - self.mean_text  # what all names share tells none apart
        self.steps.copy_((centred.abs().amax(1) / 127).half())
        self.codes.copy_((centred / self.steps[:, None]).round().clamp(-127, 127))
        self.listed.copy_(listed)
        self.mean_picture.copy_(pictures.mean(0).half())

    def table(self) -> Tensor:
        """[lexicon, width]"""
        return self.codes.float() * self.steps[:, None]

    def prior(self) -> Tensor:
        """[lexicon]: a word that only WordNet has is less likely to be the one that people use."""
        return self.priors - self.config.rare_penalty * (1 - self.listed)

    def given_table(self, given: Given, table: Tensor) -> Tensor:
        """[G, width]: the given names as rows like those of `table`."""
        twins = given.given_twins
        known = F.embedding(torch.where(twins > 0, twins - 1, 0), table)
        return torch.where(twins[:, None] > 0, known, given.given_embeddings - self.mean_text)

    def forward(
        self, picture: Tensor, table: Tensor, given: tuple[Given, Tensor] | None = None
    ) -> Tags:
        """`picture` is [B, width], of unit length. `given` comes with its `given_table`."""
        config, size = self.config, len(self.lineage)
        # Without part of the mean picture, some names would fit everything.
        distinct = LOGIT_SCALE * (picture - config.mean_share * self.mean_picture)
        logits = F.linear(distinct[:, None], table, self.prior())[:, 0].float()
        # A picture that looks like a person has to look much more like an animal to be called one.
        person = logits[:, self.people].amax(1, keepdim=True)
        logits = logits - self.animals * (person + config.animal_margin - logits).clamp(
            0.0, _MOST_DOUBT
        )
        word_logits = logits.index_select(1, self.word_names) * self.is_name
        lineage, forms = self.lineage.long(), self.forms.long()
        if given:
            (given_forms, twins, _), rows = given
            bonus = torch.where(given_forms[:, 0] == PAD, HIDDEN, config.given_bonus)
            logits = torch.cat([logits, F.linear(distinct, rows) + bonus], dim=1)
            places = size + torch.arange(len(twins), device=twins.device)
            lineage = torch.cat([lineage, places[:, None].expand(-1, _LEVELS)])
            forms = torch.cat([forms, given_forms])
        best, candidates = logits.topk(_CANDIDATES)
        lineages = F.embedding(candidates, lineage)
        if given:
            lineages = _as_given(lineages, twins - 1, size)
        shares = (best / config.temperature).softmax(-1)
        names, scores = generalize(lineages, shares, config.sure)
        scores, ranks = scores.topk(config.names)
        names = torch.where(scores > 0, names.gather(1, ranks), 0)  # engines differ on ties
        embeddings = F.embedding(torch.where(names < size, names, 0), table)
        if given:
            own = F.embedding(torch.where(names < size, 0, names - size), rows)
            embeddings = torch.where(names[..., None] < size, embeddings, own)
        chosen = logits.gather(1, names), F.embedding(names, forms), embeddings
        return Tags(names, scores, *chosen, word_logits)


def _as_given(lineages: Tensor, twins: Tensor, first: int) -> Tensor:
    """The user's word wins: with "dog" given, a beagle is a dog, and never just a canine."""
    nearness = torch.arange(_LEVELS, 0, -1, device=twins.device)[:, None]
    found, slots = ((lineages[..., None] == twins).float() * nearness).amax(-2).topk(1)
    return torch.where(found > 0, first + slots, lineages)


def generalize(lineage: Tensor, shares: Tensor, sure: float) -> tuple[Tensor, Tensor]:
    """Where siblings tie, their parent takes their place: "antelope" for gazelle and impala.

    `lineage` [B, K, levels] and `shares` [B, K] are those of the candidates, best first. A name
    stays if it has `sure` of its siblings' total. Gives the names and their totals [B, K], with 0
    for one that is kin to a better one.
    """
    same = (lineage.flatten(1)[:, :, None, None] == lineage[:, None]).float()  # [B, K * L, K, L]
    totals = (same.amax(-1) * shares[:, None]).sum(-1).unflatten(1, (-1, _LEVELS))
    own = (same[..., 0] * shares[:, None]).sum(-1).unflatten(1, (-1, _LEVELS))
    names, scores = lineage[..., -1], totals[..., -1]
    for level in reversed(range(_LEVELS - 1)):
        stays = totals[..., level] >= sure * (totals - own)[..., level + 1]
        names = torch.where(stays, lineage[..., level], names)
        scores = torch.where(stays, totals[..., level], scores)
    above = (names[:, :, None, None] == lineage[:, None]).float().amax(-1)  # [B, K, K]
    rank = torch.arange(shares.shape[1], device=shares.device)
    repeated = ((above + above.transpose(1, 2)) * (rank[:, None] > rank)).amax(-1) > 0
    return names, torch.where(repeated, 0.0, scores)
