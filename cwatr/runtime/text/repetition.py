"""When a word that comes again is a fault. A phrase in one token counts as its last word."""

from collections.abc import Sequence
from enum import Enum, auto

from cwatr.runtime.text import english
from cwatr.runtime.text.english import attribute_of, ends_phrase, is_colour, word_set

# "side by side", "face to face", "hand in hand"
_DOUBLED = word_set("side face back hand arm head nose cheek neck shoulder eye row step bumper end")
_BETWEEN_DOUBLES = word_set("by to in on and after upon")
_CONTRASTS = word_set("another other")
_NEW_CLAUSE = word_set("and while as")


class Repeat(Enum):
    IF_NOUN = auto()  # "a couch and a couch", but not "tennis on a tennis court"
    CERTAIN = auto()  # "a red red bus"


def repeat_of(said: Sequence[str]) -> Repeat | None:
    """Judge the last token. A modifier can set a noun apart: "a red bus and a blue bus"."""
    now, word = len(said) - 1, said[-1].rpartition(" ")[2]
    earlier = [i for i in range(now) if word in said[i] and said[i].rpartition(" ")[2] == word]
    if not earlier:
        return None
    if earlier[-1] >= _phrase_start(said, now):
        return Repeat.CERTAIN
    is_idiom = word in _DOUBLED and earlier[-1] == now - 2 and said[-2] in _BETWEEN_DOUBLES
    if is_idiom or word in english.NEVER_NOUNS:
        return None
    is_verb = ends_phrase(said[now])
    for then in earlier:
        if not follows_noun(said[then + 1]) or _joins_colours(said, then + 1):
            continue  # it was a modifier there
        old = _modifiers(said, then)
        new = _modifiers(said, now) - old
        if not any(map(is_colour, old)):  # "a couch and a red couch" is the same couch
            new = {each for each in new if not is_colour(each)}
        if is_verb and _NEW_CLAUSE.isdisjoint(said[then:]):  # the noun before it is no subject
            new = set(filter(attribute_of, new))  # "a tall building by a small building"
        if not new:
            return Repeat.CERTAIN if is_verb else Repeat.IF_NOUN
    return None


def follows_noun(token: str) -> bool:
    """Whether the word before this one was the last of its noun phrase."""
    return ends_phrase(token) or (token.endswith("ed") and len(token) > 4 and " " not in token)


def _modifiers(said: Sequence[str], index: int) -> set[str]:
    return set(" ".join(said[_phrase_start(said, index) : index + 1]).split()[:-1])


def _phrase_start(said: Sequence[str], index: int) -> int:
    while index and (
        not ends_phrase(before := said[index - 1])
        or before in _CONTRASTS
        or _joins_colours(said, index - 1)
    ):
        index -= 1
    return index


def _joins_colours(said: Sequence[str], index: int) -> bool:
    """As the "and" of "black and white" does."""
    inside = said[index] == "and" and 0 < index < len(said) - 1
    return inside and is_colour(said[index - 1]) and is_colour(said[index + 1])
