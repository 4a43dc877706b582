"""Choose an open-vocabulary model's boxes, and name those that its classes do not cover."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import ModelConfig
from cwatr.models.detector import Boxes, select, suppress, take
from cwatr.models.layers import HIDDEN
from cwatr.models.lexicon import Given, Tags
from cwatr.models.regions import area, overlap, roi_pool
from cwatr.runtime.text.lexicon import CATEGORIES
from cwatr.runtime.text.vocabulary import PAD, Vocabulary

_THINGS = ("object", "animal", "plant", "food")  # a place or a material has no outline
_PART_SHARE = 0.8  # with this much of it inside a better box of the same name, a box is a part


class BoxNamer(nn.Module):
    """Every cell's box is compared with the picture's best names and with the user's own."""

    novel: Tensor
    class_twins: Tensor
    yields: Tensor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, classes, lexicon = config, vocabulary.classes, vocabulary.lexicon
        of_names = vocabulary.label_classes[len(classes) :].tolist()
        novel = [x.category in _THINGS and c < 0 for x, c in zip(lexicon, of_names, strict=True)]
        places = [vocabulary.name_places.get(label.lower(), -2) for label in classes]
        kinds = [lexicon[place].category if place >= 0 else "person" for place in places]
        # A class gives way to names like its own: a "sheep" to a llama, and a person to none.
        yields = [
            [kind != "person" and (kind == "animal") == (other == "animal") for other in CATEGORIES]
            for kind in kinds
        ]
        for name, table in (
            ("novel", torch.tensor([*novel, False]).float()[:, None]),
            ("class_twins", torch.tensor(places) + 1),
            ("yields", torch.tensor(yields).float().repeat_interleave(2, 1).T),  # by `Name.kind`
        ):
            self.register_buffer(name, table, persistent=False)

    def forward(
        self,
        logits: Tensor,
        boxes: Tensor,
        embeddings: Tensor,
        mean: Tensor,
        classes: Tensor,
        tags: Tags,
        given: tuple[Given, Tensor] | None,
    ) -> Boxes:
        """From the dense outputs. `classes` has their embeddings, `mean` the mean picture's."""
        sizes, rules, size = self.config.detector, self.config.naming, len(self.novel) - 1
        # Objectness has learned how well a box fits from all classes, which helps the rare ones.
        objectness = logits[..., -1:].sigmoid()
        lift = rules.objectness_power * (objectness / rules.usual_objectness).log()
        closed, scores, labels = select(logits[..., :-1] + lift, boxes, sizes)
        own = torch.where((tags.tag_scores > 0) & (tags.names < size), tags.names, size)
        trust = F.embedding(own, self.novel)[..., 0] * (tags.tag_scores / rules.sure).clamp(max=1.0)
        names, kinds, rows = tags.names, tags.name_forms[..., 2], tags.name_embeddings
        bias, class_labels = torch.where(own < size, 0.0, HIDDEN), labels
        if given:
            (forms, twins, _), given_rows = given
            used, slots = forms[:, 0] != PAD, size + torch.arange(len(twins), device=twins.device)
            twinned = (self.class_twins[:, None] == twins).float()  # [classes, G]
            more = used * (1 - twinned.amax(0)), torch.where(used, rules.given_bonus, HIDDEN)
            trust, bias, names, kinds, rows = (
                torch.cat([x, y.expand(x.shape[0], *y.shape)], dim=1)
                for x, y in zip(
                    (trust, bias, names, kinds, rows),
                    (*more, slots, forms[:, 2], given_rows),
                    strict=True,
                )
            )
            # A given name that is one of the classes takes that class's boxes.
            found, slot = F.embedding(labels, twinned).topk(1)
            labels = torch.where(found[..., 0] > 0, len(classes) + size + slot[..., 0], labels)

        boxes = boxes.clamp(0.0, 1.0)
        looks = embeddings[:, 1:] + rules.picture_share * embeddings[:, :1]
        looks = rules.scale * (looks - rules.mean_share * mean)
        fits = torch.cat([looks @ rows.transpose(1, 2), F.linear(looks, classes)], dim=-1)
        fits = roi_pool(fits, torch.cat([closed, boxes], dim=1), self.config.backbone.grid).float()
        count = names.shape[1]
        rival = fits[..., count:].amax(-1, keepdim=True).clamp(min=rules.least_fit)
        shares = torch.cat([fits[..., :count] + bias[:, None], rival], dim=-1).softmax(-1)
        shares = shares[..., :count] * trust[:, None]

        lost = shares[:, : sizes.objects] @ F.embedding(kinds, self.yields)  # [B, K, classes]
        scores = scores * (1 - rules.demotion * lost.gather(2, class_labels[..., None])[..., 0])
        named = self._named(
            boxes, objectness[..., 0], shares[:, sizes.objects :], len(classes) + names
        )
        boxes, scores, labels = (
            torch.cat(each, dim=1) for each in zip((closed, scores, labels), named, strict=True)
        )
        scores, kept = scores.topk(sizes.objects)
        return take(boxes, kept), scores, labels.gather(1, kept)

    def _named(self, boxes: Tensor, objectness: Tensor, shares: Tensor, labels: Tensor) -> Boxes:
        rules = self.config.naming
        scores = objectness * shares.amax(-1) ** rules.share_power
        scores, cells = scores.topk(rules.candidates)
        chosen = shares.gather(1, cells[..., None].expand(-1, -1, shares.shape[2]))
        boxes, labels = take(boxes, cells), labels.gather(1, chosen.topk(1).indices[..., 0])
        scores = suppress(boxes, scores**rules.score_power, labels)
        # A llama's head looks like a llama too.
        iou, union = overlap(boxes[:, :, None], boxes[:, None])
        inside = iou * union > _PART_SHARE * area(boxes)[:, :, None]
        wholes = (
            inside & (labels[:, :, None] == labels[:, None]) & (scores[:, None] > scores[..., None])
        )
        return boxes, scores * (1 - rules.part_penalty * wholes.float().amax(-1)), labels
