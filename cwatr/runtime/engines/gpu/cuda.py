"""The few CUDA runtime calls that cwatr makes: a stream, memory, copies and graphs."""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import Layout

ALIGNMENT = 256  # TensorRT asks it of every tensor's address

# Streams are reused and never destroyed, as an engine may outlive the object that lent it one.
_idle_streams: list[Any] = []


def _check(call: str, outcome: tuple[Any, ...]) -> None:
    if int(outcome[0]):
        reason = cudart.cudaGetErrorString(outcome[0])[1].decode()
        cudart.cudaGetLastError()  # or the next library to ask would take the error for its own
        raise DeviceError(f"{call} failed: {reason}")


def _value(call: str, outcome: tuple[Any, ...]) -> Any:
    _check(call, outcome)
    return outcome[1]


def gpu_count() -> int:
    return int(_value("cudaGetDeviceCount", cudart.cudaGetDeviceCount()))


def gpu_name() -> str:
    """The first visible GPU, as "NAME (sm_XY)"."""
    if not gpu_count():
        raise DeviceError("no GPU is visible")
    gpu = _value("cudaGetDeviceProperties", cudart.cudaGetDeviceProperties(0))
    return f"{gpu.name.decode()} (sm_{gpu.major}{gpu.minor})"


def gpu_address() -> str:
    """The first visible GPU's place on the PCI bus."""
    gpu = _value("cudaGetDeviceProperties", cudart.cudaGetDeviceProperties(0))
    return f"{gpu.pciDomainID:08x}:{gpu.pciBusID:02x}:{gpu.pciDeviceID:02x}.0"


def used_memory() -> int:
    outcome = cudart.cudaMemGetInfo()
    _check("cudaMemGetInfo", outcome)
    return int(outcome[2] - outcome[1])


class Stream:
    def __init__(self) -> None:
        try:
            self._stream = _idle_streams.pop()
        except IndexError:
            created = cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)
            self._stream = _value("cudaStreamCreateWithFlags", created)
        self.handle = int(self._stream)
        weakref.finalize(self, _idle_streams.append, self._stream)

    def synchronize(self) -> None:
        _check("cudaStreamSynchronize", cudart.cudaStreamSynchronize(self._stream))

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """Record what `enqueue` puts on the stream, without running it. None if CUDA cannot."""
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            _check("cudaStreamBeginCapture", cudart.cudaStreamBeginCapture(self._stream, mode))
            try:
                enqueue()
            finally:
                graph = _value("cudaStreamEndCapture", cudart.cudaStreamEndCapture(self._stream))
                instantiated = cudart.cudaGraphInstantiate(graph, 0)
                cudart.cudaGraphDestroy(graph)
            executable = _value("cudaGraphInstantiate", instantiated)
        except DeviceError:
            return None

        def replay() -> None:
            _check("cudaGraphLaunch", cudart.cudaGraphLaunch(executable, self._stream))

        weakref.finalize(replay, cudart.cudaGraphExecDestroy, executable).atexit = False
        return replay


class Arena:
    """Named tensors in one zeroed block of device memory.

    With `pinned` the host holds a mirror of the block, and one copy moves all its tensors.
    """

    def __init__(self, stream: Stream, layout: Layout, *, pinned: bool) -> None:
        self._stream, self._size = stream, 0
        offsets = {}
        for name, (dtype, shape) in layout.items():
            offsets[name] = self._size
            self._size += math.ceil(dtype.itemsize * math.prod(shape) / ALIGNMENT) * ALIGNMENT
        self._device = int(_value("cudaMalloc", cudart.cudaMalloc(self._size)))
        weakref.finalize(self, cudart.cudaFree, self._device).atexit = False
        _check(
            "cudaMemsetAsync", cudart.cudaMemsetAsync(self._device, 0, self._size, stream.handle)
        )
        self.addresses = {name: self._device + offset for name, offset in offsets.items()}
        self.host: dict[str, NDArray[Any]] = {}
        if pinned:
            self._mirror = int(_value("cudaMallocHost", cudart.cudaMallocHost(self._size)))
            ctypes.memset(self._mirror, 0, self._size)
            block = (ctypes.c_uint8 * self._size).from_address(self._mirror)
            weakref.finalize(block, cudart.cudaFreeHost, self._mirror).atexit = False
            for name, (dtype, shape) in layout.items():
                count = math.prod(shape)
                self.host[name] = np.frombuffer(
                    memoryview(block), dtype, count, offsets[name]
                ).reshape(shape)

    def upload(self) -> None:
        self._copy(self._device, self._mirror, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice)

    def download(self) -> None:
        self._copy(self._mirror, self._device, cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost)

    def _copy(self, to: int, source: int, kind: "cudart.cudaMemcpyKind") -> None:
        outcome = cudart.cudaMemcpyAsync(to, source, self._size, kind, self._stream.handle)
        _check("cudaMemcpyAsync", outcome)
