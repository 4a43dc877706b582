"""What both GPU backends share: buffers by batch bucket, and a KV cache that stays on the GPU."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.backend import (
    GIVEN,
    NEXT,
    NO_NAMES,
    PERCEPTION_GRAPHS,
    PERCEPTION_OUTPUTS,
    STEP_OUTPUTS,
    StageTimer,
    Tensors,
    untimed,
)
from cwatr.runtime.engines.gpu.cuda import Arena, Stream
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import GRAPHS, Bundle, Layout

Launch = Callable[[], None]
_CONTROLS = ("tokens", "parents", "position", "forced")


class Executor(Protocol):
    """Runs single graphs on device memory."""

    @property
    def stream(self) -> Stream: ...

    @property
    def batch_sizes(self) -> Sequence[int]:
        """The buckets, ascending."""

    def bind(self, graph: str, batch: int, beams: int, addresses: Mapping[str, int]) -> Launch:
        """A call that puts the graph on the stream, with these shapes and addresses for good."""


class Plan:
    """All memory and launches for one bucket and beam count. Running allocates nothing more."""

    def __init__(self, bundle: Bundle, executor: Executor, batch: int, beams: int) -> None:
        layout: Layout = {}
        for graph in GRAPHS:
            for side in ("inputs", "outputs"):
                layout |= bundle.layout(graph, side, batch, beams)
        self._stream = stream = executor.stream
        mirrored = [
            Arena(stream, {name: layout.pop(name) for name in names if name in layout}, pinned=True)
            for names in (["pixels"], ["logit_bias"], _CONTROLS, PERCEPTION_OUTPUTS, STEP_OUTPUTS)
        ]
        given = {name: layout.pop(name) for name in [*layout] if name.startswith(GIVEN)}
        self._given = [Arena(stream, given, pinned=True)] if given else []
        self._uploaded: Tensors | None = None
        self._pixels, self._bias, self._controls, self._perception, self._outputs = mirrored
        self._resident = Arena(stream, layout, pinned=False)  # features and the KV cache
        addresses = {
            name: address
            for arena in (*mirrored, *self._given, self._resident)
            for name, address in arena.addresses.items()
        }
        # TensorRT 10.3 cannot update a tensor in place, so two caches take turns.
        swapped = dict(addresses)
        for name in addresses:
            if name.startswith(NEXT):
                state = name.removeprefix(NEXT)
                swapped[name], swapped[state] = addresses[state], addresses[name]
        self._once = {
            g: executor.bind(g, batch, beams, addresses) for g in (*PERCEPTION_GRAPHS, "prefill")
        }
        self._steps = [executor.bind("step", batch, beams, each) for each in (addresses, swapped)]
        self._count = self._taken = 0
        self._timer: StageTimer = untimed

    def start(self, pixels: NDArray[np.uint8], timer: StageTimer, given: Tensors) -> None:
        """The bucket's spare rows keep older inputs, which are valid and affect no other row."""
        self._count, self._taken, self._timer = len(pixels), 0, timer
        self._pixels.host["pixels"][: self._count] = pixels
        self._pixels.upload()
        for arena in self._given if given is not self._uploaded else ():
            for name, values in arena.host.items():
                values[...] = given.get(name, 0)
            arena.upload()
        self._uploaded = given
        for graph in PERCEPTION_GRAPHS:
            self._launch(graph)
        self._perception.download()

    @property
    def perception(self) -> Tensors:
        if not self._taken:  # a step has waited for it otherwise
            self._stream.synchronize()
        return self._perception.host

    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        self._timer("search")
        if not self._taken:
            self._launch("prefill")
        for arena in (self._bias, self._controls):
            if names := inputs.keys() & arena.host.keys():
                for name in names:
                    arena.host[name][: len(inputs[name])] = inputs[name]
                arena.upload()
        self._steps[self._taken % 2]()
        self._outputs.download()
        self._stream.synchronize()
        self._taken += 1
        self._timer("step")
        log_probs, words = (self._outputs.host[name][: self._count] for name in STEP_OUTPUTS)
        if np.isnan(log_probs).any():
            raise DeviceError("the GPU computed NaN: use the precision mixed or fp32")
        return log_probs, words

    def _launch(self, graph: str) -> None:
        self._once[graph]()
        if self._timer is not untimed:  # a launch returns before the GPU has done it
            self._stream.synchronize()
            self._timer(graph)


class GpuBackend:
    def __init__(self, bundle: Bundle, executor: Executor) -> None:
        self._bundle, self._executor = bundle, executor
        self.batch_size = executor.batch_sizes[-1]
        self._plans: dict[tuple[int, int], Plan] = {}
        self._lock = threading.Lock()  # a plan's buffers serve one run at a time

    def after_fork(self) -> "GpuBackend":
        raise DeviceError(
            "CUDA does not survive a fork: start the process with 'spawn', and load the model there"
        )

    def for_throughput(self) -> "GpuBackend":
        return self

    @contextmanager
    def run(
        self,
        pixels: NDArray[np.uint8],
        beams: int,
        timer: StageTimer = untimed,
        given: Tensors = NO_NAMES,
    ) -> Iterator[Plan]:
        bucket = next(size for size in self._executor.batch_sizes if size >= len(pixels))
        with self._lock:
            if (bucket, beams) not in self._plans:
                self._plans[bucket, beams] = Plan(self._bundle, self._executor, bucket, beams)
            plan = self._plans[bucket, beams]
            try:
                plan.start(pixels, timer, given)
                yield plan
            finally:
                self._executor.stream.synchronize()  # no copy may still read the pinned memory
