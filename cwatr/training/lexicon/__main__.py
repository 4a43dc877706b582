"""Build a lexicon from word lists and WordNet, for `cwatr train --lexicon`."""

import argparse
from pathlib import Path

import torch

from cwatr.runtime.names.text_tower import embed_texts
from cwatr.runtime.store.registry import MODELS
from cwatr.training.lexicon.build import build_lexicon
from cwatr.training.lexicon.selection import candidates, read_list
from cwatr.training.lexicon.wordnet import WordNet

parser = argparse.ArgumentParser(prog="python -m cwatr.training.lexicon", description=__doc__)
parser.add_argument("--wordnet", type=Path, required=True, metavar="DIR", help="with data.noun")
for flag, what in (("objects", "things"), ("places", "places"), ("tags", "any words")):
    parser.add_argument(
        f"--{flag}", type=Path, nargs="*", default=[], metavar="FILE", help=f"lists of {what}"
    )
parser.add_argument("--out", type=Path, required=True, metavar="FILE")
options = parser.parse_args()

wordnet, labels = WordNet(options.wordnet), MODELS["small"].bundle().vocabulary.classes
objects, places, tags = (
    [name for file in files for name in read_list(file)]
    for files in (options.objects, options.places, options.tags)
)
found = candidates(wordnet, {"object": [*labels, *objects], "place": places, None: tags})
lexicon = build_lexicon(found, labels, wordnet, lambda texts: torch.tensor(embed_texts(texts)))
lexicon.write(options.out)
print(f"cwatr: wrote {len(lexicon.names)} names to {options.out}")
