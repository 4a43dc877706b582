"""List what a model can name."""

import argparse
import sys

from cwatr.cli.options import add_model
from cwatr.runtime.names.given import GivenNames
from cwatr.runtime.store.registry import with_bundle
from cwatr.runtime.text.english import split_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", nargs="?", metavar="WORD", help="only the names that contain it")
    add_model(parser)


def run(options: argparse.Namespace) -> int:
    vocabulary = with_bundle(options.model, lambda bundle: GivenNames(bundle, ()).vocabulary)
    wanted = " ".join(split_words(options.word or ""))
    entries = dict(zip(vocabulary.tags, vocabulary.lexicon, strict=False))
    found = 0
    for label in vocabulary.names:
        name = entries.get(label)
        synonyms, plural = (name.synonyms, name.plural) if name else ((), "")
        if wanted == plural or any(wanted in each.lower() for each in (label, *synonyms)):
            print(f"{label} (also: {', '.join(synonyms)})" if synonyms and wanted else label)
            found += 1
    if not found:
        remedy = "give it with --names" if vocabulary.lexicon else "try the model base"
        print(f"cwatr: no name contains {options.word!r}: {remedy}", file=sys.stderr)
    return int(not found)
