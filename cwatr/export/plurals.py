"""Write the runtime's table of irregular plurals: `python -m cwatr.export.plurals WORDNET`.

WordNet 3.0 (Debian's wordnet-base) lists the nouns, and `inflect` gives their plurals.
"""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import inflect

from cwatr.runtime.text.inflection import TABLE, regular_plural

# WordNet's files of animals, artefacts, the body, food, places, objects, people and plants.
_VISIBLE = {"03", "05", "06", "08", "13", "15", "17", "18", "20"}


def visible_nouns(wordnet: Path) -> set[str]:
    nouns: set[str] = set()
    for line in (wordnet / "data.noun").read_text("ascii").splitlines():
        row = line.split()
        if not line.startswith(" ") and row[1] in _VISIBLE:
            lemmas = row[4 : 4 + 2 * int(row[3], 16) : 2]
            nouns.update(lemma for lemma in lemmas if re.fullmatch("[a-z]{2,}", lemma))
    return nouns


def table_lines(nouns: Iterable[str]) -> Iterator[str]:
    modern, classical = inflect.engine(), inflect.engine()
    classical.classical(all=True)
    for noun in sorted(nouns):
        plurals = dict.fromkeys(str(each.plural_noun(noun)) for each in (modern, classical))
        # inflect takes a noun that is already plural, like "pants", to "pantss".
        if plurals.keys() - {regular_plural(noun), noun + "s"}:
            yield " ".join([noun, *plurals]) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wordnet", type=Path, help="the folder of data.noun")
    TABLE.write_text("".join(table_lines(visible_nouns(parser.parse_args().wordnet))))
