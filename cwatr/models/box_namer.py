"""Choose an open-vocabulary model's boxes, and name those that its classes do not cover."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cwatr.models.config import ModelConfig
from cwatr.models.detector import Boxes, select, take
from cwatr.models.layers import HIDDEN
from cwatr.models.lexicon import Given, Tags
from cwatr.models.regions import roi_pool
from cwatr.models.siglip import unit
from cwatr.runtime.text.vocabulary import Vocabulary

_THINGS = ("object", "animal", "plant", "food")  # a place or a material has no outline
P = {"scale": 60.0, "mean": 0.6, "picture": 0.3, "a": 0.5, "b": 0.7, "sure": 0.3, "demote": 0.8}


class BoxNamer(nn.Module):
    novel: Tensor
    class_places: Tensor
    yields: Tensor

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.config, classes = config, vocabulary.classes
        of_names = vocabulary.label_classes[len(classes) :].tolist()
        novel = [
            x.category in _THINGS and c < 0
            for x, c in zip(vocabulary.lexicon, of_names, strict=True)
        ]
        places = [vocabulary.name_places.get(label.lower(), -2) for label in classes]
        for name, table in (
            ("novel", torch.tensor([*novel, False]).float()[:, None]),
            ("class_places", torch.tensor(places)[:, None]),
            ("yields", torch.tensor([label != "person" for label in classes]).float()[:, None]),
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
        sizes, size = self.config.detector, len(self.novel) - 1
        closed, scores, labels = select(logits[..., :-1], boxes, sizes.candidates, sizes.objects)
        count = self.config.lexicon.proposals
        proposed, objectness, _ = select(logits[..., -1:], boxes, 4 * count, count)
        pooled = roi_pool(
            embeddings[:, 1:], torch.cat([closed, proposed], 1), self.config.backbone.grid
        )
        looks = P["scale"] * (unit(pooled + P["picture"] * embeddings[:, :1]) - P["mean"] * mean)
        absent = (tags.tag_scores <= 0) | (tags.names >= size)
        fits = (
            looks @ tags.name_embeddings.transpose(1, 2) + torch.where(absent, HIDDEN, 0.0)[:, None]
        )
        names = tags.names
        novel = F.embedding(torch.where(absent, size, names), self.novel)[..., 0]
        trust = novel * (tags.tag_scores / P["sure"]).clamp(max=1.0)
        fits = torch.cat([F.linear(looks, classes), fits], -1)
        shares = fits.softmax(-1)[..., len(classes) :] * trust[:, None]
        rival = shares[:, : sizes.objects].sum(-1) * F.embedding(labels, self.yields)[..., 0]
        scores = scores * (1 - P["demote"] * rival)
        pairs = objectness[..., None] ** P["a"] * shares[:, sizes.objects :] ** P["b"]
        best, which = pairs.topk(1)
        named = len(classes) + names.gather(1, which[..., 0])
        scores, kept = torch.cat([scores, best[..., 0]], 1).topk(sizes.objects)
        return (
            take(torch.cat([closed, proposed], 1), kept),
            scores,
            torch.cat([labels, named], 1).gather(1, kept),
        )
