"""The worker processes of batch jobs, set up to serve. Every method blocks."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cwatr.batch.crew import Crew
from cwatr.batch.places import Place
from cwatr.batch.process import LostError, Worker
from cwatr.batch.worker import CHUNKS_AT_ONCE
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.errors import DeviceError, UsageError
from cwatr.runtime.options import Options
from cwatr.serve.engine import Failure, Outcome, ServingEngine, Work
from cwatr.serve.limits import PICTURE_SECONDS, Limits
from cwatr.serve.metrics import Metrics


class Workers:
    def __init__(
        self, options: Options, count: int | None, limits: Limits, metrics: Metrics
    ) -> None:
        self._engine = partial(ServingEngine, megapixels=limits.max_megapixels)
        self._crew = Crew(options, (count, count), engine=self._engine)
        self._threads_are_given, self._metrics = bool(options["threads"]), metrics
        self._alone = threading.Lock()

    def start(self) -> None:
        """Returns when every worker is warm."""
        self.all = first, *others = self._crew.start()
        (self._quarantine,) = self._crew.make([self.all[-1].place])
        on_cpu = first.place.setup.options["device"] == "cpu"
        if on_cpu and others and not self._threads_are_given:
            first.place = self._with_all_cores(first.place)
        self.choice, self.batch_size = first.process().ready  # alone, as it may download
        with ThreadPoolExecutor(len(self.all)) as threads:
            list(threads.map(Worker.process, others))
        # On a CPU a second chunk would only wait, while another worker may come free.
        self.lanes = self.all * (1 if on_cpu else CHUNKS_AT_ONCE)

    def run(self, worker: Worker, work: Work) -> list[Outcome]:
        """An outcome for each picture. `UsageError` is about the controls."""
        try:
            return self._call(worker, work)
        except LostError:
            return [self._run_alone(work._replace(pictures=[each])) for each in work.pictures]

    def close(self) -> None:
        self._crew.close()

    def _call(self, worker: Worker, work: Work) -> list[Outcome]:
        process = worker.process()
        try:
            return list(process.call(work, PICTURE_SECONDS))
        except UsageError:
            raise
        except (LostError, DeviceError) as error:
            print(f"cwatr: a worker failed, and is started again: {error}", file=sys.stderr)
            self._metrics.lost.inc()
            process.kill()  # after an error, CUDA refuses all further work
            if isinstance(error, DeviceError) and worker is self._quarantine:
                return [Failure(500, f"the device failed: {error}")]
            raise LostError(error) from error

    def _run_alone(self, work: Work) -> Outcome:
        """Only a picture that also fails in a process of its own is blamed."""
        with self._alone:
            try:
                return self._call(self._quarantine, work)[0]
            except LostError as error:
                return Failure(422, f"the worker failed on this picture: {error}")

    def _with_all_cores(self, place: Place) -> Place:
        """So that a lone picture is as fast as in `cwatr caption`."""
        if place.setup.options["threads"] != 1:
            return place
        options: Options = {**place.setup.options, "threads": default_threads()}
        engine = partial(self._engine, shares_cores=True)
        return place._replace(setup=place.setup._replace(options=options, engine=engine))
