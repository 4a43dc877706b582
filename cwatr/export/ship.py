"""Make a checkpoint the package's default model: `python -m cwatr.export.ship CHECKPOINT`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from cwatr.export.graphs import trace_all
from cwatr.export.parity import check_parity
from cwatr.models.store import from_checkpoint
from cwatr.runtime.build.assembly import assemble
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import CHECKPOINT, TEMPLATES


def ship(folder: Path) -> None:
    checkpoint = Checkpoint.read(folder)
    model = from_checkpoint(checkpoint)
    templates = trace_all(model)
    with tempfile.TemporaryDirectory() as trial:
        assemble(checkpoint, templates, Path(trial), partial(check_parity, model))
    checkpoint.write(CHECKPOINT)
    for graph, template in templates.items():
        TEMPLATES[graph].write_bytes(template.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, nargs="?", default=CHECKPOINT)
    ship(parser.parse_args().checkpoint)
