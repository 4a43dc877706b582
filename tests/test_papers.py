"""The two papers' methods, against independent computations."""

import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk.stem.porter import PorterStemmer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from transformers import BertForMaskedLM, BertTokenizer

from cwatr import Captioner
from cwatr.models import bert
from cwatr.models.config import DecoderConfig, LstmConfig
from cwatr.models.context import Context
from cwatr.models.cwatr import Decoder
from cwatr.models.scn_lstm import ScnLstm
from cwatr.runtime.text.vocabulary import MASK, SPECIAL_WORDS, START, Vocabulary
from cwatr.training.data.tfidf import Documents, bin_counts, macro_f1
from cwatr.training.decoder.pretraining import masked_token_loss, matched_loss, predict_masks
from tests.shapes import write_shapes

NAMES = ("cat", "dog", "bus", "kite")
VOCABULARY = Vocabulary(
    (*SPECIAL_WORDS, *NAMES, "red", "old"), (), NAMES, NAMES, ("red", "old"), NAMES
)
SIZES = DecoderConfig(32, layers=2, hidden=64, tags=2, attributes=2, regions=2, scene_grid=1)
CAPTIONS = st.lists(st.sampled_from("dog dogs running runs red ball park".split()), min_size=1).map(
    " ".join
)


def context(tags):
    """Two pictures, told apart by their features alone."""
    ones, features = torch.ones(2, 2), torch.eye(2, 8)[:, None].expand(-1, 2, -1) * 3
    attributes, boxes = torch.tensor([[0, 1]] * 2), torch.tensor([0.0, 0, 1, 1]).expand(2, 2, 4)
    regions = (attributes * 0, ones, boxes, features, features)
    return Context(torch.tensor(tags), ones, attributes, ones, *regions, torch.eye(2, 4))


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_matching_is_the_best_assignment_in_any_order(seed, count):
    generator = torch.Generator().manual_seed(seed)
    log_probs = torch.randn(count, 9, generator=generator).log_softmax(-1)[:, :count]
    orders = [list(order) for order in itertools.permutations(range(count))]
    best = min(orders, key=lambda order: (1 - log_probs[range(count), order].exp()).sum())
    expected = -log_probs[range(count), best].mean()
    for order in orders[:: 1 + len(orders) // 6]:
        torch.testing.assert_close(matched_loss(log_probs[:, order]), expected)


def test_two_masks_recover_two_different_words_whatever_their_order():
    torch.manual_seed(0)
    decoder, masked = Decoder(SIZES, 8, VOCABULARY), torch.ones(2, 2, dtype=torch.bool)
    orders = [context([[0, 1], [2, 3]]), context([[1, 0], [3, 2]])]
    optimizer = torch.optim.Adam(decoder.parameters(), 5e-3)
    for step in range(120):
        optimizer.zero_grad()
        masked_token_loss(decoder, orders[step % 2], masked, masked).backward()
        optimizer.step()
    decoder.eval()
    tags, attributes = predict_masks(decoder, orders[0], masked, masked)
    words = [
        VOCABULARY.decode(x.argmax(-1).sort().values) for x in (*tags.split(2), attributes[:2])
    ]
    assert words == ["cat dog", "bus kite", "red old"]
    torch.testing.assert_close(*(masked_token_loss(decoder, x, masked, masked) for x in orders))


def test_vivo_does_not_see_attributes():
    given = context([[0, 1], [2, 3]])
    other = given._replace(attributes=1 - given.attributes)
    for attributes, alike in ((0, True), (2, False)):
        decoder = Decoder(
            DecoderConfig(**vars(SIZES) | {"attributes": attributes}), 8, VOCABULARY
        ).eval()
        assert torch.equal(*(decoder.prefill(x, 1)[-1] for x in (given, other))) == alike


@given(st.lists(st.lists(CAPTIONS, min_size=1, max_size=5), min_size=2, max_size=8), st.booleans())
def test_tf_idf_is_scikit_learns(pictures, stem):
    documents, term = Documents(pictures, stem), PorterStemmer().stem if stem else str
    texts = [[term(word) for word in " ".join(captions).split()] for captions in pictures]
    every = TfidfVectorizer(analyzer=list).fit(texts)
    threshold = every.idf_.mean() + 1e-6
    words = documents.vocabulary(threshold)
    assert set(map(term, words)) == set(every.get_feature_names_out()[every.idf_ < threshold])
    assert set(words) <= set(" ".join(itertools.chain(*pictures)).split())  # whole words
    expected = TfidfVectorizer(analyzer=list, vocabulary=[*map(term, words)]).fit_transform(texts)
    found = documents.scores(words, [*map(documents.idf, words)])
    np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-6)


