"""ONNX Runtime, imported with its telemetry off."""

import os
from pathlib import Path
from typing import Any

from cwatr.runtime.errors import DeviceError


def onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when the library loads
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(
            f"ONNX Runtime is missing ({error}): install cwatr with its [cpu] or [gpu] extra"
        ) from error
    onnxruntime.disable_telemetry_events()  # the host program may have imported it first
    return onnxruntime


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
