"""Graphs on ONNX Runtime's CUDA provider, bound to our device memory."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

from cwatr.runtime.engines.gpu.backend import Launch
from cwatr.runtime.engines.gpu.cuda import Stream
from cwatr.runtime.engines.gpu.requirements import BATCH_SIZES, CUDA_PROVIDER, CUDA_REMEDY
from cwatr.runtime.engines.sessions import onnxruntime
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import Bundle


class OrtCudaExecutor:
    batch_sizes = BATCH_SIZES

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self._bundle, self._files = bundle, bundle.graphs(precision)
        self._ort = onnxruntime()
        if hasattr(self._ort, "preload_dlls"):  # from 1.21: finds CUDA and cuDNN in pip's folders
            self._ort.preload_dlls()
        self.stream = Stream()
        self._sessions = {name: self._session(name) for name in self._files if name != "step"}
        self._steps: dict[tuple[int, int], Any] = {}
        self._graph_ids = itertools.count(1)

    def bind(self, graph: str, batch: int, beams: int, addresses: Mapping[str, int]) -> Launch:
        session = self._step(batch, beams) if graph == "step" else self._sessions[graph]
        binding = session.io_binding()
        for side, bind in (("inputs", binding.bind_input), ("outputs", binding.bind_output)):
            for name, (dtype, shape) in self._bundle.layout(graph, side, batch, beams).items():
                bind(name, "cuda", 0, dtype.type, shape, addresses[name])
        options = self._ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        if graph == "step":  # each set of addresses is a CUDA graph of its own
            options.add_run_config_entry("gpu_graph_id", str(next(self._graph_ids)))

        def launch() -> None:
            try:
                session.run_with_iobinding(binding, options)
            except Exception as error:  # its errors share no base class
                raise DeviceError(f"ONNX Runtime failed in the {graph} graph: {error}") from error

        return launch

    def _step(self, batch: int, beams: int) -> Any:
        """With every dimension fixed, shape arithmetic folds away and all nodes are on the GPU."""
        if (batch, beams) not in self._steps:
            sizes = self._bundle.sizes(batch, beams)
            try:
                self._steps[batch, beams] = self._session("step", sizes, replay=True)
            except DeviceError as error:
                self._steps[batch, beams] = self._session("step", sizes)
                warnings.warn(f"decoding without CUDA graphs: {error}", stacklevel=1)
        return self._steps[batch, beams]

    def _session(
        self, graph: str, sizes: Mapping[str, int] | None = None, replay: bool = False
    ) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        for name, size in (sizes or {}).items():
            options.add_free_dimension_override_by_name(name, size)
        provider = {
            "user_compute_stream": str(self.stream.handle),
            "enable_cuda_graph": str(int(replay)),
            "cudnn_conv_algo_search": "HEURISTIC",
            "use_tf32": "0",  # what a graph keeps in FP32 needs all its bits
        }
        try:
            session = self._ort.InferenceSession(
                self._files[graph], options, [(CUDA_PROVIDER, provider)], enable_fallback=0
            )
        except Exception as error:
            raise DeviceError(f"ONNX Runtime cannot load the {graph} graph: {error}") from error
        # When CUDA's libraries fail to load, it only logs that and runs on the CPU.
        if session.get_providers()[0] != CUDA_PROVIDER:
            raise DeviceError(f"ONNX Runtime cannot start its CUDA provider: {CUDA_REMEDY}")
        session.disable_fallback()
        return session
