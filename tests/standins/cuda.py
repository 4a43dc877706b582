"""A stand-in for cuda.bindings.runtime, on host memory.

It is as strict as the real thing where that can expose a fault: work waits on its stream until a
synchronisation, new memory holds garbage, and every address must lie inside a live allocation.
"""

import ctypes
import itertools
import threading
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np

OK, NO_MEMORY, NO_DRIVER, CAPTURE_INVALID = 0, 2, 35, 901
DEFAULT_STREAM = 1


class Cuda:
    cudaStreamNonBlocking = 1
    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice="up", cudaMemcpyDeviceToHost="down")
    cudaGraphNodeType = SimpleNamespace(cudaGraphNodeTypeHost="callback")
    cudaStreamCaptureMode = SimpleNamespace(cudaStreamCaptureModeThreadLocal=1)

    def __init__(self):
        self.name, self.has_driver, self.can_capture, self.free_bytes = (
            b"Stand-in",
            True,
            True,
            2**32,
        )
        self.blocks = {"device": {}, "pinned": {}}
        self.queues, self.captures, self.graphs = {DEFAULT_STREAM: []}, {}, {}
        self.counts, self._running = Counter(), defaultdict(threading.RLock)
        self._ids = itertools.count(3)

    def view(self, address, dtype, shape, kind="device"):
        size = np.dtype(dtype).itemsize * int(np.prod(shape))
        for start, block in list(self.blocks[kind].items()):
            if start <= address and address + size <= start + len(block):
                return block[address - start :][:size].view(dtype).reshape(shape)
        raise AssertionError(f"{size} bytes at {address:#x} are not in {kind} memory")

    def enqueue(self, stream, work):
        self.captures.get(stream, self.queues[stream]).append(work)

    def _allocate(self, kind, size):
        if size > self.free_bytes:
            return NO_MEMORY, None
        block = np.full(size + 256, 0xFF, np.uint8)  # NaN as floats, -1 as integers
        block = block[-block.ctypes.data % 256 :][:size]
        self.blocks[kind][block.ctypes.data] = block
        self.counts["allocations"] += 1
        return OK, block.ctypes.data

    def cudaGetDeviceCount(self):
        return (OK, 1) if self.has_driver else (NO_DRIVER, None)

    def cudaGetDeviceProperties(self, device):
        return OK, SimpleNamespace(name=self.name, major=8, minor=7)

    def cudaGetErrorString(self, error):
        return OK, {NO_MEMORY: b"out of memory", NO_DRIVER: b"no driver"}.get(error, b"invalid")

    def cudaGetLastError(self):
        return (OK,)

    def cudaMemGetInfo(self):
        return OK, 2**32 - sum(map(len, self.blocks["device"].values())), 2**32

    def cudaMalloc(self, size):
        return self._allocate("device", size)

    def cudaMallocHost(self, size):
        return self._allocate("pinned", size)

    def cudaFree(self, address):
        for stream in self.queues.keys() - self.captures.keys():  # it waits for the device
            self.cudaStreamSynchronize(stream)
        del self.blocks["device"][address]

    def cudaFreeHost(self, address):
        del self.blocks["pinned"][address]

    def cudaMemsetAsync(self, address, value, size, stream):
        self.enqueue(stream, lambda: self.view(address, "u1", size).fill(value))
        return (OK,)

    def cudaMemcpyAsync(self, to, source, size, kind, stream):
        staged = None
        if kind == "up" and not self._holds("pinned", source):
            assert stream not in self.captures, "a replay would read memory that is gone"
            staged = ctypes.string_at(source, size)

        def copy():
            self.view(to, "u1", size, "device" if kind == "up" else "pinned")
            if staged is None:
                self.view(source, "u1", size, "pinned" if kind == "up" else "device")
            ctypes.memmove(to, staged or source, size)
            self.counts[f"bytes {kind}"] += size

        self.enqueue(stream, copy)
        return (OK,)

    def _holds(self, kind, address):
        return any(0 <= address - start < len(x) for start, x in list(self.blocks[kind].items()))

    def cudaPointerGetAttributes(self, address):
        return OK, SimpleNamespace(type=2 * self._holds("device", address), device=0)

    def cudaStreamCreateWithFlags(self, flags):
        self.queues[stream := next(self._ids)] = []
        return OK, stream

    def cudaStreamSynchronize(self, stream):
        assert stream not in self.captures, "a synchronisation would invalidate the capture"
        with self._running[stream]:
            while self.queues[stream]:
                self.queues[stream].pop(0)()
        return (OK,)

    def cudaStreamBeginCapture(self, stream, mode):
        self.captures[stream] = []
        return (OK,)

    def cudaStreamEndCapture(self, stream):
        work = self.captures.pop(stream)
        return (OK, work) if self.can_capture else (CAPTURE_INVALID, None)

    def cudaGraphGetNodes(self, graph, count=0):
        return OK, graph[:count], len(graph)

    def cudaGraphNodeGetType(self, node):
        return OK, getattr(node, "kind", "kernel")

    def cudaGraphInstantiate(self, graph, flags):
        self.graphs[executable := next(self._ids)] = list(graph)
        return OK, executable

    def cudaGraphDestroy(self, graph):
        graph.clear()

    def cudaGraphExecDestroy(self, executable):
        del self.graphs[executable]

    def cudaGraphLaunch(self, executable, stream):
        self.counts["replays"] += 1
        for work in self.graphs[executable]:
            self.enqueue(stream, work)
        return (OK,)

    def compute(self, session, inputs, outputs, in_place=()):
        """Run an ONNX Runtime session on device memory; tensors are (address, dtype, shape)."""
        feeds = {name: self.view(*tensor) for name, tensor in inputs.items()}
        targets = {name: self.view(*tensor) for name, tensor in outputs.items()}
        apart = [x for name, x in feeds.items() if name not in in_place]
        for a, b in itertools.product(targets.values(), [*apart, *targets.values()]):
            assert a is b or not np.shares_memory(a, b), "an output overlaps another tensor"
        for target, value in zip(targets.values(), session.run(list(targets), feeds), strict=True):
            assert (target.dtype, target.shape) == (value.dtype, value.shape)
            target[...] = value
        return targets
