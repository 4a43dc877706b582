"""Teach a model with a lexicon the subjects' names. Its decoder copies them, and stays as it is."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cwatr.models.layers import HIDDEN
from cwatr.models.lexicon import LOGIT_SCALE
from cwatr.models.open_model import OpenModel
from cwatr.runtime.text.vocabulary import FREE, Vocabulary
from cwatr.training.data.corpus import Corpus
from cwatr.training.finetune.subjects import Subject

_MOST_PICTURES = 2048
_STIFFNESS = 2.0  # the cost of a squared step away from a name's first embedding
_LOOKALIKES = 4.0  # the weight of all pictures without a subject, against all with it


def with_subjects(
    known: Vocabulary, subjects: Sequence[Subject], labels: Sequence[str]
) -> Vocabulary:
    """With the boxes' labels among the classes, and each subject in the lexicon."""
    texts = {name.text for name in known.lexicon}
    names = {x.name.text: x.name for x in subjects if x.name.text not in texts}.values()
    forms = dict.fromkeys(form for name in names for form in (name.text, name.plural) if form)
    new, free = [form for form in forms if not known.find([form])], known.words.index(FREE)
    return replace(
        known,
        words=(*known.words[:free], *new, *known.words[free:]),
        classes=tuple(dict.fromkeys([*known.classes, *labels])),
        tags=(*known.tags, *(name.text for name in names)),
        mass_nouns=(*known.mass_nouns, *(name.text for name in names if not name.plural)),
        lexicon=(*known.lexicon, *names),
        copied=known.copied + len(new),
    )


def fit_names(
    old: OpenModel, model: OpenModel, corpus: Corpus, subjects: Sequence[Subject], scenes: Tensor
) -> None:
    """Move each name's embedding until it is among the best tags of its pictures and no others.

    `scenes` [N, width] holds the remembered scenes' embeddings, which keep their old tags.
    """
    tagger, vocabulary, known = model.tagger, model.vocabulary, len(old.vocabulary.lexicon)
    by_place = {vocabulary.name_places[x.name.text]: x for x in subjects}
    places, config = torch.tensor([*by_place]), tagger.config
    chosen = np.arange(len(corpus.rows))[:: 1 + len(corpus.rows) // _MOST_PICTURES]
    pictures = corpus.cache.summaries(corpus.rows[chosen])[:, 0, -scenes.shape[1] :]
    shown = torch.tensor(
        [[x.is_shown(corpus.pictures[i]) for x in by_place.values()] for i in chosen]
    )
    distinct = torch.cat([pictures, scenes]) - config.mean_share * tagger.mean_picture
    distinct = distinct * LOGIT_SCALE / config.temperature
    tagger.listed[places] = 1
    table, prior = tagger.table(), tagger.prior() / config.temperature
    logits = F.linear(distinct, table, prior)
    logits[:, known:] = HIDDEN
    shares = logits.softmax(1)
    # A name that the lexicon lacks starts as a blend of what its pictures were called.
    blends = F.normalize(shown.T.float() @ shares[: len(pictures)], p=1) @ table
    first = torch.where(places[:, None] < known, table[places], blends)
    rivals = logits.index_fill(1, places, HIDDEN).logsumexp(1, keepdim=True) - prior[places]
    targets = torch.cat([shown.float(), shares[len(pictures) :, places]])
    is_positive = F.pad(shown, (0, 0, 0, len(scenes)))
    counts = is_positive.sum(0).clamp(min=1)
    weights = torch.where(is_positive, 1 / counts, _LOOKALIKES / (len(targets) - counts))

    step = torch.zeros_like(first, requires_grad=True)
    optimizer = torch.optim.LBFGS([step], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        margins = distinct @ (first + step).T - rivals
        total = F.binary_cross_entropy_with_logits(margins, targets, weights, reduction="sum")
        total = total + _STIFFNESS * step.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    rows = first + step.detach()
    tagger.steps[places] = (rows.abs().amax(1) / 127).clamp(min=1e-6).half().float()
    tagger.codes[places] = (rows / tagger.steps[places, None]).round().clamp(-127, 127).char()
    for subject in subjects:
        if subject.label in vocabulary.classes[len(old.vocabulary.classes) :]:
            row = rows[[*by_place].index(vocabulary.name_places[subject.name.text])]
            model.detector.class_embeddings[vocabulary.classes.index(subject.label)] = row.half()
