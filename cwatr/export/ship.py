"""Make a checkpoint a named model: `python -m cwatr.export.ship NAME [CHECKPOINT]`."""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from cwatr.export.graphs import trace_all
from cwatr.export.parity import check_parity
from cwatr.models.store import from_checkpoint
from cwatr.runtime.build.assembly import assemble, shapes_of
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.named import NamedModel
from cwatr.runtime.store.registry import MODELS


def ship(named: NamedModel, folder: Path) -> None:
    checkpoint = Checkpoint.read(folder)
    model = from_checkpoint(checkpoint)
    templates = trace_all(model)
    with tempfile.TemporaryDirectory() as trial:
        assemble(checkpoint, templates, Path(trial), partial(check_parity, model))
    checkpoint.write(named.checkpoint)
    for graph, template in templates.items():
        named.templates[graph].write_bytes(template.SerializeToString())
    named.shapes.write_text(json.dumps(shapes_of(templates)) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("checkpoint", type=Path, nargs="?", help="default: trace its own again")
    options = parser.parse_args()
    ship(MODELS[options.name], options.checkpoint or MODELS[options.name].checkpoint)
