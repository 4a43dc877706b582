"""The `novel` table of `papers.py`: can a decoder say eight words that no caption taught it?"""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
import transformers as hf
from lab import BEAMS, CAPTIONS, cell

from cwatr.data.samples import Sample
from cwatr.evaluation.intervals import with_interval
from cwatr.evaluation.report import score
from cwatr.models import bert
from cwatr.models.layers import HIDDEN
from cwatr.models.open_model import OpenModel
from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.search import MAX_BEAMS, Rules
from cwatr.runtime.store.hub import published_weights
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.vocabulary import SPECIAL_WORDS, UNKNOWN
from cwatr.training.data.tfidf import macro_f1
from cwatr.training.decoder import copying
from cwatr.training.decoder.contexts import Contexts, rows_of, usable_captions
from cwatr.training.decoder.packing import pack
from cwatr.training.finetune.inference import infer
from cwatr.training.lexicon.install import with_lexicon

NOVEL = ("bottle", "bus", "couch", "microwave", "pizza", "racket", "suitcase", "zebra")
ALSO = {"racquet": "racket", "sofa": "couch", "luggage": "suitcase"}
BONUS = 5  # as `base` has for a given name
SURE_BOX, SURE_NAME = 0.55, 0.3  # scores that make a tag certain
ARMS = [
    ("Random", ""),
    ("Random", "CWATR"),
    ("BERT's", ""),
    ("BERT's", "VIVO"),
    ("BERT's", "CWATR"),
]


class Trial:
    def __init__(self, lab):
        self.lab, corpus = lab, lab.subset()
        pictures = [
            replace(x, captions=[text for text in x.captions if not self.named(text)])
            for x in corpus.pictures
        ]
        self.corpus = replace(corpus, pictures=pictures)
        self.train, self.val = Contexts(lab.base, self.corpus), Contexts(lab.base, lab.val)
        self.rows, self.free = np.arange(len(lab.val.rows)), [Rules(BEAMS)] * len(lab.val.rows)

    def named(self, text):
        words = (self.lab.nouns.singular(word.removesuffix("'s")) for word in split_words(text))
        return {ALSO.get(word, word) for word in words}.intersection(NOVEL)

    def scores(self, said):
        found, true = (
            np.array([[x in self.named(" ".join(s.captions)) for x in NOVEL] for s in samples])
            for samples in (said, self.lab.val.pictures)
        )
        counts = np.hstack([found & true, found * 1 + true])
        scores = with_interval("f1", counts, macro_f1) | score(said, self.lab.val.pictures)
        return cell(scores, "f1"), cell(scores, "cider")

    @torch.no_grad()
    def row(self, model, context):
        """With the median rank of a held-out word, after the reference's words before it."""
        decoder, vocabulary, ranks = model.decoder, model.vocabulary, []
        for row, sample in enumerate(self.lab.val.pictures):
            captions = usable_captions(sample, vocabulary, decoder.config.max_tokens - 1)
            if captions := [words for words in captions if self.named(" ".join(words))]:
                packed = pack([[*map(vocabulary.encode, captions)]])
                memory, bias = decoder.encode(rows_of(context, np.array([row])))
                scores = decoder.scores(decoder(memory, bias, packed.tokens, packed.seen), memory)
                scores, columns = scores[0, packed.places], packed.target_columns(decoder, memory)
                above = (scores > scores.gather(1, columns[:, None])).sum(1)
                above[columns == UNKNOWN] = scores.shape[1]
                words = zip(packed.targets.tolist(), above.tolist(), strict=True)
                ranks += [1 + n for token, n in words if self.named(vocabulary.words[token])]
        return *self.scores(self.lab.captions(model, context, self.free)), np.median(ranks)


def copying_rows(trial):
    """The eight words are not the decoder's own, and training swaps none into a caption."""
    lab, known = trial.lab, trial.lab.base.vocabulary
    own = tuple(word for word in known.own_words if not trial.named(word))
    torch.manual_seed(0)
    model = OpenModel(lab.base.config, with_lexicon(replace(known, words=own), known.lexicon))
    frozen = {k: x for k, x in lab.base.state_dict().items() if not k.startswith("decoder.")}
    model.eval().load_state_dict(frozen, strict=False)
    priors, corpus = model.tagger.priors, replace(trial.corpus, vocabulary=model.vocabulary)
    model.tagger.priors = priors + HIDDEN * torch.tensor([bool(trial.named(x)) for x in known.tags])
    task = copying.task(model, corpus, trial.train)
    # Its items include the lexicon's names. This gives it as many steps as the others have.
    epochs = CAPTIONS.epochs * (1 - len(known.lexicon) / len(task.weights))
    lab.fit("copying", model.decoder, lambda: task, replace(CAPTIONS, epochs=epochs))
    model.tagger.priors = priors
    yield "Copying", *trial.row(model, model.with_tags(trial.val[trial.rows], model.tagger.table()))
    taught = [x for x in NOVEL if x in known.name_places] + ["tennis racket"]
    results = infer(model, lab.checkpoint.tuning | {"taught": taught}, lab.val.cache, lab.val.rows)
    pairs = zip(lab.val.pictures, results, strict=True)
    said = [Sample(sample.id, None, captions=[result.text]) for sample, result in pairs]
    yield "Copying, with the runtime's bonus for given names", *trial.scores(said)


