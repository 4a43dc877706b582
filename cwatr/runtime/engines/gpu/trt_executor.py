"""Graphs on TensorRT's own runtime."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorrt as trt

from cwatr.runtime.engines.gpu.cuda import Launch, Stream
from cwatr.runtime.engines.gpu.trt_log import LOGGER, succeeded
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import Bundle


class TensorRtExecutor:
    in_place: frozenset[str] = frozenset()  # TensorRT 10.3 cannot update a tensor in place

    def __init__(
        self, bundle: Bundle, engines: Mapping[str, Path], batch_sizes: Sequence[int]
    ) -> None:
        self._bundle, self.batch_sizes = bundle, batch_sizes
        self.stream = Stream()
        runtime = trt.Runtime(LOGGER)
        self._engines = {
            graph: succeeded(
                runtime.deserialize_cuda_engine(file.read_bytes()), f"load {file.name}"
            )
            for graph, file in engines.items()
        }
        self._runtime = runtime  # set last, so that it is released after its engines

    def bind(self, graph: str, batch: int, beams: int, addresses: Mapping[str, int]) -> Launch:
        # A context of its own, because a CUDA graph freezes the context's shapes and addresses.
        created = self._engines[graph].create_execution_context()
        context = succeeded(created, f"find GPU memory for {graph} at batch size {batch}")
        profile = self.batch_sizes.index(batch)
        chosen = context.set_optimization_profile_async(profile, self.stream.handle)
        succeeded(chosen, f"select batch size {batch} for {graph}")
        inputs, outputs = (
            self._bundle.layout(graph, s, batch, beams) for s in ("inputs", "outputs")
        )
        for name, (_, shape) in inputs.items():
            succeeded(context.set_input_shape(name, shape), f"give {name} the shape {shape}")
        for name, (_, shape) in outputs.items():
            if (found := context.get_tensor_shape(name)) != shape:  # it would overrun its buffer
                raise DeviceError(f"the {graph} engine gives {name} the shape {found}, not {shape}")
        for name in (*inputs, *outputs):
            succeeded(context.set_tensor_address(name, addresses[name]), f"place {name}")

        def launch() -> None:
            succeeded(context.execute_async_v3(self.stream.handle), f"run {graph}")

        return launch
