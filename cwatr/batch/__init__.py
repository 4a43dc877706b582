"""Caption pictures in bulk, into a folder that survives interruptions."""

from cwatr.batch.job import run_batch
from cwatr.batch.progress import Summary
from cwatr.batch.sources import source_of

__all__ = ["Summary", "run_batch", "source_of"]
