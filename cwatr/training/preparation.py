"""Before the stages: the vocabulary, the model's first weights and the cached features."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from cwatr.data.samples import Sample, find_pictures
from cwatr.models import bert
from cwatr.models.config import ModelConfig
from cwatr.models.cwatr import Decoder
from cwatr.models.model import Model
from cwatr.models.open_model import OpenModel, new_model
from cwatr.models.siglip import Siglip
from cwatr.models.store import load_weights
from cwatr.runtime.errors import DataError
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.hub import published_weights
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text.nouns import Nouns
from cwatr.training.data.corpus import Corpus
from cwatr.training.data.features import FeatureCache
from cwatr.training.data.labels import labelled_boxes
from cwatr.training.data.smoothing import fit_smoothing
from cwatr.training.data.vocabulary import build_vocabulary, empty_vocabulary
from cwatr.training.decoder.contexts import usable_captions
from cwatr.training.decoder.warm_start import warm_start
from cwatr.training.lexicon.install import fill_lexicon, read_lexicon, with_lexicon


class Prepared(NamedTuple):
    model: Model
    corpus: Corpus
    kept: dict[str, str]  # stages that the data cannot train, and why


def prepare(
    samples: Sequence[Sample],
    features: Path,
    config: ModelConfig,
    seed: int,
    lexicon_file: Path | None = None,
) -> Prepared:
    if not any(sample.path and sample.captions for sample in samples):
        raise DataError("training needs pictures with English captions, and the data has none")
    paths = find_pictures([sample for sample in samples if sample.path])  # before any download
    torch.manual_seed(seed)
    boxed = any(sample.instances for sample in samples if sample.path)

    known = empty_vocabulary(bert.word_pieces() if config.decoder.bert else ())
    if lent := None if boxed else _default_with_heads_of(config):
        classes, attributes = (tuple(lent.vocabulary[x]) for x in ("classes", "attributes"))
        known = replace(known, classes=classes, attributes=attributes)
    vocabulary, nouns = build_vocabulary(samples, config.keywords, known, trained=False)
    lexicon = read_lexicon(lexicon_file, config) if config.lexicon.names else None
    model = new_model(
        config, with_lexicon(vocabulary, lexicon.names) if lexicon else vocabulary
    ).eval()
    unfitted = {
        name: x.cpu().numpy()
        for name, x in model.backbone.state_dict().items()
        if name in getattr(model.backbone, "own_weights", ())
    }
    load_weights(model.backbone, unfitted | published_weights(asdict(config.backbone)))
    if isinstance(model.backbone, Siglip):
        fit_smoothing(model.backbone, paths)
    if config.decoder.bert and isinstance(model.decoder, Decoder):
        bert.load_bert(model.decoder, vocabulary)
    corpus = cached(samples, model, nouns, features)
    if lexicon and isinstance(model, OpenModel):
        fill_lexicon(model, lexicon, corpus)
        warm_start(model)
    kept = {}
    if lent:
        for part in ("standardize", "detector", "attributes"):
            load_weights(model.get_submodule(part), lent.weights, prefix=f"{part}.")
    else:
        model.standardize.fit(corpus.cache.features(corpus.rows[:: 1 + len(corpus.rows) // 512]))
    if not boxed:
        outcome = "the default model's is used" if lent else "the model will find no objects"
        kept = dict.fromkeys(("detector", "attributes"), f"the data has no boxes, so {outcome}")
    elif not any(box.attributes for s in corpus.pictures for box in labelled_boxes(s, nouns)):
        kept["attributes"] = 'no region or caption gives a box an attribute, as "a red bus" does'
    return Prepared(model, corpus, kept)


def _default_with_heads_of(config: ModelConfig) -> Checkpoint | None:
    default = Checkpoint.read(MODELS["small"].checkpoint)
    theirs, parts = ModelConfig().changed(default.config), ("backbone", "detector", "attributes")
    return default if all(getattr(config, x) == getattr(theirs, x) for x in parts) else None


def cached(samples: Sequence[Sample], model: Model, nouns: Nouns, features: Path) -> Corpus:
    pictures = [sample for sample in samples if sample.path]
    longest = model.config.decoder.max_tokens - 1
    fitting = (usable_captions(sample, model.vocabulary, longest) for sample in pictures)
    if any(sample.captions for sample in pictures) and not any(fitting):
        raise DataError(
            f"every caption is over {longest} words: raise decoder.max_tokens with --set"
        )
    cache = FeatureCache(features, model.backbone, model.config.backbone)
    rows = np.array(cache.add(pictures, find_pictures(pictures)))
    texts = [sample for sample in samples if not sample.path]
    return Corpus(pictures, texts, model.vocabulary, nouns, cache, rows)
