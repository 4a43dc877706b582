import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.text.vocabulary import END, SPECIAL_WORDS, START, Vocabulary

WORDS = (*SPECIAL_WORDS, "a", "couch", "and", "lamp", "red", "old", "rug", "by", "tv")
VOCABULARY = Vocabulary(WORDS, ("a", "and"), (), (), ())
LONGEST = 8


class Bigrams:
    """A run whose next word depends on the last one, through a table for each picture."""

    def __init__(self, tables):
        self.tables, self.inputs = np.log(tables / tables.sum(-1, keepdims=True)), {}

    def step(self, inputs):
        self.inputs |= inputs
        log_probs = self.tables[np.arange(len(self.tables))[:, None], self.inputs["tokens"]]
        log_probs = log_probs + self.inputs["logit_bias"][:, None]
        words = np.concatenate(
            [np.argsort(-log_probs)[..., :9], self.inputs["forced"][..., None]], -1
        )
        return np.take_along_axis(log_probs, words, -1), words


def table(**followers):
    counts = np.full((1, len(WORDS), len(WORDS)), 1e-9)
    index = {word: i for i, word in enumerate(WORDS)} | {"start": START, "end": END}
    for word, each in followers.items():
        for follower, share in each.items():
            counts[0, index[word], index[follower]] = share
    return counts


def caption(counts, beams, bias=None):
    (found,) = Search(VOCABULARY, LONGEST)(Bigrams(counts), 1, Rules(beams), bias)[0]
    return VOCABULARY.decode(found.tokens)


def random_tables(seed):
    counts = np.random.default_rng(seed).random((4, len(WORDS), len(WORDS))) ** 4 + 1e-6
    counts[..., [i for i in range(len(SPECIAL_WORDS)) if i != END]] = 1e-30
    return counts


def test_beams_find_what_greedy_misses():
    counts = table(
        start={"red": 0.55, "old": 0.45},
        red={"rug": 0.4, "lamp": 0.3, "tv": 0.3},
        old={"couch": 1},
        **{noun: {"end": 1} for noun in ("rug", "lamp", "tv", "couch")},
    )
    assert (caption(counts, 1), caption(counts, 2)) == ("red rug", "old couch")


def test_a_phrase_is_not_repeated():
    counts = table(
        start={"a": 1},
        a={"couch": 0.9, "lamp": 0.1},
        couch={"and": 1},
        lamp={"end": 1},
        **{"and": {"a": 1}},
    )
    assert caption(counts, 1) == "a couch and a lamp"


def test_a_noun_is_not_named_twice():
    counts = table(
        start={"red": 1},
        red={"couch": 1},
        couch={"and": 1},
        a={"couch": 0.9, "lamp": 0.1},
        lamp={"end": 1},
        **{"and": {"a": 1}},
    )
    assert caption(counts, 1) == "red couch and a lamp"


def test_a_bonus_brings_a_word_in_once():
    counts = table(
        start={"a": 1},
        a={"couch": 0.9, "red": 0.1},
        red={"couch": 0.6, "red": 0.4},
        couch={"end": 1},
    )
    bias = np.array([[3 * (word == "red") for word in WORDS]], np.float32)
    assert (caption(counts, 2), caption(counts, 2, bias)) == ("a couch", "a red couch")


def test_a_phrase_gets_its_noun():
    counts = table(
        start={"a": 1},
        a={"old": 1},
        old={"and": 0.6, "by": 0.3, "end": 0.1},
        red={"end": 0.6, "by": 0.3, "rug": 0.1},
        rug={"end": 1},
        by={"end": 1},
        **{"and": {"red": 1}},
    )
    assert caption(counts, 1) == caption(counts, 3) == "a old and red rug"


def test_no_phrase_begins_before_the_last_has_its_noun():
    counts = table(
        start={"a": 1},
        a={"old": 0.6, "rug": 0.4},
        old={"and": 1},
        red={"tv": 1},
        **{"and": {"a": 0.9, "red": 0.1}},
        **{noun: {"end": 1} for noun in ("rug", "tv")},
    )
    assert caption(counts, 1) == "a old and red tv"


@given(st.integers(0, 2**32), st.integers(1, 8))
def test_scores_are_true_and_neighbours_do_not_matter(seed, beams):
    counts, rules = random_tables(seed), Rules(beams, n_best=(beams + 1) // 2)
    bias = np.random.default_rng(seed).normal(size=(4, len(WORDS))).astype(np.float32)
    bias[:, END] = 0
    search, run = Search(VOCABULARY, LONGEST), Bigrams(counts)
    together = search(run, 4, rules, bias)
    for row, (log_probs, best) in enumerate(zip(run.tables, together, strict=True)):
        assert [best] == search(Bigrams(counts[row, None]), 1, rules, bias[row, None])
        assert len({tuple(found.tokens) for found in best}) == rules.n_best
        for found in best:
            path = [START, *found.tokens, END]
            assert len(found.tokens) < LONGEST
            assert np.isclose(found.log_prob, log_probs[path[:-1], path[1:]].mean(), atol=1e-4)


@given(
    st.integers(0, 2**32), st.permutations(range(len(SPECIAL_WORDS), len(WORDS))), st.integers(3, 7)
)
def test_every_caption_keeps_the_rules(seed, words, longest):
    required, banned = [words[:2], words[2:3]], [words[3:4], words[4:6]]
    rules = Rules(8, 2, longest, required, banned)
    for best in Search(VOCABULARY, LONGEST)(Bigrams(random_tables(seed)), 4, rules):
        assert best
        for found in best:
            text = f" {VOCABULARY.decode(found.tokens)} "
            has = [f" {VOCABULARY.decode(phrase)} " in text for phrase in (*required, *banned)]
            assert has == [True, True, False, False]
            assert len(found.tokens) <= longest


def test_word_pieces_are_joined_and_a_required_word_stays_whole():
    pieces = Vocabulary((*SPECIAL_WORDS, "a", "cat", "##er", "##'", "##s", "dog"), (), (), (), ())
    assert pieces.decode(pieces.encode(["a", "cater", "cat's", "emu"])) == "a cater cat's"
    a, cat, er = pieces.find(["a", "cat", "##er"])
    counts = np.full((1, len(pieces.words), len(pieces.words)), 1e-9)
    counts[0, [START, a, cat, er, cat], [a, cat, er, END, END]] = 1, 1, 0.9, 1, 0.1
    for required, expected in (((), "a cater"), ([[cat]], "a cat")):
        (found,) = Search(pieces, LONGEST)(Bigrams(counts), 1, Rules(required=required))[0]
        assert pieces.decode(found.tokens) == expected


def test_an_article_is_mended_without_breaking_a_ban_or_repeating_a_caption():
    vocabulary = Vocabulary((*SPECIAL_WORDS, "a", "an", "orange", "red", "bus"), (), (), (), ())
    a, an, orange, red, bus = range(len(SPECIAL_WORDS), len(vocabulary.words))
    counts = np.full((1, bus + 1, bus + 1), 1e-9)
    before, after = [START, START, a, a, an, orange, red, bus], [a, an, orange, red, orange, bus]
    counts[0, before, [*after, bus, END]] = 0.7, 0.3, 0.6, 0.4, 1, 1, 1, 1

    def texts(**rules):
        (found,) = Search(vocabulary, LONGEST)(Bigrams(counts), 1, Rules(3, **rules))
        return [vocabulary.decode(each.tokens) for each in found]

    assert texts(n_best=2) == ["an orange bus", "a red bus"]
    assert texts(banned=[[an, orange]]) == texts(banned=[[an]]) == ["a red bus"]
