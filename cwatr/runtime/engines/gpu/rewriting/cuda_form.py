"""The form of a graph that ONNX Runtime's CUDA provider runs fastest, for one set of sizes."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from cwatr.runtime.build.fp16 import runs_in_half, to_fp16
from cwatr.runtime.engines.backend import NEXT
from cwatr.runtime.engines.gpu.rewriting import fusion, replayable
from cwatr.runtime.engines.gpu.rewriting.static import Node, StaticGraph

# Up to onnxruntime-gpu 1.24, opset 19's Equal and Pad have no CUDA kernel. Those of 18 do the same.
_OPSETS = {"": 18, fusion.DOMAIN: 1}
_NEW_IN_19 = {"Cast": "saturate", "AveragePool": "dilations"}  # we leave both at their defaults
_ALSO_FOLLOW = ("ReduceMax", "Clip", "Reciprocal")  # a token's own scale


def cuda_form(model: onnx.ModelProto, sizes: Mapping[str, int], half: bool) -> onnx.ModelProto:
    """From an FP32 graph, which it takes over."""
    graph = StaticGraph(model, sizes)
    for rule in (*fusion.RULES, *replayable.RULES):
        graph.rewrite(rule)
    for node in graph.nodes:
        for unknown in [x for x in node.attribute if x.name == _NEW_IN_19.get(node.op_type)]:
            node.attribute.remove(unknown)
    model = graph.model(_OPSETS)
    return to_fp16(model, graph.floats, _runs_in_half) if half else model


def states_in_place(step: onnx.GraphProto) -> frozenset[str]:
    """Those that a step only passes on or writes into. ONNX Runtime then skips their copy."""
    found = set()
    for node in step.node:
        if node.input and node.output[0] == NEXT + (state := node.input[0]):
            readers = [x for x in step.node if state in x.input and x.op_type != "Shape"]
            if node.op_type == "Identity" or (
                node.op_type == "ScatterElements" and not readers[1:]
            ):
                found.add(state)
    return frozenset(found)


def _runs_in_half(
    node: Node, variables: Sequence[bool], constants: Mapping[str, NDArray[Any]]
) -> bool:
    """The fused kernels take one type, so here the residual sums are FP16 too."""
    follows = node.op_type in _ALSO_FOLLOW and bool(variables) and all(variables)
    return node.domain == fusion.DOMAIN or follows or runs_in_half(node, variables, constants)
