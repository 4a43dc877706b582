"""As many workers as this machine's GPUs, or else its cores, have room for."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from cwatr.batch.places import Place, cpu_places, gpu_places, visible_gpus
from cwatr.batch.process import Worker
from cwatr.batch.worker import Engine, Setup, is_out_of_memory
from cwatr.runtime.engines.cores import usable_cores
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.options import Options


class Crew:
    """`counts` are the workers on GPUs, and on a CPU."""

    def __init__(
        self,
        options: Options,
        counts: tuple[int | None, int | None],
        cores: int | None = None,
        engine: Callable[[Setup], Engine] | None = None,
    ) -> None:
        self._options, self._counts, self._engine = options, counts, engine
        self._cores, self._gpus = cores or usable_cores(), visible_gpus(options["device"])
        self._made: list[Worker] = []
        self.gpu_batch_size: int | None = None

    def start(self) -> list[Worker]:
        """Those on a CPU load their model when they are first needed."""
        workers = self._on_gpus() if self._gpus else []
        return workers or self.make(
            self._with_engine(cpu_places(self._options, self._counts[1], self._cores))
        )

    def make(self, places: Sequence[Place]) -> list[Worker]:
        self._made += (workers := [*map(Worker, places)])
        return workers

    def close(self) -> None:
        for worker in self._made:
            worker.close()

    def _on_gpus(self) -> list[Worker]:
        """None if `auto` finds them unusable. The first starts alone, as it may build engines."""
        (first,) = self.make(self._gpu_places(self._options)[:1])
        choice, batch_size = first.process().ready
        if choice.device == "cpu":
            first.close()
            print(f"cwatr: running on the CPU ({choice.reason})", file=sys.stderr)
            return []
        # No worker may fall back to the CPU by itself, also when it is started again.
        chosen: Options = {**self._options, "device": choice.device, "precision": choice.precision}
        first.place, *places = self._gpu_places(chosen)
        self.gpu_batch_size, others = batch_size, self.make(places)
        threads = ThreadPoolExecutor(max(1, len(others)))
        try:
            fits = [*threads.map(_fits, others)]
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        if not all(fits):
            print(f"cwatr: GPU memory is enough for {1 + sum(fits)} workers", file=sys.stderr)
        return [first, *(worker for worker, fit in zip(others, fits, strict=True) if fit)]

    def _gpu_places(self, options: Options) -> list[Place]:
        return self._with_engine(gpu_places(options, self._gpus, self._counts[0], self._cores))

    def _with_engine(self, places: Sequence[Place]) -> list[Place]:
        return [x._replace(setup=x.setup._replace(engine=self._engine)) for x in places]


def _fits(worker: Worker) -> bool:
    try:
        worker.process()
    except DeviceError as error:
        if not is_out_of_memory(error):
            raise
        return False
    return True
