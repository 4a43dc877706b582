"""A noun phrase gets its noun: no "a table with a black and white".

The step graph, which sees one word back, already keeps a caption from ending in "with" or "a".
"""

from cwatr.runtime.decoding.filters.base import FAULT, Filter, Said
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import END, Vocabulary


class Endings(Filter):
    def __init__(self, vocabulary: Vocabulary) -> None:
        closing = (english.LINKS | english.PREPOSITIONS | english.ARTICLES) - {"and", "or"}
        self._closing, self._words = {END, *vocabulary.find(closing)}, vocabulary.words
        self._modifiers = {*vocabulary.find([*english.NEVER_NOUNS, "and"])}

    def cost(self, said: Said, token: int) -> float:
        if said[-1] not in self._modifiers or token not in self._closing:
            return 0.0
        start = len(said) - 1
        while said[start - 1] in self._modifiers:
            start -= 1
        before, first = self._words[said[start - 1]], self._words[said[start]]
        is_open = before in ("a", "an") or (
            before == "the" and first not in english.NOUNS_AFTER_THE
        )
        return FAULT if is_open and first != "and" else 0.0
