"""From a checkpoint to a checked bundle."""

from collections.abc import Sequence
from pathlib import Path

from cwatr.export.graphs import trace_all
from cwatr.export.parity import check_parity
from cwatr.models.store import from_checkpoint, to_checkpoint
from cwatr.runtime.build.assembly import assemble
from cwatr.runtime.store.checkpoint import Checkpoint


def export(
    checkpoint_folder: Path, out: Path, names: Sequence[str] = ()
) -> dict[str, dict[str, float]]:
    """Write the bundle, and give the parity check's errors."""
    stored = Checkpoint.read(checkpoint_folder)
    model = from_checkpoint(stored)
    checkpoint = to_checkpoint(model, stored.provenance, stored.tuning)  # in today's format
    errors: dict[str, dict[str, float]] = {}
    assemble(
        checkpoint, trace_all(model), out, lambda b: errors.update(check_parity(model, b)), names
    )
    return errors
