"""The FP16 form of a graph. TensorRT 11 takes its precisions from the file alone.

Only large matrix products, and what follows from them element by element, become FP16.
Normalisation, softmax, residual sums, masks, box geometry, and all inputs and outputs stay FP32.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from cwatr.runtime.build.graphs import LARGE_WEIGHT, constants_of, rebuild, without_constants

HALF_SUFFIX = ":fp16"
_QDQ = ("QuantizeLinear", "DequantizeLinear")
_FOLLOWERS = frozenset("Add Mul Div Erf Relu Reshape Transpose Split Slice Unsqueeze".split())
_SMALLEST = np.finfo(np.float16).smallest_subnormal
_Rule = Callable[[onnx.NodeProto, Sequence[bool], Mapping[str, NDArray[Any]]], bool]


def to_fp16(
    model: onnx.ModelProto, floats: set[str] | None = None, rule: _Rule | None = None
) -> onnx.ModelProto:
    """`floats` names the FP32 tensors, for a graph whose types ONNX cannot infer."""
    constants = constants_of(model)
    graph = _typed(model)
    described = (*graph.input, *graph.value_info, *graph.output)
    inferred = {v.name for v in described if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats = inferred.union(floats or ())
    computed = floats - constants.keys()
    nodes: list[onnx.NodeProto] = []
    born_half: set[str] = set()
    converted: set[str] = set()

    def as_type(name: str, half: bool) -> str:
        """The tensor's name in that precision, converted at its first use."""
        if name not in floats:
            return name
        wanted, other = (name + HALF_SUFFIX, name)[:: 1 if half else -1]
        if half != (name in born_half) and name not in converted:
            converted.add(name)
            if name in constants:
                constants[wanted] = constants[name].astype(np.float16)
            else:
                to = TensorProto.FLOAT16 if half else TensorProto.FLOAT
                nodes.append(helper.make_node("Cast", [other], [wanted], to=to))
        return wanted

    for node in graph.node:
        variables = [name in born_half for name in node.input if name in computed]
        half = (rule or runs_in_half)(node, variables, constants)
        if node.op_type in _QDQ:  # a scale of 0 is invalid
            constants[node.input[1]] = np.maximum(constants[node.input[1]], _SMALLEST)
        node.input[:] = [as_type(name, half) for name in node.input]
        if half:
            born_half.update(floats.intersection(node.output))
            node.output[:] = [as_type(name, half) for name in node.output]
        nodes.append(node)
    for output in graph.output:
        as_type(output.name, half=False)
    return rebuild(model, nodes, constants)


def _typed(model: onnx.ModelProto) -> onnx.GraphProto:
    """A copy in which every tensor has its type. The constants are inputs, to save memory."""
    structure = without_constants(model)
    structure.graph.input.extend(
        helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    return onnx.shape_inference.infer_shapes(structure).graph


def runs_in_half(
    node: onnx.NodeProto, variables: Sequence[bool], constants: Mapping[str, NDArray[Any]]
) -> bool:
    """`variables` says of each computed float input whether it is FP16 already."""
    if node.op_type in _QDQ:
        return True
    if node.op_type in ("MatMul", "Conv"):
        return any(variables) or np.size(constants.get(node.input[1], 0)) >= LARGE_WEIGHT
    is_residual = node.op_type == "Add" and len(variables) > 1
    return node.op_type in _FOLLOWERS and bool(variables) and all(variables) and not is_residual
