"""METEOR and SPICE, through pycocoevalcap's Java programs. Nothing is downloaded."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from cwatr.evaluation.captions import Words

# SPICE's class would fetch its parser over plain HTTP, so it is made only when that is there.
_FILES = {
    "meteor": "meteor/data/paraphrase-en.gz",
    "spice": "spice/lib/stanford-corenlp-3.6.0.jar",
}


def java_scores(candidates: Sequence[Words], truths: Sequence[Sequence[Words]]) -> dict[str, float]:
    """Those of the two that can run here, times 100. Says on stderr why another cannot."""
    package = find_spec("pycocoevalcap")
    if not (package and package.submodule_search_locations and shutil.which("java")):
        print("cwatr: no METEOR or SPICE: they need Java and cwatr's [java] extra", file=sys.stderr)
        return {}
    folder = Path(next(iter(package.submodule_search_locations)))
    said = {number: [" ".join(words)] for number, words in enumerate(candidates)}
    human = {number: [*map(" ".join, each)] for number, each in enumerate(truths)}
    scores = {}
    for name, file in _FILES.items():
        try:
            (folder / file).stat()
            scorer = getattr(import_module(f"pycocoevalcap.{name}.{name}"), name.title())()
            try:
                scores[name] = round(100 * float(scorer.compute_score(human, said)[0]), 2)
            finally:
                if (lock := getattr(scorer, "lock", None)) and lock.locked():
                    lock.release()  # METEOR keeps it after a failure, and would hang at exit
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            print(f"cwatr: no {name.upper()}: {error}", file=sys.stderr)
    return scores