def close(contexts, vocabulary, known):
    """For a decoder that cannot copy: the boxes' classes and the names that it can spell."""
    stored, classes = contexts.stored, len(known.classes)
    stored.scores[stored.labels >= classes] = 0
    stored.labels.clamp_(max=classes - 1)
    places = {tag: place for place, tag in enumerate(vocabulary.tags)}
    places = torch.tensor([places.get(x, len(places)) for x in known.labels])
    tags = places[torch.cat([stored.labels, classes + stored.tags], dim=1)]
    scores = torch.cat([stored.scores / SURE_BOX, stored.tag_scores / SURE_NAME], dim=1)
    table = torch.zeros(len(tags), len(vocabulary.tags) + 1)
    table = table.scatter_reduce(1, tags, scores.clamp(max=1), "amax")[:, :-1]
    stored.tag_scores[:], stored.tags[:] = (table * (table > 0.3)).topk(stored.tags.shape[1])


def bert_words(words, width):
    """The mean of each word's pieces, along the directions in which they differ most."""
    table = published_weights(bert.SOURCE)["bert.embeddings.word_embeddings.weight"]
    tokenizer = hf.AutoTokenizer.from_pretrained(bert.SOURCE["repository"])
    pieces = tokenizer([*words], add_special_tokens=False)["input_ids"]
    vectors = torch.tensor(np.array([table[each].mean(0) for each in pieces]))
    vectors -= vectors.mean(0)
    directions = torch.linalg.svd(vectors, full_matrices=False).Vh[:width]
    return F.normalize(vectors @ directions.T) * width**0.5 / 2


def novel_table(lab):
    trial, known = Trial(lab), lab.base.vocabulary
    yield "Decoder", "F1", "CIDEr", "Rank of the word"
    copied = [*copying_rows(trial)]  # first, as `close` changes the contexts
    spelled = (x for x in known.labels if UNKNOWN not in lab.closed.encode(split_words(x)))
    vocabulary = replace(lab.closed, tags=tuple(dict.fromkeys(spelled)))
    for contexts in (trial.train, trial.val):
        close(contexts, vocabulary, known)
    context, first = trial.val[trial.rows], len(SPECIAL_WORDS)
    meanings = bert_words(vocabulary.words[first:], lab.base.config.decoder.width)
    for words, method in ARMS:
        name = f"{words} words, {method or 'no'} pretraining"
        model = lab.model({"decoder": {"attributes": 0} if method == "VIVO" else {}}, vocabulary)
        if words == "BERT's":  # fixed, or the trained words would drift away from the eight
            model.decoder.words.requires_grad_(False)[first:] = meanings
        yield (
            name,
            *trial.row(lab.decoder(name, model, trial.corpus, trial.train, bool(method)), context),
        )

    bias = np.zeros((len(trial.rows), len(vocabulary.words)), np.float32)
    for row, tags, scores in zip(bias, *(x.tolist() for x in context[:2]), strict=True):
        for tag, sureness in zip(tags[::-1], scores[::-1], strict=True):
            row[vocabulary.find(trial.named(vocabulary.tags[tag]))] = BONUS * sureness
    said = lab.captions(model, context, trial.free, bias)
    yield "The same, with a bonus for tagged words", *trial.scores(said)

    @cache  # pictures with equal rules share a batch
    def requiring(*words):
        return (
            Rules(MAX_BEAMS, constraints=Constraints(vocabulary, words)) if words else Rules(BEAMS)
        )

    sure = (tags[scores > 0.7] for tags, scores in zip(*context[:2], strict=True))
    rules = [
        requiring(*sorted(trial.named(" ".join(vocabulary.tags[x] for x in row)))) for row in sure
    ]
    yield "The same, with sure tags required", *trial.scores(lab.captions(model, context, rules))
    yield from copied
