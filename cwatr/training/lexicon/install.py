"""Put a lexicon into a new model: its names into the vocabulary, its embeddings into the parts."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from cwatr.models.config import ModelConfig
from cwatr.models.open_model import OpenModel
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text.lexicon import MAX_GIVEN, Name
from cwatr.runtime.text.vocabulary import FREE, Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.lexicon.file import Lexicon


def read_lexicon(file: Path | None, config: ModelConfig) -> Lexicon:
    """Without a file, that of `base`."""
    if config.backbone.kind != "siglip" or config.lstm.members or config.decoder.bert:
        raise UsageError("a lexicon needs the backbone and decoder of --preset base")
    if file:
        return Lexicon.read(file)
    base = Checkpoint.read(MODELS["base"].checkpoint)
    codes, steps, mean, listed = (
        torch.tensor(base.weights[f"tagger.{name}"]).float()
        for name in ("codes", "steps", "mean_text", "listed")
    )
    names = Vocabulary.from_json(base.vocabulary).lexicon
    return Lexicon(names, codes * steps[:, None] + mean, listed)


def with_lexicon(vocabulary: Vocabulary, names: Sequence[Name]) -> Vocabulary:
    """The names are the tags, and each one's singular and plural is a token."""
    own = frozenset(vocabulary.words)
    forms = dict.fromkeys(form for name in names for form in (name.text, name.plural) if form)
    copied = tuple(form for form in forms if form not in own) + (FREE,) * 2 * MAX_GIVEN
    return replace(
        vocabulary,
        words=vocabulary.words + copied,
        tags=tuple(name.text for name in names),
        # A caption word may well follow "a" as a modifier: "a broccoli salad".
        mass_nouns=tuple(x.text for x in names if not x.plural and x.text not in own),
        lexicon=tuple(names),
        copied=len(copied),
    )


def fill_lexicon(model: OpenModel, lexicon: Lexicon, corpus: Corpus) -> None:
    width, places = model.config.backbone.width, model.vocabulary.name_places
    pictures = corpus.cache.summaries(corpus.rows[:: 1 + len(corpus.rows) // 4096])
    model.tagger.fill(lexicon.embeddings, lexicon.listed, pictures[:, 0, -width:])
    table = model.tagger.table()
    for embedding, label in zip(
        model.detector.class_embeddings, model.vocabulary.classes, strict=True
    ):
        if label.lower() in places:
            embedding.copy_(table[places[label.lower()]].half())
