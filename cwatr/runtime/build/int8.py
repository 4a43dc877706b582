"""The INT8 form of a graph for a CPU, on ONNX Runtime's own fused operators.

Activations are scaled anew at each run, so it needs no calibration. TensorRT cannot build it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper
from onnx.external_data_helper import set_external_data

from cwatr.runtime.build.graphs import LARGE_WEIGHT, constants_of, is_large_linear, rebuild

_CONTRIB = "com.microsoft"


class _Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.nodes, self.constants = list(model.graph.node), constants_of(model)
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)

    def rewrite(self, rule: Callable[["_Graph", NodeProto], Sequence[NodeProto]]) -> None:
        """A rule's nodes take the place of the node whose output their last one has."""
        self._readers.clear()
        for node in self.nodes:
            for name in node.input:
                self._readers[name].append(node)
        replaced = {new[-1].output[0]: new for node in self.nodes if (new := rule(self, node))}
        self.nodes = [new for node in self.nodes for new in replaced.get(node.output[0], [node])]

    def chain(self, tensor: str, operators: str) -> list[NodeProto]:
        """The nodes that follow the tensor, if they are these and each is the only reader."""
        nodes = []
        for operator in operators.split():
            if [reader.op_type for reader in self._readers[tensor]] != [operator]:
                return []
            nodes.append(self._readers[tensor][0])
            tensor = nodes[-1].output[0]
        return nodes


def to_dynamic_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = _Graph(model)
    for rule in (_linear, _table, _gelu, _attention):
        graph.rewrite(rule)
    return rebuild(model, graph.nodes, graph.constants, [helper.make_opsetid(_CONTRIB, 1)])


def move_matrices(model: onnx.ModelProto, file: str) -> list[bytes]:
    """Take the INT8 matrices out of the graph, and give the content of their `file`.

    ONNX Runtime repacks them from there. Inside the graph they would be held a second time.
    """
    pieces, offset = [], 0
    for tensor in (x for x in model.graph.initializer if x.data_type == onnx.TensorProto.INT8):
        pieces.append(tensor.raw_data)
        set_external_data(tensor, file, offset, len(pieces[-1]))
        tensor.ClearField("raw_data")
        offset += len(pieces[-1])
    return pieces


def _fused(operator: str, inputs: Sequence[str], last: NodeProto, **attributes: Any) -> NodeProto:
    return helper.make_node(operator, inputs, list(last.output), domain=_CONTRIB, **attributes)


def _linear(graph: _Graph, node: NodeProto) -> list[NodeProto]:
    if not is_large_linear(node, graph.constants):
        return []
    source, name = node.input
    weight, last, bias = graph.constants[name], node, ""
    for add in graph.chain(node.output[0], "Add"):
        if np.shape(graph.constants.get(add.input[1], 0)) == weight.shape[1:]:
            last, bias = add, add.input[1]
    # 7 bits: with 8, AVX2's multiply-add saturates on processors without VNNI.
    scale = np.maximum(np.abs(weight).max(axis=0), 1e-8) / np.float32(63)
    graph.constants[f"{name}:int8"] = np.rint(weight / scale).astype(np.int8)
    graph.constants[f"{name}:scale"] = scale
    inputs = [source, f"{name}:int8", f"{name}:scale", "", bias]
    return [_fused("DynamicQuantizeMatMul", inputs, last)]


def _table(graph: _Graph, node: NodeProto) -> list[NodeProto]:
    """A table of embeddings stays in FP16, as the checkpoint has it: less to load and to hold."""
    table = graph.constants.get(node.input[0]) if node.op_type == "Gather" else None
    if table is None or table.dtype != np.float32 or table.size < LARGE_WEIGHT:
        return []
    name, rows = f"{node.input[0]}:half", f"{node.output[0]}:half"
    graph.constants[name] = table.astype(np.float16)
    gather = helper.make_node("Gather", [name, node.input[1]], [rows])
    gather.attribute.extend(node.attribute)
    return [gather, helper.make_node("Cast", [rows], node.output, to=onnx.TensorProto.FLOAT)]


def _gelu(graph: _Graph, node: NodeProto) -> list[NodeProto]:
    """Opset 19 spells GELU out, in an order that ONNX Runtime does not recognise."""
    rest = graph.chain(node.output[0], "Erf Add Mul Mul") if node.op_type == "Div" else []
    return [_fused("Gelu", node.input[:1], rest[-1])] if rest else []


def _attention(graph: _Graph, node: NodeProto) -> list[NodeProto]:
    """Self-attention without a mask, from one projection for queries, keys and values."""
    split = graph.chain(node.output[0], "Split") if node.domain == _CONTRIB else []
    if not split or len(split[0].output) != 3:
        return []
    query = "Reshape Transpose Mul MatMul Softmax MatMul Transpose Reshape"
    if not (rest := graph.chain(split[0].output[0], query)):
        return []
    source, weight, weight_scale, _, bias = node.input
    codes, scale, zero = (f"{node.output[0]}:{part}" for part in ("codes", "scale", "zero"))
    heads = int(graph.constants[rest[0].input[1]][-2])
    inputs = [codes, weight, bias, scale, weight_scale, "", zero]
    return [
        helper.make_node("DynamicQuantizeLinear", [source], [codes, scale, zero]),
        _fused("QAttention", inputs, rest[-1], num_heads=heads),
    ]
