"""The CPU backend, on ONNX Runtime."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.backend import NEXT, PERCEPTION, Lap, Tensors, untimed
from cwatr.runtime.engines.sessions import cpu_session


class CpuGraph:
    def __init__(self, graph: Path | bytes, threads: int) -> None:
        self._session = cpu_session(graph, threads)
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self._stored_as = [name.removeprefix(NEXT) for name in self.outputs]

    def __call__(self, tensors: Tensors) -> dict[str, NDArray[Any]]:
        values = self._session.run(self.outputs, {name: tensors[name] for name in self.inputs})
        return dict(zip(self._stored_as, values, strict=True))


class CpuRun:
    def __init__(
        self,
        graphs: Mapping[str, Callable[[Tensors], Tensors]],
        pixels: NDArray[np.uint8],
        lap: Lap = untimed,
    ) -> None:
        self._graphs, self._lap = graphs, lap
        self.seen: dict[str, NDArray[Any]] = {"pixels": pixels}
        for name in PERCEPTION:
            self._run(name)

    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        self._lap("search")
        self.seen.update(inputs)
        if "state_0" not in self.seen:
            self._run("prefill")
        self._run("step")
        return self.seen["log_probs"], self.seen["candidates"]

    def _run(self, graph: str) -> None:
        self.seen.update(self._graphs[graph](self.seen))
        self._lap(graph)


class CpuBackend:
    # Dynamic INT8 takes its scales from all of a run, so neighbours would change a caption.
    batch_size = 1

    def __init__(self, graphs: Mapping[str, Path | bytes], threads: int) -> None:
        self._files, self._threads = graphs, threads
        # A step is over before a second thread would wake.
        self.graphs = {
            name: CpuGraph(graph, 1 if name == "step" else threads)
            for name, graph in graphs.items()
        }

    def run(
        self, pixels: NDArray[np.uint8], beams: int, lap: Lap = untimed
    ) -> AbstractContextManager[CpuRun]:
        return nullcontext(CpuRun(self.graphs, pixels, lap))

    def for_throughput(self) -> "CpuBackend":
        """A picture for each core beats all cores on one picture."""
        return self._single_threaded if self._threads > 1 else self

    @cached_property
    def _single_threaded(self) -> "CpuBackend":
        return CpuBackend(self._files, 1)
