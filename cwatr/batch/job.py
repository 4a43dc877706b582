"""A batch job: list, skip what is done, caption, commit."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cwatr.batch.cluster import Cluster
from cwatr.batch.exports import write_coco_results
from cwatr.batch.folder import claimed, stored_settings
from cwatr.batch.items import Item, PassedOver, Unit
from cwatr.batch.ledger import Ledger
from cwatr.batch.listing import Listing, is_pipe
from cwatr.batch.parts import caption_digest
from cwatr.batch.pool import Pool
from cwatr.batch.progress import Progress, Summary
from cwatr.batch.resume import Resume
from cwatr.batch.sidecars import Sidecars
from cwatr.runtime.addresses import is_url
from cwatr.runtime.engines.devices import check_device
from cwatr.runtime.errors import CwatrError, DataError, UsageError
from cwatr.runtime.names.given import GivenNames
from cwatr.runtime.options import OPTIONS, Options, check_count, resolve
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.registry import find_model, model_with_identity, with_bundle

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

    `options` are those of `Captioner.load`. Without `model`, a job goes on with the built-in model
    that it began with.
    """
    if format not in FORMATS:
        raise UsageError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    if not 0 <= rank < check_count("world_size", world_size, 10**6) or not timeout > 0:
        raise UsageError(f"rank goes from 0 to {world_size - 1}, and the timeout is above 0")
    if is_url(os.fspath(out)):
        raise UsageError("the output must be a local or mounted folder, as commits are renames")
    check_count("workers", 1 if workers is None else workers, 10**4)
    options = resolve(Options, options)
    check_device(str(options["device"]), options["precision"])
    if format == "parquet":
        import pyarrow  # noqa: F401  (before any work is done)
    folder = Path(out).expanduser()
    named = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    stored = stored_settings(folder)
    model = options["model"] or (model_with_identity(stored["model"]) if stored else None)
    bundle = with_bundle(model, lambda bundle: bundle)
    options["beams"] = options["beams"] or bundle.beams
    Request.of(bundle, options)  # refuses what this model cannot do
    if not ray:  # into the cache, or every worker would run the text tower
        GivenNames(bundle, [*(options["names"] or ())]).inputs  # noqa: B018
    settings = _settings(bundle, format, options)
    found = find_model(model)
    # Given a name, each node of a cluster prepares the model for itself.
    by_name = ray and not isinstance(found, Path) and not os.path.isdir(found.name)
    options["model"] = found.name if by_name else bundle.folder.absolute()

    with ExitStack() as stack:
        runner: Cluster | Pool
        if ray:
            runner = Cluster(ray, options, workers, timeout)
        else:
            runner = Pool(options, timeout, (workers, workers))
        stack.callback(runner.close)
        stack.enter_context(claimed(folder, settings, rank, world_size))
        bar = stack.enter_context(closing(Progress(progress)))
        sidecars = Sidecars(folder, overwrite_sidecars, bar.summary) if format == "txt" else None
        suffix = ".parquet" if format == "parquet" else ".jsonl"
        ledger = stack.enter_context(closing(Ledger(folder, suffix, (rank, world_size), sidecars)))
        ledger.load(retry_failed)
        listing, resume = Listing(folder, timeout), Resume(ledger, bar, timeout)

        # An iterator or a pipe can be read only once, so it gets no estimate of the time left.
        can_recount = isinstance(named, Sequence) and not any(is_pipe(os.fspath(x)) for x in named)
        again = listing(named if can_recount else ())
        bar.count(x for x in again if not isinstance(x, PassedOver) and ledger.owns(x.source))
        try:
            units: Iterable[Unit] = resume.pending(listing(named))
            while units:
                for chunk in runner.run(units):
                    resume.add(chunk)
                units = resume.second_pass()
        except ImportError as error:  # fsspec's message names the package that a store needs
            raise CwatrError(f"{error}. URLs and Parquet need cwatr's [batch] extra") from error
        finally:
            bar.summary.workers = runner.workers
            ledger.settle()
        bar.summary.errors = ledger.index.count_errors()
        if sidecars and overwrite_sidecars:
            _write_sidecars_again(ledger, sidecars, bar)
        if format == "coco":
            write_coco_results(folder)
    summary = bar.summary
    found_any = summary.captioned or summary.already_done or summary.errors or world_size > 1
    if summary.passed_over and not found_any:
        raise DataError(f"the inputs hold no pictures, only {summary.passed_over_by_kind}")
    return summary


def _write_sidecars_again(ledger: Ledger, sidecars: Sidecars, bar: Progress) -> None:
    for record in ledger.earlier_results():
        written = sidecars.write(Item(record, None), caption_digest(record["text"]))
        if error := written.fields.get("error"):
            bar.show_error(error)
            bar.summary.errors += 1


def _settings(bundle: Bundle, format: str, options: Options) -> dict[str, Any]:
    """All that shapes the records. A job resumes only with the same."""
    return {"model": bundle.identity, "format": format} | {
        name: value
        for name, value in options.items()
        if name in _ALWAYS_STORED or (name not in _NOT_STORED and value != OPTIONS[name].default)
    }
