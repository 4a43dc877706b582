"""Fill a weightless graph template, and what the other graph rewrites share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

WEIGHT_PREFIX = "weight:"  # a template takes each weight as an input with this prefix
LARGE_WEIGHT = 16_384  # smaller matrices stay FP32: they take no time, and box offsets need it


def constants_of(model: onnx.ModelProto) -> dict[str, NDArray[Any]]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def is_large_linear(node: onnx.NodeProto, constants: Mapping[str, NDArray[Any]]) -> bool:
    weight = constants.get(node.input[1]) if node.op_type == "MatMul" else None
    return weight is not None and weight.ndim == 2 and weight.size >= LARGE_WEIGHT


def fill(template: onnx.ModelProto, weights: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """The FP32 graph, with all that depends on weights alone computed ahead."""
    graph = template.graph
    constants = constants_of(template)
    for value in graph.input:
        if value.name.startswith(WEIGHT_PREFIX):
            dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            weight = weights[value.name.removeprefix(WEIGHT_PREFIX)]
            constants[value.name] = weight.astype(dtype, copy=False)
    opsets = {opset.domain: opset.version for opset in template.opset_import}
    nodes = []
    for node in graph.node:
        if all(name in constants for name in node.input if name):
            feeds = {name: constants[name] for name in node.input if name}
            values: Any = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
            constants.update(zip(node.output, values, strict=True))
        else:
            nodes.append(node)
    return rebuild(template, nodes, constants)


def rebuild(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    constants: Mapping[str, NDArray[Any]],
    more_opsets: Iterable[onnx.OperatorSetIdProto] = (),
) -> onnx.ModelProto:
    """`model` with those of the nodes and constants that its outputs need."""
    used, needed = {value.name for value in model.graph.output}, []
    for node in reversed(nodes):
        if used.intersection(node.output):
            used.update(node.input)
            needed.append(node)
    graph = helper.make_graph(
        needed[::-1],
        model.graph.name,
        [value for value in model.graph.input if value.name not in constants],
        model.graph.output,
    )
    opsets = [*model.opset_import, *more_opsets]
    rebuilt = helper.make_model(graph, opset_imports=opsets, ir_version=model.ir_version)
    rebuilt.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name)
        for name, value in constants.items()
        if name in used
    )
    return rebuilt
