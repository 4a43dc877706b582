"""From candidate names to a lexicon: senses, synonyms, parents and text embeddings."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from cwatr.models.siglip import unit
from cwatr.runtime.text.lexicon import Name
from cwatr.training.lexicon import words
from cwatr.training.lexicon.file import Lexicon
from cwatr.training.lexicon.grammar import plural_of
from cwatr.training.lexicon.selection import Candidate, frequency
from cwatr.training.lexicon.wordnet import WordNet

_KNOWN = 0.3  # a rare name's least likeness to its kin, or the text tower reads it otherwise
_SYNONYM, _PARENT = 0.45, 0.3  # the least likeness for WordNet's word to be taken for either
_LISTED_SYNONYM = 0.78  # people tell a door from a doorway, though WordNet has a sense for both
_SAME = 0.88  # names this alike are one, whatever WordNet says
_BRED = "dog"  # its breeds have names that say nothing of the animal
_COMMON = 3.2  # the Zipf frequency from which a name can stand in for its children


def build_lexicon(
    found: Sequence[Candidate],
    labels: Sequence[str],
    wordnet: WordNet,
    embed: Callable[[Sequence[str]], Tensor],
) -> Lexicon:
    """`labels` are a detector's classes, which keep their spelling and have no parent."""

    def category(each: Candidate, sense: int | None) -> str:
        if each.name in words.NO_ANIMALS:
            return words.NO_ANIMALS[each.name]
        if each.category and each.category != "object":
            return each.category
        return (sense and wordnet.synsets[sense].category) or "object"

    def prompt(each: Candidate) -> str:
        text = words.MEANINGS.get(each.name, each.name)
        kind = category(each, next(iter(each.senses), None))
        return Name(text, plural_of(text, kind), kind, -1).prompt

    embeddings = embed([*map(prompt, found)])
    centred = unit(embeddings - embeddings.mean(0))  # all prompts are much alike otherwise
    chosen = _senses(found, wordnet, centred)
    groups: dict[object, list[int]] = defaultdict(list)
    order = sorted(
        range(len(found)), key=lambda i: _precedence(found[i], chosen[i][0], labels, wordnet)
    )
    for index in order:
        each, (sense, likeness) = found[index], chosen[index]
        if each.listed or likeness >= _KNOWN:
            key = sense if sense and _has(wordnet, sense, each.name) else each.name
            least = _LISTED_SYNONYM if each.listed else _SYNONYM
            alike = key not in groups or centred[groups[key][0]] @ centred[index] >= least
            groups[
                key if alike and (key not in groups or each.name not in labels) else each.name
            ].append(index)

    places = _join_twins(groups, found, labels, centred)
    leads = [members[0] for members in groups.values()]

    def parent(key: object, lead: int) -> int:
        name, sense = found[lead].name, chosen[lead][0]
        if name in words.GRAPHICS:
            return places.get(words.GRAPHICS[name], -1)
        if name in labels or name in words.NO_ANIMALS or not sense:
            return -1
        kin = [sense] * (key != sense) + wordnet.ancestors(sense)
        for place in (places[each] for each in kin if each in places):
            other = found[leads[place]]
            if leads[place] == lead:
                continue
            common = other.listed or (" " not in other.name and frequency(other.name) >= _COMMON)
            if other.name == _BRED or (common and centred[lead] @ centred[leads[place]] >= _PARENT):
                return place
        return -1

    names = []
    for group, (lead, *rest) in groups.items():
        text, kind = found[lead].name, category(found[lead], chosen[lead][0])
        synonyms = tuple(found[index].name for index in rest)
        names.append(Name(text, plural_of(text, kind), kind, parent(group, lead), synonyms))
    listed = torch.tensor([found[lead].listed for lead in leads])
    return Lexicon(tuple(_without_cycles(names)), embeddings[leads], listed)


def _join_twins(
    groups: dict[object, list[int]],
    found: Sequence[Candidate],
    labels: Sequence[str],
    centred: Tensor,
) -> dict[object, int]:
    """Move "snow board" into the group of "snowboard". Gives the place of every former key."""
    keys, leads = [*groups], [members[0] for members in groups.values()]
    likeness, nearest = (centred[leads] @ centred[leads].T).tril(-1).max(1)
    places: dict[object, int] = {}
    kept: list[object] = []
    for key, lead, alike, other in zip(
        keys, leads, likeness.tolist(), nearest.tolist(), strict=True
    ):
        name, twin = found[lead].name, found[leads[other]].name
        same = alike >= _SAME or name.replace(" ", "") == twin.replace(" ", "")
        if alike and same and name not in (*labels, *words.PEOPLE, *words.GRAPHICS):
            places[key] = places[keys[other]]
            groups[kept[places[key]]] += groups.pop(key)
        else:
            places[key] = len(kept)
            kept.append(key)
    return places


def _without_cycles(names: list[Name]) -> list[Name]:
    """Joining twins can make a name its own ancestor."""
    for place in range(len(names)):
        seen, above = {place}, names[place].parent
        while above >= 0 and above not in seen:
            seen.add(above)
            above = names[above].parent
        if above == place:
            names[place] = names[place]._replace(parent=-1)
    return names


def _has(wordnet: WordNet, sense: int, name: str) -> bool:
    return any(x.lower().replace("-", " ") == name for x in wordnet.synsets[sense].lemmas)


def _precedence(
    each: Candidate, sense: int | None, labels: Sequence[str], wordnet: WordNet
) -> tuple[object, ...]:
    """Which of several synonyms is said."""
    leads = bool(sense) and wordnet.synsets[sense or 0].lemmas[0].lower() == each.name
    rarity = each.name.count(" ") - frequency(each.name)  # a phrase is rarer than its words
    return each.name not in labels, not each.listed, round(rarity - 0.4 * leads, 2), each.name


def _senses(
    found: Sequence[Candidate], wordnet: WordNet, centred: Tensor
) -> list[tuple[int | None, float]]:
    """Each name's sense as the text tower reads it, and its likeness to that sense's kin.

    WordNet's first "hammer" is part of a gun; the tower's lies among the hand tools.
    """
    below: dict[int, list[int]] = defaultdict(list)
    for index, each in enumerate(found):
        for sense in each.senses[: 1 + (len(each.senses) == 2)]:
            for key in (sense, *wordnet.ancestors(sense)):
                below[key].append(index)

    def likeness(index: int, sense: int) -> float:
        name = set(found[index].name.split())
        for key in wordnet.ancestors(sense):
            # Names that share a word are alike whatever they mean.
            kin = [i for i in below[key][:400] if name.isdisjoint(found[i].name.split())]
            if len(kin) >= 6:
                return float((centred[kin] @ centred[index]).topk(3).values.mean())
        return 0.0

    chosen: list[tuple[int | None, float]] = []
    for index, each in enumerate(found):
        fits = [(likeness(index, s) - 0.03 * rank, s) for rank, s in enumerate(each.senses[:6])]
        fit, sense = max(fits, default=(0.0, 0))
        chosen.append((sense or None, fit))
    return chosen
