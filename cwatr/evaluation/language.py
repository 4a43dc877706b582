"""What a caption's words alone tell: its attributes, and its faults of English.

The faults are judged with this module's own word lists and rules. A metric that shared those of
the search could never fail.
"""

import re
from collections.abc import Sequence
from itertools import combinations, groupby

from cwatr.runtime.text.english import attribute_of

_NEED_MORE = frozenset(
    """a an the its his their my your our every several very and or but of with to at from for into
    onto near next beside between among against toward towards atop is are was were has have that
    which who while as""".split()
)
_CLOSED_CLASS = _NEED_MORE | frozenset(
    """in on by over under behind through along across around down up inside outside out off above
    below some many this these those her it them him there each one two three four five""".split()
)
_ADJECTIVE = re.compile(
    "black|white|red|green|blue|yellow|brown|gr[ae]y|pink|purple|tan|beige|silver|gold(en)?|wooden"
    "|large|big|small|little|tall|long|huge|tiny|old|young|empty|striped|dirty|lush|.{4,}(ful|ous)"
)
_SETS_APART = {"another", "other", "baby", "smaller", "larger"}


def attribute_words(words: Sequence[str]) -> list[str]:
    return [name for word in words if (name := attribute_of(word))]


def repeats_phrase(words: Sequence[str]) -> bool:
    """Whether it stutters ("red red") or names a thing twice ("a red couch and a couch")."""
    for size in (1, 2, 3):
        runs = [words[i : i + size] for i in range(len(words) - size + 1)]
        if any(run == after for run, after in zip(runs, runs[size:], strict=False)):
            return True
    text = re.sub(r"\b(\w+) (?:by|to|in) \1\b", "by", " ".join(words))  # "side by side"
    for first, second in combinations(_chunks(text.split()), 2):
        if first[-1] == second[-1] and not _ADJECTIVE.fullmatch(first[-1]):
            contrasted = len(first) > 1 and not set(second) <= set(first)
            if not contrasted and _SETS_APART.isdisjoint(set(second) - set(first)):
                return True
    return False


def dangles(words: Sequence[str]) -> bool:
    """Whether it stops short, as in "a table with a" and "a table with a black and white"."""
    rest = list(words)
    if rest and rest[-1] in _NEED_MORE:
        return True
    while rest and (rest[-1] in ("and", "very") or _ADJECTIVE.fullmatch(rest[-1])):
        rest.pop()
    return rest[-1:] in (["a"], ["an"], ["the"]) and list(words[-2:]) != ["the", "green"]


def _chunks(words: Sequence[str]) -> list[list[str]]:
    """The runs of words between closed-class words and participles."""
    groups = groupby(words, lambda word: word in _CLOSED_CLASS or word.endswith("ing"))
    return [list(run) for is_gap, run in groups if not is_gap]
