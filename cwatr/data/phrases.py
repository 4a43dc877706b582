"""What a caption or phrase says of its nouns."""

from collections.abc import Iterable, Sequence

from cwatr.runtime.text import english
from cwatr.runtime.text.english import attribute_of, is_colour, is_person, split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.people import labels_person

_BEFORE_HEAD = english.DETERMINERS | {"and", "left", "right", "light", "bright", "very", "one"}
AFTER_NOUN = english.LINKS | english.PREPOSITIONS


def clean_caption(caption: str) -> list[str]:
    """The words to train on: none that gives a person's colour, origin or faith."""
    kept: list[str] = []  # built backwards, so that "a black asian man" loses both words
    dropped = False
    for word in reversed(split_words(caption)):
        if labels_person(word, kept):
            dropped = True
            continue
        if dropped and kept and word in ("a", "an"):
            word = english.article(kept[0])
        kept.insert(0, word)
        dropped = False
    return kept


def described(words: Sequence[str], start: int, end: int, person: bool) -> set[str]:
    """The attributes that a sentence gives to the noun at words[start:end]."""
    found: set[str | None] = set()
    for index in reversed(range(start)):  # "a large black and white dog"
        joins = words[index] == "and" and index and is_colour(words[index - 1]) and found
        if not (attribute_of(words[index]) or joins):
            break
        if index == 0 or words[index - 1] in _BEFORE_HEAD | AFTER_NOUN or not _acts(words[index]):
            found.add(attribute_of(words[index]))  # but not "a man riding horses"
    rest = [word for word in words[end : end + 3] if word not in ("that", "is", "are")]
    if rest and (name := attribute_of(rest[0])):
        stated = words[end] in ("is", "are", "that") and len(words) <= end + 3  # "the bus is red"
        if stated or english.GROUP_OF[name] in ("action", "state"):
            found.add(name)
    names = {name for name in found if name}
    return of_person(names, words[end:]) if person else names


def _acts(word: str) -> bool:
    return english.GROUP_OF.get(attribute_of(word) or "") == "action"


def of_person(names: Iterable[str], words: Sequence[str]) -> set[str]:
    """Actions, and the colour of "in a red jacket" or "wearing red"."""
    kept = set(filter(_acts, names))
    for index, word in enumerate(words[:6]):
        if word in english.PEOPLE and index:
            break
        if is_colour(word):
            following = words[index + 1 : index + 3]
            alone = not following or following[0] in AFTER_NOUN or _acts(following[0])
            worn = alone and (index == 0 or words[index - 1] in ("in", "wearing"))
            if worn or not english.GARMENTS.isdisjoint(following):
                return kept | {f"wearing {attribute_of(word)}"}
    return kept


def mentions(words: Sequence[str], nouns: Nouns) -> dict[str, set[str]]:
    """The classes that a caption names, with the attributes of each one's first mention."""
    found: dict[str, set[str]] = {}
    for name, start, end in nouns.spans(words):
        label = nouns.class_of.get(name)
        if label and label not in found and not nouns.names_other_thing(words, name, start, end):
            found[label] = described(words, start, end, is_person(label))
    return found


def of_phrase(words: Sequence[str], person: bool) -> set[str]:
    """A phrase describes its box by its first noun."""
    heads = (i for i, w in enumerate(words) if w not in _BEFORE_HEAD and not attribute_of(w))
    head = next(heads, len(words))
    if not english.PEOPLE.isdisjoint(words[head : head + 1]):
        return described(words, head, head + 1, person=True)
    if person:  # "red shirt" may point at the whole person
        return of_person((), words)
    return described(words, head, min(head + 1, len(words)), person=False)
