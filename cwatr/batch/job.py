"""A batch job: list, skip what is done, caption, commit."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from cwatr.batch.cluster import Cluster
from cwatr.batch.exports import write_coco_results, write_sidecar
from cwatr.batch.folder import claimed
from cwatr.batch.items import Item, Record, Shard, is_remote
from cwatr.batch.ledger import Ledger
from cwatr.batch.listing import listing
from cwatr.batch.places import local_places
from cwatr.batch.pool import Pool
from cwatr.batch.progress import Progress, Summary
from cwatr.runtime.decoding.detail import DEFAULT_DETAIL
from cwatr.runtime.engines.devices import check_device
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import Controls, check_count, check_score
from cwatr.runtime.output.results import MIN_OBJECT_SCORE
from cwatr.runtime.store.registry import with_bundle

FORMATS = ("jsonl", "parquet", "coco", "txt")
TIMEOUT = 60.0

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
    model: Location | None = None,
    device: str = "auto",
    precision: str | None = None,
    threads: int | None = None,
    min_object_score: float = MIN_OBJECT_SCORE,
    **controls: Any,
) -> Summary:
    """Give every input one record in `out`. The same call finishes an interrupted job.

    `controls` are those of `Captioner.caption`.
    """
    if format not in FORMATS:
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not 0 <= rank < check_count("world_size", world_size, 10**6) or not timeout > 0:
        raise UsageError(f"rank goes from 0 to {world_size - 1}, and the timeout is above 0")
    if is_remote(os.fspath(out)):
        raise UsageError("the output must be a local or mounted folder, as commits are renames")
    for name, count in (("workers", workers), ("threads", threads)):
        check_count(name, 1 if count is None else count, 10**4)
    check_device(device, precision)
    check_score(min_object_score)
    if format == "parquet":
        import pyarrow  # noqa: F401  (before any work is done)
    folder = Path(out).expanduser()
    named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    bundle = with_bundle(model, lambda bundle: bundle)
    asked = Controls(bundle.beams, DEFAULT_DETAIL).updated(**controls).as_json()
    Controls(**asked).rules(bundle)
    settings: dict[str, Any] = {"model": bundle.identity, "format": format, "precision": precision}
    settings |= {"min_object_score": min_object_score, **asked}
    loading: dict[str, Any] = {
        "model": model and bundle.folder.absolute(),
        "device": device,
        "threads": threads,
    }
    loading |= {"precision": precision, "min_object_score": min_object_score}

    with ExitStack() as stack:
        runner: Cluster | Pool
        if ray:
            runner = Cluster(ray, loading, asked, workers, timeout)
        else:
            runner = Pool(local_places(loading, asked, workers), timeout)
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
