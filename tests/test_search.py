from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cwatr import UsageError
from cwatr.evaluation.language import dangles, repeats_phrase
from cwatr.runtime.decoding.beams import Beams
from cwatr.runtime.decoding.constraints import Constraints
from cwatr.runtime.decoding.filters.base import Filter
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.text.english import FUNCTION_WORDS
from cwatr.runtime.text.lexicon import Name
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


@given(st.integers(0, 2**32))
def test_asking_about_few_candidates_keeps_the_same_beams_as_asking_about_all(seed):
    random = np.random.default_rng(seed)
    scores, tokens = -random.exponential(size=12), [*range(10, 22)]
    costs = dict(zip(tokens, random.choice([0, 0, 0.3, 2, np.inf], 12), strict=True))

    class Priced(Filter):
        def cost(self, said, token):
            return costs[token]

    beams = Beams(3, 1, [Priced()], None)
    beams.open *= 3
    beams.advance(scores.tolist(), tokens, np.argsort(-scores).tolist(), ends=True)
    paid = sorted(zip(scores - [*costs.values()], tokens, strict=True), reverse=True)
    best = [each for each in paid[:3] if each[0] > -np.inf]
    assert [(total, said[-1]) for total, said, _ in beams.open] == best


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


def test_a_bonus_for_ending_shortens_the_caption_and_stays_out_of_its_score():
    counts = table(start={"a": 1}, a={"couch": 1}, couch={"end": 0.3, "by": 0.7}, by={"tv": 1})
    counts[0, WORDS.index("tv"), END] = 1
    bias = np.zeros((1, len(WORDS)), np.float32)
    bias[0, END] = 4
    (found,) = Search(VOCABULARY, LONGEST)(Bigrams(counts), 1, Rules(), bias)[0]
    assert (caption(counts, 2), VOCABULARY.decode(found.tokens)) == ("a couch by tv", "a couch")
    assert found.log_prob == pytest.approx(np.log(0.3) / 3, abs=1e-4)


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
    texts = ([*map(VOCABULARY.decode, each)] for each in (required, banned))
    rules = Rules(8, 2, longest, Constraints(VOCABULARY, *texts))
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
    for required, expected in (((), "a cater"), (["cat"], "a cat")):
        rules = Rules(constraints=Constraints(pieces, required))
        (found,) = Search(pieces, LONGEST)(Bigrams(counts), 1, rules)[0]
        assert pieces.decode(found.tokens) == expected


def test_an_article_is_mended_without_breaking_a_ban_or_repeating_a_caption():
    vocabulary = Vocabulary((*SPECIAL_WORDS, "a", "an", "orange", "red", "bus"), (), (), (), ())
    a, an, orange, red, bus = range(len(SPECIAL_WORDS), len(vocabulary.words))
    counts = np.full((1, bus + 1, bus + 1), 1e-9)
    before, after = [START, START, a, a, an, orange, red, bus], [a, an, orange, red, orange, bus]
    counts[0, before, [*after, bus, END]] = 0.7, 0.3, 0.6, 0.4, 1, 1, 1, 1

    def texts(n_best=1, banned=()):
        rules = Rules(3, n_best, constraints=Constraints(vocabulary, banned=banned))
        (found,) = Search(vocabulary, LONGEST)(Bigrams(counts), 1, rules)
        return [vocabulary.decode(each.tokens) for each in found]

    assert texts(n_best=2) == ["an orange bus", "a red bus"]
    assert texts(banned=["an orange"]) == texts(banned=["an"]) == ["a red bus"]


class Sentences:
    """A run that wants to say its sentences, the earlier ones more. "_" joins a phrase token."""

    def __init__(self, *texts, mass_nouns=()):
        said = [[word.replace("_", " ") for word in text.split()] for text in texts]
        words = tuple(
            dict.fromkeys([*SPECIAL_WORDS, *(x for each in said for x in each), "a", "an"])
        )
        function_words = tuple(FUNCTION_WORDS.intersection(words))
        self.vocabulary = Vocabulary(words, function_words, (), (), (), (), mass_nouns)
        self.paths = [[START, *self.vocabulary.find(each), END] for each in said]

    def step(self, inputs):
        if inputs["position"] == 0:
            self.inputs, self.histories = {}, [[]]
        self.inputs |= inputs
        pairs = zip(inputs["parents"][0], inputs["tokens"][0], strict=True)
        self.histories = [[*self.histories[parent], token] for parent, token in pairs]
        shares = np.full((len(self.histories), len(self.vocabulary.words)), 1e-9)
        for row, history in zip(shares, self.histories, strict=True):
            for rank, path in enumerate(self.paths):
                if path[: len(history)] == history and len(path) > len(history):
                    row[path[len(history)]] += 0.2**rank
        log_probs = np.log(shares / shares.sum(-1, keepdims=True))[None] + self.inputs["logit_bias"]
        log_probs[..., [0, 1, 3, 4]] = -1e4
        log_probs[..., END] -= 1e4 * (inputs["position"] < 2)  # as after "a" in the step graph
        best = np.argsort(-log_probs, kind="stable")[..., :6]
        tokens = np.concatenate([best, self.inputs["forced"][..., None]], -1)
        return np.take_along_axis(log_probs, tokens, -1), tokens

    def best(self, beams=2, max_words=None, **phrases):
        constraints = Constraints(self.vocabulary, **phrases) if phrases else None
        (found,) = Search(self.vocabulary, 21)(self, 1, Rules(beams, 1, max_words, constraints))[0]
        self.log_prob = found.log_prob
        return self.vocabulary.decode(found.tokens)


