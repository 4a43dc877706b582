"""Graphs on ONNX Runtime's CUDA provider, bound to our device memory."""

from collections.abc import Mapping
from typing import Any

import onnx

from cwatr.runtime.build.graphs import serialized
from cwatr.runtime.engines.backend import PERCEPTION_GRAPHS
from cwatr.runtime.engines.gpu.cuda import Launch, Stream
from cwatr.runtime.engines.gpu.requirements import BATCH_SIZES, CUDA_PROVIDER, CUDA_REMEDY
from cwatr.runtime.engines.gpu.rewriting.cuda_form import cuda_form, states_in_place
from cwatr.runtime.engines.sessions import onnxruntime
from cwatr.runtime.errors import DeviceError
from cwatr.runtime.store.bundle import Bundle

_UNWANTED = ["GatherSliceToSplitFusion"]  # it would bring back uneven splits


class OrtCudaExecutor:
    batch_sizes = (*BATCH_SIZES, 128)  # one costs nothing until it is used

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self._bundle, self._files = bundle, bundle.graphs("fp32")
        self._precision = precision
        self.in_place = states_in_place(onnx.load(self._files["step"]).graph)
        self._ort = onnxruntime()
        if hasattr(self._ort, "preload_dlls"):  # from 1.21: finds CUDA and cuDNN in pip's folders
            self._ort.preload_dlls()
        self.version = f"ONNX Runtime {self._ort.__version__}"
        self.stream = Stream()
        self._sessions: dict[tuple[str, int, int], Any] = {}
        self._session("attributes", 1, 1)  # so that a missing library shows at once

    def bind(self, graph: str, batch: int, beams: int, addresses: Mapping[str, int]) -> Launch:
        session = self._session(graph, batch, beams)
        binding = session.io_binding()
        for side, bind in (("inputs", binding.bind_input), ("outputs", binding.bind_output)):
            for name, (dtype, shape) in self._bundle.layout(graph, side, batch, beams).items():
                bind(name, "cuda", 0, dtype.type, shape, addresses[name])
        options = self._ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def launch() -> None:
            try:
                session.run_with_iobinding(binding, options)
            except Exception as error:  # its errors share no base class
                raise DeviceError(f"ONNX Runtime failed in the {graph} graph: {error}") from error

        return launch

    def _session(self, graph: str, batch: int, beams: int) -> Any:
        """With every dimension fixed, shape arithmetic folds away and all nodes are on the GPU."""
        key = graph, batch, 1 if graph in PERCEPTION_GRAPHS else beams
        if key not in self._sessions:
            self._sessions[key] = self._open(graph, self._bundle.sizes(batch, beams))
        return self._sessions[key]

    def _open(self, graph: str, sizes: Mapping[str, int]) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # The other graphs are small: their casts would take longer than TF32 does.
        half = (graph, self._precision) == ("backbone", "fp16")
        content = b"".join(serialized(cuda_form(onnx.load(self._files[graph]), sizes, half)))
        provider = {
            "user_compute_stream": str(self.stream.handle),
            "enable_skip_layer_norm_strict_mode": "1",  # or older versions sum squares in FP16
            "cudnn_conv_algo_search": "HEURISTIC",
            "use_tf32": str(int(self._precision != "fp32")),
        }
        try:
            session = self._ort.InferenceSession(
                content,
                options,
                [(CUDA_PROVIDER, provider)],
                enable_fallback=0,
                disabled_optimizers=_UNWANTED,
            )
        except Exception as error:
            raise DeviceError(f"ONNX Runtime cannot load the {graph} graph: {error}") from error
        # When CUDA's libraries fail to load, it only logs that and runs on the CPU.
        if session.get_providers()[0] != CUDA_PROVIDER:
            raise DeviceError(f"ONNX Runtime cannot start its CUDA provider: {CUDA_REMEDY}")
        session.disable_fallback()
        return session
