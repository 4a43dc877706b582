"""ONNX Runtime, imported with its telemetry off."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cwatr.runtime.errors import DeviceError

TEGRA_RELEASE = Path("/etc/nv_tegra_release")
OFFLINE_CORES = Path("/sys/devices/system/cpu/offline")


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    if "onnxruntime" not in sys.modules and _import_aborts():
        raise DeviceError(
            "ONNX Runtime crashes while some of this Jetson's cores are off: "
            "use the device tensorrt, or a power mode with all cores (`nvpmodel`)"
        )
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(
            f"ONNX Runtime is missing ({error}): install cwatr with its [cpu] or [gpu] extra"
        ) from error
    onnxruntime.disable_telemetry_events()  # the host program may have imported it first
    return onnxruntime


@cache
def _import_aborts() -> bool:
    """As it can in a Jetson's low power modes. Only another process can find that out safely."""
    if not (
        TEGRA_RELEASE.exists() and OFFLINE_CORES.exists() and OFFLINE_CORES.read_text().strip()
    ):
        return False
    command = [sys.executable, "-c", "import sys; sys.path[:] = sys.argv[1:]; import onnxruntime"]
    return subprocess.run([*command, *sys.path], capture_output=True, check=False).returncode < 0


def cpu_session(graph: Path | bytes, threads: int) -> Any:
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # Each graph has its own workers, which would go on spinning while the next graph runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Q/DQ graphs run here only to be measured, and a fused AVX2 kernel would saturate on them.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = 3
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class NumpySession:
    """A slow stand-in for `cpu_session`, from the onnx package."""

    def __init__(self, graph: Path | bytes, threads: int) -> None:
        import onnx.reference

        model = onnx.load(graph) if isinstance(graph, Path) else onnx.load_from_string(graph)
        self.run = onnx.reference.ReferenceEvaluator(model).run
        self._inputs, self._outputs = (
            [
                SimpleNamespace(
                    name=value.name,
                    type=onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower(),
                    shape=[size.dim_value for size in value.type.tensor_type.shape.dim],
                )
                for value in values
            ]
            for values in (model.graph.input, model.graph.output)
        )

    def get_inputs(self) -> list[SimpleNamespace]:
        return self._inputs

    def get_outputs(self) -> list[SimpleNamespace]:
        return self._outputs
