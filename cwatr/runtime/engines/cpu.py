"""The CPU backend, on ONNX Runtime."""

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.backend import (
    GIVEN,
    NEXT,
    NO_NAMES,
    PERCEPTION_GRAPHS,
    Pixels,
    StageTimer,
    Tensors,
    untimed,
)
from cwatr.runtime.engines.sessions import cpu_session
from cwatr.runtime.threads import in_parallel

Opener = Callable[[Path | bytes, int], Any]
_threaded: "WeakSet[CpuGraph]" = WeakSet()


class CpuGraph:
    def __init__(self, graph: Path | bytes, threads: int, opener: Opener = cpu_session) -> None:
        self._session = opener(graph, threads)
        if threads > 1:
            _threaded.add(self)
        self.inputs = [value.name for value in self._session.get_inputs()]
        self.outputs = [value.name for value in self._session.get_outputs()]
        self._defaults = {
            value.name: np.zeros(value.shape, np.int64 if "int" in value.type else np.float32)
            for value in self._session.get_inputs()
            if value.name.startswith(GIVEN)
        }
        self._stored_as = [name.removeprefix(NEXT) for name in self.outputs]

    def __call__(self, tensors: Tensors) -> dict[str, NDArray[Any]]:
        values = self._session.run(self.outputs, self.inputs_from(tensors))
        return dict(zip(self._stored_as, values, strict=True))

    def inputs_from(self, tensors: Tensors) -> Tensors:
        return self._defaults | {name: tensors[name] for name in self.inputs if name in tensors}


class CpuRun:
    def __init__(
        self,
        graphs: Mapping[str, Callable[[Tensors], Tensors]],
        pixels: NDArray[np.uint8],
        timer: StageTimer = untimed,
        given: Tensors = NO_NAMES,
    ) -> None:
        self._graphs, self._timer = graphs, timer
        self.perception: dict[str, NDArray[Any]] = {"pixels": pixels, **given}
        for name in PERCEPTION_GRAPHS:
            self._run(name)

    def prefill(self) -> None:
        pass  # nothing would run beside it

    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        self._timer("search")
        self.perception.update(inputs)
        if "state_0" not in self.perception:
            self._run("prefill")
        self._run("step")
        return self.perception["log_probs"], self.perception["candidates"]

    def _run(self, graph: str) -> None:
        self.perception.update(self._graphs[graph](self.perception))
        self._timer(graph)


class CpuBackend:
    # Dynamic INT8 takes its scales from all of a run, so neighbours would change a caption.
    batch_size = 1
    resizer = None

    def __init__(
        self, graphs: Mapping[str, Path | bytes], threads: int, opener: Opener = cpu_session
    ) -> None:
        self._files, self._threads = graphs, threads
        self._single_threaded: CpuBackend | None = None
        self._loading = threading.Lock()

        def load(name: str) -> CpuGraph:
            # A step is over before a second thread would wake.
            return CpuGraph(graphs[name], 1 if name == "step" else threads, opener)

        self.graphs = dict(zip(graphs, in_parallel(load, graphs, threads), strict=True))

    def run(
        self,
        pixels: Sequence[Pixels],
        beams: int,
        timer: StageTimer = untimed,
        given: Tensors = NO_NAMES,
    ) -> AbstractContextManager[CpuRun]:
        return nullcontext(CpuRun(self.graphs, np.stack(pixels), timer, given))

    def for_throughput(self) -> "CpuBackend":
        """A picture for each core beats all cores on one picture."""
        if self._threads == 1:
            return self
        with self._loading:
            self._single_threaded = self._single_threaded or CpuBackend(self._files, 1)
            return self._single_threaded

    def after_fork(self) -> "CpuBackend":
        """New sessions, with one thread: children come in numbers, and share the cores."""
        return CpuBackend(self._files, 1)


def _keep_sessions() -> None:
    """In a forked child. Freeing a session there would wait for ever on its parent's threads."""
    for graph in _threaded:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(graph))  # so not even at exit


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_sessions)
