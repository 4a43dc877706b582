"""Train SCN-LSTM on the log-likelihood of the captions (the DaE paper's equations 9 and 10)."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from cwatr.models.model import Model
from cwatr.models.scn_lstm import ScnLstm
from cwatr.runtime.text.vocabulary import END, PAD, START
from cwatr.training.data.corpus import Corpus
from cwatr.training.decoder.contexts import Contexts, own_examples
from cwatr.training.engine.loop import Task

_WORDS_PER_CAPTION = 12.0  # the loss's scale


def task(model: Model, corpus: Corpus, contexts: Contexts) -> Task:
    decoder = model.decoder
    assert isinstance(decoder, ScnLstm)
    examples, weights = own_examples(corpus, model.config.decoder.max_tokens - 1)
    pictures = np.array([example.pictures[0] for example in examples for _ in example.captions])
    captions = [
        [START, *corpus.vocabulary.encode(words), END]
        for example in examples
        for words in example.captions
    ]

    def losses(items: NDArray[np.int64], _: np.random.Generator) -> Iterator[Tensor]:
        context = contexts[pictures[items]]
        rows = [torch.tensor(captions[item]) for item in items]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
        real = tokens[:, 1:] != PAD
        for member in decoder.ensemble:  # each learns alone; they meet only when decoding
            logits = member.logits(member(context, tokens[:, :-1])[real])
            loss = F.cross_entropy(logits, tokens[:, 1:][real], reduction="sum")
            yield loss / (len(items) * _WORDS_PER_CAPTION)

    return Task(weights.repeat([len(example.captions) for example in examples]), losses)