@pytest.mark.parametrize(
    "text",
    [
        "two zebras standing side by side",
        "a red bus and a blue bus",
        "a red fire hydrant and a blue fire hydrant",
        "a black and white cat on a black couch",
        "an orange and white cat on an orange couch",
        "a man playing tennis on a tennis court",
        "a man talking to another man",
        "a cat sitting on a couch and a dog sitting on a rug",
        "a brown baby bear",
        "a white pitcher of milk",
        "a ball on the green",
    ],
)
def test_right_sentences_can_be_said_at_no_cost(text):
    run = Sentences(text)
    assert (run.best(beams=1), run.best()) == (text, text)
    assert run.log_prob == pytest.approx(0, abs=1e-4)
    assert not repeats_phrase(text.split())
    assert not dangles(text.split())


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("a red bus and a red bus", "a red bus and a car"),
        ("a couch and a red couch", "a couch and a red lamp"),
        ("a black bird on top of a bird", "a black bird on top of a pole"),
        ("a brown teddy bear with a teddy bear", "a brown teddy bear with a bow"),
        ("a red red bus", "a red city bus"),
        ("a man standing in a room standing by it", "a man standing in a room"),
        ("a tennis_racket and a racket", "a tennis_racket and a ball"),
        ("a black black_rat", "a small black_rat"),
        ("a table with a green", "a table with a green vase"),
        ("a black baby sleeping", "a small baby sleeping"),
        ("a white pitcher throwing", "a white pitcher of milk"),
    ],
)
def test_wrong_sentences_lose(wrong, right):
    assert Sentences(wrong, right).best() == right.replace("_", " ")


@pytest.mark.parametrize("other", ["a violin with some violins", "violin with a bow"])
def test_a_names_bonus_brings_no_plural_and_costs_no_article(other):
    run = Sentences("a violin with a bow", other)
    lexicon = (Name("violin", "violins", "object", -1),)
    bias = np.zeros((1, len(run.vocabulary.words)), np.float32)
    bias[0, run.vocabulary.find(["violin", "violins"])] = 4
    (found,) = Search(replace(run.vocabulary, lexicon=lexicon), 21)(run, 1, Rules(1), bias)[0]
    assert run.vocabulary.decode(found.tokens) == "a violin with a bow"


def test_a_person_loses_a_colour_even_if_nothing_else_can_be_said():
    assert Sentences("a black baby").best(beams=1) == "a baby"
    assert Sentences("an indian restaurant worker").best() == "a restaurant worker"


@pytest.mark.parametrize("banned", ["sea", "lion", "sea lion", "a sea", "lion on", "lion on a big"])
def test_a_ban_sees_through_phrase_tokens(banned):
    run = Sentences("a sea_lion on a big_rock", "a seal on a big_rock")
    assert run.best(banned=["seal on", "lion a", "a big rock face"]) == "a sea lion on a big rock"
    assert run.best(banned=[banned]) == "a seal on a big rock"


@pytest.mark.parametrize("required", ["lion", "sea lion", "a sea", "sea lion on"])
def test_a_phrase_token_meets_a_requirement(required):
    run = Sentences("a seal on a rock", "a sea_lion on a rock")
    assert run.best(8, required=[required]) == "a sea lion on a rock"


def test_a_requirement_that_no_tokens_meet_is_refused():
    run = Sentences("a sea_lion on a rock")
    for phrases in ({"required": ["a lion"]}, {"required": ["lion"], "banned": ["sea"]}):
        with pytest.raises(UsageError, match="cannot say"):
            run.best(**phrases)


def test_the_limit_counts_words():
    run = Sentences("a page_of_text", "a page")
    assert (run.best(max_words=4), run.best(max_words=3)) == ("a page of text", "a page")
    assert Sentences("a sc ##oo ##ter").best(max_words=2) == "a scooter"


@given(st.integers(0, 2**32), st.integers(3, 7))
def test_rules_hold_word_by_word_among_phrase_tokens(seed, max_words):
    tokens = ("sea", "lion", "sea lion", "lion cub", "red sea", "red", "cub", "page of text", "of")
    vocabulary, random = Vocabulary((*SPECIAL_WORDS, *tokens), (), (), (), ()), Random(seed)
    required = random.choice(["sea lion", "text", "red sea lion", "cub of"])
    banned = random.choice(["lion cub", "lion page", "text red", "sea sea"])
    rules = Rules(8, 3, max_words, Constraints(vocabulary, [required], [banned]))
    for best in Search(vocabulary, LONGEST)(Bigrams(random_tables(seed)), 4, rules):
        assert best
        for text in (f" {vocabulary.decode(found.tokens)} " for found in best):
            assert (f" {required} " in text, f" {banned} " in text) == (True, False)
            assert len(text.split()) <= max_words


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ("a ice_axe and a sea_otter", "an ice axe and a sea otter"),
        ("a plate of a spaghetti", "a plate of spaghetti"),
        ("a red pliers on a table", "red pliers on a table"),
        ("an olive_oil in a spaghetti dish", "olive oil in a spaghetti dish"),
    ],
)
def test_articles_fit_phrase_tokens_and_mass_nouns(said, expected):
    assert Sentences(said, mass_nouns=("spaghetti", "pliers", "olive oil")).best() == expected
