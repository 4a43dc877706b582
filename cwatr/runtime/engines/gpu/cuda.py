"""The few CUDA runtime calls that cwatr makes: a stream, memory, copies and graphs."""

import ctypes
import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import Layout

ALIGNMENT = 256  # TensorRT asks it of every tensor's address

Launch = Callable[[], None]  # puts work on a stream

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
    return f"{gpu.name.decode()} ({architecture()})"


def architecture() -> str:
    gpu = _value("cudaGetDeviceProperties", cudart.cudaGetDeviceProperties(0))
    return f"sm_{gpu.major}{gpu.minor}"


def gpu_address() -> str:
    """The first visible GPU's place on the PCI bus."""
    gpu = _value("cudaGetDeviceProperties", cudart.cudaGetDeviceProperties(0))
    return f"{gpu.pciDomainID:08x}:{gpu.pciBusID:02x}:{gpu.pciDeviceID:02x}.0"


def used_memory() -> int:
    outcome = cudart.cudaMemGetInfo()
    _check("cudaMemGetInfo", outcome)
    return int(outcome[2] - outcome[1])


def is_reachable(address: int) -> bool:
    """Whether it lies in memory of the first GPU."""
    found = _value("cudaPointerGetAttributes", cudart.cudaPointerGetAttributes(address))
    return bool(int(found.type) and found.device == 0)


def wait_for(stream: int) -> None:
    _check("cudaStreamSynchronize", cudart.cudaStreamSynchronize(stream))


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
        wait_for(self._stream)

    def capture(self, enqueue: Launch) -> Launch | None:
        """Record what `enqueue` puts on the stream, without running it. None if CUDA cannot."""
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        try:
            _check("cudaStreamBeginCapture", cudart.cudaStreamBeginCapture(self._stream, mode))
            try:
                enqueue()
            finally:
                graph = _value("cudaStreamEndCapture", cudart.cudaStreamEndCapture(self._stream))
                instantiated = None if _calls_host(graph) else cudart.cudaGraphInstantiate(graph, 0)
                cudart.cudaGraphDestroy(graph)
            if instantiated is None:
                return None
            executable = _value("cudaGraphInstantiate", instantiated)
        except DeviceError:
            return None

        def replay() -> None:
            _check("cudaGraphLaunch", cudart.cudaGraphLaunch(executable, self._stream))

        weakref.finalize(replay, cudart.cudaGraphExecDestroy, executable).atexit = False
        return replay


def _calls_host(graph: Any) -> bool:
    """Older ONNX Runtimes free their buffers by a callback, which each replay would repeat."""
    nodes = cudart.cudaGraphGetNodes(graph, cudart.cudaGraphGetNodes(graph, 0)[2])[1]
    host = cudart.cudaGraphNodeType.cudaGraphNodeTypeHost
    return any(cudart.cudaGraphNodeGetType(node)[1] == host for node in nodes)


class Replayed:
    """Launches that may be repeated without harm. After the first call they are one CUDA graph.

    A replay involves no library but CUDA, so any thread may make it.
    """

    def __init__(self, name: str, stream: Stream, launches: Sequence[Launch]) -> None:
        self._name, self._stream, self._launches = name, stream, launches
        self._replay: Launch | None = None
        self._warm = False

    def __call__(self) -> None:
        if not self._warm:
            for _ in range(2):  # libraries choose their kernels, and then settle their memory
                self._enqueue()
                self._stream.synchronize()
            self._replay, self._warm = self._stream.capture(self._enqueue), True
            if self._replay is None:
                warnings.warn(f"running {self._name} without a CUDA graph", stacklevel=1)
        (self._replay or self._enqueue)()

    def _enqueue(self) -> None:
        for launch in self._launches:
            launch()


class Arena:
    """Named tensors in one zeroed block of device memory.

    With `pinned` the host holds a mirror of the block, and one copy moves all its tensors.
    """

    def __init__(self, stream: Stream, layout: Layout, *, pinned: bool) -> None:
        self._stream, self.size = stream, 0
        offsets = {}
        for name, (dtype, shape) in layout.items():
            offsets[name] = self.size
            self.size += math.ceil(dtype.itemsize * math.prod(shape) / ALIGNMENT) * ALIGNMENT
        self._device = int(_value("cudaMalloc", cudart.cudaMalloc(self.size)))
        weakref.finalize(self, cudart.cudaFree, self._device).atexit = False
        _check("cudaMemsetAsync", cudart.cudaMemsetAsync(self._device, 0, self.size, stream.handle))
        self.addresses = {name: self._device + offset for name, offset in offsets.items()}
        self.host: dict[str, NDArray[Any]] = {}
        if pinned:
            self._mirror = int(_value("cudaMallocHost", cudart.cudaMallocHost(self.size)))
            ctypes.memset(self._mirror, 0, self.size)
            block = (ctypes.c_uint8 * self.size).from_address(self._mirror)
            weakref.finalize(block, cudart.cudaFreeHost, self._mirror).atexit = False
            for name, (dtype, shape) in layout.items():
                count = math.prod(shape)
                self.host[name] = np.frombuffer(
                    memoryview(block), dtype, count, offsets[name]
                ).reshape(shape)

    def upload(self) -> None:
        self.upload_from(self._mirror, self.size)

    def upload_from(self, address: int, size: int) -> None:
        """CUDA has read memory that is not pinned by the time this returns."""
        self._copy(self._device, address, size, cudart.cudaMemcpyKind.cudaMemcpyHostToDevice)

    def download(self, size: int | None = None) -> None:
        kind = cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(self._mirror, self._device, size or self.size, kind)

    def _copy(self, to: int, source: int, size: int, kind: "cudart.cudaMemcpyKind") -> None:
        outcome = cudart.cudaMemcpyAsync(to, source, size, kind, self._stream.handle)
        _check("cudaMemcpyAsync", outcome)
