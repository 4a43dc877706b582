"""Choose candidate names from general word lists and from WordNet's commoner nouns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wordfreq import zipf_frequency

from cwatr.data.text import read_text
from cwatr.runtime.text import english
from cwatr.training.lexicon import words
from cwatr.training.lexicon.grammar import singular_of
from cwatr.training.lexicon.wordnet import WordNet

# The least Zipf frequency of a noun that no list has: as one word, and for each word of several.
_LEAST_FREQUENCY = {
    "animal": (1.3, 3.0),
    "object": (1.7, 3.3),
    "food": (1.7, 3.9),
    "plant": (1.9, 4.2),
    "place": (2.6, 4.2),
}
_SPELLING = re.compile(r"[a-z][a-z' ]+")


@dataclass(frozen=True)
class Candidate:
    name: str
    listed: bool  # a list of things in pictures has it
    senses: tuple[int, ...]  # in WordNet; of its last word, if the whole is not there
    category: str | None = None  # if its list says so


def read_list(file: Path) -> list[str]:
    """The first name on each line, without a remark such as "(tool)" or "/indoor"."""
    lines = (re.split(r"[,(/]", line)[0] for line in read_text(file).splitlines())
    return [name for line in lines if (name := " ".join(english.split_words(line)))]


@cache
def frequency(name: str) -> float:
    return float(min(zipf_frequency(word, "en") for word in name.split()))


def candidates(wordnet: WordNet, lists: Mapping[str | None, Iterable[str]]) -> list[Candidate]:
    """`lists` by category. Those under None may hold any words, and WordNet decides."""
    own = {"person": words.PEOPLE, "graphic": words.GRAPHICS}
    found = {n: Candidate(n, True, (), kind) for kind, names in own.items() for n in sorted(names)}
    for category, names in (*words.MORE.items(), *lists.items()):
        for name in sorted(names):
            name = _as_in_wordnet(name, wordnet)
            senses = wordnet.visible(name) or wordnet.visible(name.split()[-1])
            if name not in found and _is_fit(name, senses, wordnet, trusted=bool(category)):
                found[name] = Candidate(name, True, tuple(senses), category)
    for candidate in _common_nouns(wordnet):
        found.setdefault(candidate.name, candidate)
    return [*found.values()]


def _common_nouns(wordnet: WordNet) -> Iterator[Candidate]:
    taken: set[int] = set()
    for noun in sorted(wordnet, key=lambda noun: (" " in noun, -frequency(noun))):
        name, senses = noun.replace("-", " "), wordnet.visible(noun)
        if not senses or not _is_fit(name, senses, wordnet, trusted=False):
            taken.update(senses[:1] * (name in words.BANNED_WORDS))  # and so are its synonyms
            continue
        synset = wordnet.synsets[senses[0]]
        leads = synset.lemmas[0].lower() == noun
        usual = senses[0] == wordnet.senses(noun)[0] or (leads and frequency(noun) < 4)
        least = _LEAST_FREQUENCY.get(synset.category or "", (9, 9))[" " in name]
        if usual and frequency(name) >= least and (leads or senses[0] not in taken):
            taken.add(senses[0])
            yield Candidate(name, False, tuple(senses))


def _as_in_wordnet(name: str, wordnet: WordNet) -> str:
    """The singular, unless the plural has a meaning of its own, as "glasses" has."""
    head = name.split()[-1]
    if wordnet.visible(name) or (head != name and wordnet.visible(head)):
        return name
    singular = singular_of(name)
    return singular if singular and wordnet.senses(singular.split()[-1]) else name


def _is_fit(name: str, senses: list[int], wordnet: WordNet, trusted: bool) -> bool:
    parts = name.split()
    if not _SPELLING.fullmatch(name) or name in words.VAGUE or name in english.NOT_TAGS:
        return False
    if words.BANNED_WORDS.intersection(parts) or english.ORIGIN_WORDS.intersection(parts):
        return False
    if "and" in parts and not wordnet.senses(name):  # a list's heading: "moths and butterflies"
        return False
    if parts[0] == "human" or (english.attribute_of(name) and not trusted):
        return False
    known = name if wordnet.senses(name) else parts[-1]
    if senses and wordnet.is_a(senses[0], words.BANNED_BRANCHES):
        return False
    if wordnet.is_human(known) and not (trusted and senses):
        return False
    if trusted:
        return True
    if not senses or wordnet.synsets[senses[0]].marked or known in words.VAGUE:
        return False
    # A list's phrase may begin with a verb, as in "play baseball".
    return wordnet.mostly_a_noun(name if known == name else parts[0])
