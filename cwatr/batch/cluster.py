"""Run a job's work on Ray Data. Actors only caption: the driver lists, resumes and commits."""

import math
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cwatr.batch.items import Chunk, Item, Shard, Unit
from cwatr.batch.places import workers_per_gpu
from cwatr.batch.pool import Pool
from cwatr.runtime.errors import CwatrError, DeviceError, UsageError
from cwatr.runtime.options import Options

_CPU_TASK, _GPU_TASK = 32, 1024  # loose files in a task; a shard is always one task
_TASKS_AT_ONCE = 2048  # in one dataset, which bounds the driver's memory


class Share(NamedTuple):
    """How many actors there are, and what each one asks Ray for."""

    actors: int
    cores: int
    gpus: float


def share_of(nodes: Sequence[Mapping[str, float]], options: Options, actors: int | None) -> Share:
    """Ray would wait for ever for a node that has more cores than any."""
    with_gpus = [node for node in nodes if node.get("GPU") and options["device"] != "cpu"]
    if not with_gpus:
        sizes = [int(node.get("CPU", 0)) for node in nodes]
        threads = min(options.get("threads") or 1, max(1, *sizes))
        return Share(actors or max(1, sum(size // threads for size in sizes)), threads, 0)
    gpus = math.ceil(sum(node["GPU"] for node in with_gpus))
    cores = int(min(node.get("CPU", 0) / node["GPU"] for node in with_gpus))
    each = math.ceil(actors / gpus) if actors else workers_per_gpu(cores)
    fraction = (10**4 // each) / 10**4  # Ray counts in ten thousandths
    return Share(actors or gpus * each, cores // each, fraction)


class Actor:
    """It has a worker process like any other, so a bad picture does not kill the actor."""

    def __init__(self, options: Options, cores: int, timeout: float) -> None:
        self._pool = Pool(options, timeout, (1, None), cores)  # without a usable GPU, all its cores

    def __call__(self, batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        for task in batch["task"]:
            # Whole, so that a second try repeats or replaces all of it.
            yield {
                "chunks": np.array([pickle.dumps([*self._pool.run(pickle.loads(task))])], object)
            }


class Cluster:
    def __init__(
        self,
        address: str | bool,
        options: Options,
        workers: int | None,
        timeout: float,
    ) -> None:
        given = os.environ.get("RAY_ADDRESS", "") if address in (True, "auto") else str(address)
        if "://" in given:
            raise UsageError(
                "Ray Data does not work through ray:// or a dashboard's address. Run cwatr on a "
                "node of the cluster, or by `ray job submit`, with --ray auto or --ray HOST:6379"
            )
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self._ours = not ray.is_initialized()
        if self._ours:
            try:
                ray.init(address if isinstance(address, str) else None, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise CwatrError(f"cannot reach Ray: {error}") from error
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.workers, self._cores, self._gpus = share_of(nodes, options, workers)
        if not self._gpus:
            if options["device"] not in ("auto", "cpu"):
                self.close()
                raise DeviceError("the Ray cluster has no GPU")
            options = {**options, "device": "cpu", "threads": self._cores}
        self._arguments = (options, max(1, self._cores), timeout)

    def run(self, units: Iterable[Unit]) -> Iterator[Chunk]:
        import ray.data

        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        tasks = map(pickle.dumps, self._tasks(units))
        while window := [{"task": task} for task in islice(tasks, _TASKS_AT_ONCE)]:
            dataset = ray.data.from_items(window, override_num_blocks=len(window)).map_batches(
                Actor,
                batch_size=1,
                # From 1, so that the job goes on when a node is lost for good.
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, max_size=self.workers, initial_size=min(self.workers, len(window))
                ),
                fn_constructor_args=self._arguments,
                num_cpus=self._cores,
                num_gpus=self._gpus,
            )
            for batch in dataset.iter_batches(batch_size=None, prefetch_batches=0):
                for chunks in batch["chunks"]:
                    yield from pickle.loads(chunks)

    def close(self) -> None:
        import ray

        if self._ours:
            ray.shutdown()

    def _tasks(self, units: Iterable[Unit]) -> Iterator[list[Item] | list[Shard]]:
        files: list[Item] = []
        for unit in units:
            if isinstance(unit, Shard):
                yield [unit]
                continue
            files.append(unit)
            if len(files) == (_GPU_TASK if self._gpus else _CPU_TASK):
                yield files
                files = []
        if files:
            yield files
