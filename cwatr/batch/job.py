"""A batch job: list, skip what is done, caption, commit."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cwatr.batch.cluster import Cluster
from cwatr.batch.exports import write_coco_results, write_sidecar
from cwatr.batch.folder import claimed
from cwatr.batch.items import Item, Record, Shard, is_remote
from cwatr.batch.ledger import Ledger
from cwatr.batch.listing import listing
from cwatr.batch.places import local_places
from cwatr.batch.pool import Pool
from cwatr.batch.progress import Progress, Summary
from cwatr.runtime.engines.devices import check_device
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS, Options, check_count, resolve
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.registry import with_bundle

if TYPE_CHECKING:
    from typing_extensions import Unpack

FORMATS = ("jsonl", "parquet", "coco", "txt")
TIMEOUT = 60.0
_NOT_STORED = ("model", "device", "threads")  # a job may resume on another machine
# Other options are stored only if they differ from their defaults, so that older jobs resume.
_ALWAYS_STORED = "precision min_object_score beams detail required banned max_words n_best".split()

Location = str | os.PathLike[str]


def run_batch(
    inputs: Iterable[Location] | Location,
    out: Location,
    *,
    format: str = "jsonl",
    overwrite_sidecars: bool = False,
    retry_failed: bool = False,
    workers: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    ray: str | bool = False,
    timeout: float = TIMEOUT,
    progress: bool = True,
    **options: "Unpack[Options]",
) -> Summary:
    """Give every input one record in `out`. The same call finishes an interrupted job.

    `options` are those of `Captioner.load`.
    """
    if format not in FORMATS:
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not 0 <= rank < check_count("world_size", world_size, 10**6) or not timeout > 0:
        raise UsageError(f"rank goes from 0 to {world_size - 1}, and the timeout is above 0")
    if is_remote(os.fspath(out)):
        raise UsageError("the output must be a local or mounted folder, as commits are renames")
    check_count("workers", 1 if workers is None else workers, 10**4)
    options = resolve(Options, options)
    check_device(str(options["device"]), options["precision"])
    if format == "parquet":
        import pyarrow  # noqa: F401  (before any work is done)
    folder = Path(out).expanduser()
    named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    bundle = with_bundle(options["model"], lambda bundle: bundle)
    options["beams"] = options["beams"] or bundle.beams
    Request.of(bundle, options)  # refuses what this model cannot do
    settings = _settings(bundle, format, options)
    options["model"] = options["model"] and bundle.folder.absolute()

    with ExitStack() as stack:
        runner: Cluster | Pool
        if ray:
            runner = Cluster(ray, options, workers, timeout)
        else:
            runner = Pool(local_places(options, workers), timeout)
        stack.callback(runner.close)
        stack.enter_context(claimed(folder, settings, rank, world_size))
        bar = stack.enter_context(closing(Progress(progress)))
        bar.summary.workers = runner.workers

        def finish(record: Record) -> Record:
            if format == "txt":
                return write_sidecar(record, folder, overwrite_sidecars, bar.summary)
            return record

        suffix = ".parquet" if format == "parquet" else ".jsonl"
        ledger = Ledger(folder, suffix, (rank, world_size), bar, finish)
        stack.callback(ledger.close)
        ledger.load(retry_failed)

        def units() -> Iterator[Item | Shard]:
            return listing((os.fspath(each) for each in named), folder)

        # An iterator can be read only once, so it gets no estimate of the time left.
        again = units() if isinstance(named, Sequence) else ()
        bar.count(unit for unit in again if ledger.owns(unit.key))
        try:
            for chunk in runner.run(ledger.pending(units())):
                ledger.add(chunk)
        finally:
            ledger.commit()
        if format == "coco":
            write_coco_results(folder)
    return bar.summary


def _settings(bundle: Bundle, format: str, options: Options) -> dict[str, Any]:
    """All that shapes the records. A job resumes only with the same."""
    return {"model": bundle.identity, "format": format} | {
        name: value
        for name, value in options.items()
        if name in _ALWAYS_STORED or (name not in _NOT_STORED and value != OPTIONS[name].default)
    }