def test_keywords_have_no_stop_words():
    assert Documents([["The man's dogs are on a dog"]], stem=True).vocabulary(9) == ("man", "dogs")


@given(st.integers(0, 2**32))
def test_four_bin_f1_is_scikit_learns(seed):
    predicted, true = np.random.default_rng(seed).uniform(-0.5, 1, (2, 6, 20)).clip(min=0)
    bins = (np.ceil(4 * x[true > 0]) for x in (true, predicted))
    expected = f1_score(*bins, labels=[1, 2, 3, 4], average="macro", zero_division=0)
    assert macro_f1(bin_counts(predicted, true).sum(0)) == pytest.approx(expected)


@torch.no_grad()
def test_scn_lstm_steps_average_its_members_probabilities_and_follow_parents():
    torch.manual_seed(0)
    decoder = ScnLstm(LstmConfig(3, width=16, factors=8, embedding=12), 8, VOCABULARY).eval()
    given, tokens = context([[0, 1], [2, 3]]), torch.tensor([[START, 5, 7]] * 2)
    each = [member.logits(member(given, tokens))[:, -1].softmax(-1) for member in decoder.members]
    state = decoder.prefill(given, beams=2)
    for position, (words, parents) in enumerate(
        [([START] * 2, [0, 0]), ([6, 5], [0, 0]), ([7, 8], [1, 0])]
    ):
        inputs = torch.tensor([words] * 2), torch.tensor([parents] * 2), torch.tensor([position])
        log_probs, state = decoder.advance(*inputs, state)
    torch.testing.assert_close(log_probs[:, 0, 5:].exp(), torch.stack(each).mean(0)[:, 5:])


@torch.no_grad()
def test_the_bert_decoder_starts_as_bert():
    name, revision = bert.SOURCE["repository"], bert.SOURCE["revision"]
    theirs = BertForMaskedLM.from_pretrained(name, revision=revision, num_hidden_layers=2).eval()
    tokenizer = BertTokenizer.from_pretrained(name, revision=revision)
    words = (*SPECIAL_WORDS, *bert.word_pieces())
    vocabulary = Vocabulary(words, (), *[("cat",)] * 4)
    decoder = Decoder(DecoderConfig(768, 2, 12, 3072, bert=True), 8, vocabulary).eval()
    bert.load_bert(decoder, vocabulary)
    text = "a snowboarder pets an okapi"
    tokens = [START, *vocabulary.encode(text.split()), MASK]
    assert [words[token] for token in tokens[1:-1]] == tokenizer.tokenize(text)
    x = decoder.words[tokens] + decoder.positions[: len(tokens)]
    logits = decoder.logits(decoder.read_context(x[None], torch.zeros(1, len(tokens))))
    expected = theirs(torch.tensor([tokenizer.encode(f"{text} [MASK]")[:-1]])).logits
    columns = tokenizer.convert_tokens_to_ids(list(words[5:]))
    torch.testing.assert_close(logits[..., 5:], expected[..., columns], atol=2e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["cwatr", "dae"])
def test_a_papers_preset_learns_and_exports(preset, tmp_path):
    """At full size, but with short stages. `vivo` and `scn` differ by one switch each."""
    from dataclasses import replace

    from cwatr.data.sources import read_annotations
    from cwatr.export.bundle import export
    from cwatr.models.resnet import describe
    from cwatr.training.pipeline import train
    from cwatr.training.recipe import PRESETS, Schedule

    samples, (config, schedules, resnet) = (
        read_annotations(write_shapes(tmp_path, 4)),
        vars(PRESETS[preset]).values(),
    )
    config = replace(config, backbone=describe("microsoft/resnet-50")) if resnet else config
    steps = {
        "keywords": (20, 1e-3),
        "pretraining": (2, 1e-4),
        "decoder": (30, 2e-3) if resnet else (25, 3e-4),
    }
    short = {}
    for name, usual in schedules.items():
        count, rate = steps.get(name, (30, 3e-3))
        short[name] = Schedule(min(usual.epochs, 1), 4, rate, min_steps=count)
    train(
        samples,
        tmp_path / "run",
        features=tmp_path / "cache",
        config=config,
        schedules=short,
        seed=0,
    )
    print(json.dumps(export(tmp_path / "run", tmp_path / "bundle")))
    results = Captioner.load(tmp_path / "bundle", device="cpu").caption_batch(
        [s.path for s in samples]
    )
    assert [result.text for result in results] == [s.captions[0].lower()[:-1] for s in samples]
