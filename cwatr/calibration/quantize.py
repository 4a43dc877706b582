"""Static, symmetric Q/DQ in the form that TensorRT takes, on ONNX Runtime's quantiser."""

import io
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import onnx

from cwatr.calibration.activations import Activations
from cwatr.runtime.build.graphs import constants_of, rebuild
from cwatr.runtime.engines.sessions import onnxruntime

_PERCENTILE = 99.999


def clipping_range(seen: Activations, method: str) -> float:
    """The largest magnitude that a tensor's INT8 form is to hold."""
    if method == "minmax":
        return max(float(seen.high.max()), -float(seen.low.min()), 1e-6)
    onnxruntime()
    from onnxruntime.quantization.calibrate import HistogramCollector

    collector = HistogramCollector(method, True, 1024, 255, _PERCENTILE, "same")
    with redirect_stdout(io.StringIO()):  # it prints as it goes
        collector.collect({"tensor": seen.rows})
        low, high, *_ = collector.compute_collection_result()["tensor"]
    return max(float(high), -float(low), 1e-6)


def quantize(model: onnx.ModelProto, ranges: Mapping[str, float]) -> onnx.ModelProto:
    """Q/DQ on the inputs of the named layers: one scale per activation, one per weight column."""
    if not ranges:
        return model
    onnxruntime()
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    limits: dict[str, Any] = {
        node.input[0]: (np.array(-ranges[node.name], "f4"), np.array(ranges[node.name], "f4"))
        for node in model.graph.node
        if node.name in ranges
    }
    quantizer = QDQQuantizer(
        onnx.shape_inference.infer_shapes(model),
        per_channel=True,
        reduce_range=False,
        weight_qType=QuantType.QInt8,
        activation_qType=QuantType.QInt8,
        tensors_range=TensorsData(CalibrationMethod.MinMax, limits),
        nodes_to_quantize=list(ranges),
        nodes_to_exclude=[],
        op_types_to_quantize=["MatMul"],
        extra_options={
            "ActivationSymmetric": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": ["MatMul"],
        },
    )
    quantizer.quantize_model()
    quantizer.model.topological_sort()
    quantized = quantizer.model.model
    return rebuild(model, quantized.graph.node, constants_of(quantized))


def only(
    layers: Collection[str], quantized: onnx.ModelProto, original: onnx.ModelProto
) -> onnx.ModelProto:
    """`quantized` with every layer but `layers` back in the float form of `original`."""
    floats = {node.name: node for node in original.graph.node if node.op_type == "MatMul"}
    nodes = [n if n.name in layers else floats.get(n.name, n) for n in quantized.graph.node]
    return rebuild(original, nodes, constants_of(original) | constants_of(quantized))
