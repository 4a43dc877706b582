"""The open-vocabulary model: the same parts, with names from a lexicon."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cwatr.models.box_namer import BoxNamer
from cwatr.models.config import ModelConfig
from cwatr.models.context import Context
from cwatr.models.copying import CopyingDecoder, OpenContext
from cwatr.models.lexicon import Given, LexiconTagger, Tags
from cwatr.models.model import Detections, Model
from cwatr.models.open_detector import OpenDetector
from cwatr.runtime.text.vocabulary import Vocabulary

_FOUND = len(Detections._fields)


class OpenModel(Model):
    """A box's label is a class or, after the classes, a place in the lexicon."""

    detector: OpenDetector
    tagger: LexiconTagger
    decoder: CopyingDecoder
    detector_outputs = (*Detections._fields, "names", *Tags._fields[2:], "embedding")

    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        self.box_namer = BoxNamer(config, vocabulary)

    def _new_detector(self) -> OpenDetector:
        return OpenDetector(
            self.config.detector, self.config.backbone, len(self.vocabulary.classes)
        )

    def _new_tagger(self) -> nn.Module:
        return LexiconTagger(self.config.lexicon, self.config.backbone.width, self.vocabulary)

    def _new_decoder(self) -> CopyingDecoder:
        return CopyingDecoder(self.config, self.vocabulary)

    def detector_inputs(self) -> dict[str, Tensor]:
        return Given.none(self.config.backbone.width)._asdict()

    def run_detector(self, features: Tensor, pixels: Tensor, *given: Tensor) -> Sequence[Tensor]:
        return self._detect(features, pixels, self.tagger.table(), Given(*given))

    def _detect(
        self, features: Tensor, pixels: Tensor, table: Tensor, names: Given | None = None
    ) -> Sequence[Tensor]:
        embeddings = features[..., -self.config.backbone.width :]
        given = names and (names, self.tagger.given_table(names, table))
        with torch.autocast(features.device.type, enabled=False):  # ranks need the precision
            tags = self.tagger(embeddings[:, 0], table, given)
        standardized = self.standardize(features)
        logits, boxes = self.detector.dense(standardized, pixels)
        classes, mean = self.detector.class_embeddings, self.tagger.mean_picture
        named = self.box_namer(
            logits.float(), boxes.float(), embeddings, mean, classes, tags, given
        )
        found = self._detections(standardized, named, tags.tag_scores)
        return [*found, tags.names, *tags[2:], embeddings[:, 0]]

    def perceive(self, features: Tensor, pixels: Tensor, table: Tensor | None = None) -> Context:
        """Give the tagger's `table` to save making it again."""
        outputs = self._detect(features, pixels, self.tagger.table() if table is None else table)
        context = self.described(Detections(*outputs[:_FOUND]), pixels)
        return context._replace(tags=outputs[_FOUND][:, : context.tags.shape[1]])

    def decoder_context(self, outputs: Sequence[Tensor], attribute_scores: Tensor) -> OpenContext:
        found, (names, *rest, _) = Detections(*outputs[:_FOUND]), outputs[_FOUND:]
        tags = Tags(names, found.tag_scores, *rest)
        return OpenContext(self.context(found, attribute_scores), tags)

    def with_tags(self, context: Context, table: Tensor) -> OpenContext:
        """Tagged anew from the first scene token, which training may have changed."""
        width, standardize = self.config.backbone.width, self.standardize
        picture = context.scene[:, 0, -width:] / standardize.gain[-width:]
        with torch.autocast(picture.device.type, enabled=False):
            return OpenContext(context, self.tagger(picture + standardize.mean[-width:], table))


def new_model(config: ModelConfig, vocabulary: Vocabulary) -> Model:
    return (OpenModel if config.lexicon.names else Model)(config, vocabulary)
