"""What both GPU backends share: buffers by batch bucket, and a KV cache that stays on the GPU."""

import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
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
    Pixels,
    StageTimer,
    Tensors,
    untimed,
)
from cwatr.runtime.engines.gpu.cuda import Arena, Launch, Replayed, Stream
from cwatr.runtime.engines.gpu.resizer import Resizer
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import GRAPHS, Bundle, Layout

_CONTROLS = ("tokens", "parents", "position", "forced")


class Executor(Protocol):
    """Runs single graphs on device memory."""

    @property
    def stream(self) -> Stream: ...

    @property
    def batch_sizes(self) -> Sequence[int]:
        """The buckets, ascending."""

    @property
    def in_place(self) -> frozenset[str]:
        """The states that a step may read and write at one address."""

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
        swapped = dict(addresses)  # two copies of a state take turns
        for name in [name for name in addresses if name.startswith(NEXT)]:
            state = name.removeprefix(NEXT)
            if state in executor.in_place:
                addresses[name] = swapped[name] = addresses[state]
            else:
                swapped[name], swapped[state] = addresses[state], addresses[name]

        def replayed(name: str, *launches: Launch) -> Replayed:
            return Replayed(name, stream, launches)

        once = {g: executor.bind(g, batch, beams, addresses) for g in GRAPHS if g != "step"}
        self._alone = {graph: replayed(graph, launch) for graph, launch in once.items()}
        perceiving = [once[graph] for graph in PERCEPTION_GRAPHS]
        self._perceive = replayed(
            "perception", self._pixels.upload, *perceiving, self._perception.download
        )
        steps = (executor.bind("step", batch, beams, each) for each in (addresses, swapped))
        self._steps = [
            replayed("step", self._controls.upload, step, self._outputs.download) for step in steps
        ]
        self._count = self._taken = 0
        self._prefilled = False
        self._timer: StageTimer = untimed

    def start(self, pixels: Sequence[Pixels], timer: StageTimer, given: Tensors) -> None:
        """The bucket's spare rows keep older inputs, which are valid and affect no other row."""
        self._count, self._taken, self._prefilled, self._timer = len(pixels), 0, False, timer
        np.stack(pixels, out=self._pixels.host["pixels"][: self._count])
        for arena in self._given if given is not self._uploaded else ():
            for name, values in arena.host.items():
                values[...] = given.get(name, 0)
            arena.upload()
        self._uploaded = given
        if timer is untimed:
            self._perceive()
        else:
            self._pixels.upload()
            for graph in PERCEPTION_GRAPHS:
                self._launch(graph)
            self._perception.download()
        self._stream.synchronize()
        self.perception = {n: x[: self._count].copy() for n, x in self._perception.host.items()}

    def prefill(self) -> None:
        if not self._prefilled:
            self._launch("prefill")
            self._prefilled = True

    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        self._timer("search")
        self.prefill()
        for name, values in inputs.items():
            arena = self._bias if name == "logit_bias" else self._controls
            arena.host[name][: len(values)] = values
        if "logit_bias" in inputs:
            self._bias.upload()
        self._steps[self._taken % 2]()
        self._stream.synchronize()
        self._taken += 1
        self._timer("step")
        outputs = self._outputs.host
        log_probs = outputs["log_probs"][: self._count]
        if np.count_nonzero(np.isnan(log_probs)):
            raise DeviceError("the GPU computed NaN: use the precision mixed or fp32")
        return log_probs, outputs["candidates"][: self._count]

    def _launch(self, graph: str) -> None:
        self._alone[graph]()
        if self._timer is not untimed:  # a launch returns before the GPU has done it
            self._stream.synchronize()
            self._timer(graph)


class GpuBackend:
    def __init__(self, bundle: Bundle, executor: Executor) -> None:
        self._bundle, self.executor = bundle, executor
        self.batch_size = executor.batch_sizes[-1]
        self._plans: dict[tuple[int, int], Plan] = {}
        self._lock = threading.Lock()  # a plan's buffers serve one run at a time
        self.resizer: Resizer | None = None
        try:
            self.resizer = Resizer(bundle.side)
        except DeviceError as error:  # the frames are the same either way
            warnings.warn(f"resizing on the CPU: {error}", stacklevel=1)

    def after_fork(self) -> "GpuBackend":
        raise DeviceError(
            "CUDA does not survive a fork: start the process with 'spawn', and load the model there"
        )

    def for_throughput(self) -> "GpuBackend":
        return self

    @contextmanager
    def run(
        self,
        pixels: Sequence[Pixels],
        beams: int,
        timer: StageTimer = untimed,
        given: Tensors = NO_NAMES,
    ) -> Iterator[Plan]:
        bucket = next(size for size in self.executor.batch_sizes if size >= len(pixels))
        with self._lock:
            if (bucket, beams) not in self._plans:
                self._plans[bucket, beams] = Plan(self._bundle, self.executor, bucket, beams)
            plan = self._plans[bucket, beams]
            try:
                plan.start(pixels, timer, given)
                yield plan
            finally:
                self.executor.stream.synchronize()  # no copy may still read the pinned memory
