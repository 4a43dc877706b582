"""A graph with every dimension fixed, as something to rewrite."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

from cwatr.runtime.build.graphs import LARGE_WEIGHT, constants_of, rebuild

Node = onnx.NodeProto


def attribute(node: Node, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(x) for x in node.attribute if x.name == name), default)


class StaticGraph:
    def __init__(self, model: onnx.ModelProto, sizes: Mapping[str, int]) -> None:
        """Takes `model` over. `sizes` has its named dimensions."""
        self._model, self.constants = model, constants_of(model)
        self.nodes = list(model.graph.node)
        for value in (*model.graph.input, *model.graph.output):
            for size in value.type.tensor_type.shape.dim:
                size.dim_value = sizes.get(size.dim_param, size.dim_value)
        self._infer()
        while self._fold():
            self._infer()
        self._producers = {name: node for node in self.nodes for name in node.output}
        self._added: list[Node] = []
        self._count = 0

    def sources(self, name: str, *operators: str) -> list[Node]:
        """The nodes that make a tensor, last first, if they are of these kinds. Else none."""
        found = []
        for operator in operators:
            if (node := self._producers.get(name)) is None or node.op_type != operator:
                return []
            found.append(node)
            name = next(each for each in node.input if each not in self.constants)
        return found

    def add(self, operator: str, *inputs: Any, outputs: Sequence[str] = (), **options: Any) -> str:
        """Within a rule: a new node, and its first output. An input is a name or a constant."""
        names = [x if isinstance(x, str) else self._new_name(np.asarray(x)) for x in inputs]
        self._added.append(
            helper.make_node(operator, names, outputs or [self._new_name()], **options)
        )
        name = str(self._added[-1].output[0])
        if not outputs and names[0] in self.floats:  # each of ours keeps its first input's type
            self.floats.add(name)
        return name

    def rewrite(self, rule: Callable[["StaticGraph", Node], object]) -> None:
        """Each node gives way to those that `rule` adds for it, if any."""
        nodes = []
        for node in self.nodes:
            self._added = []
            rule(self, node)
            nodes += self._added or [node]
        # A fused node may make what an earlier node made too. It then takes that one's place.
        last = {name: node for node in nodes for name in node.output if name}
        self.nodes = list({id(x := last[node.output[0]]): x for node in nodes}.values())
        self._producers = last

    def model(self, opsets: Mapping[str, int]) -> onnx.ModelProto:
        model = rebuild(self._model, self.nodes, self.constants)
        del model.opset_import[:]
        model.opset_import.extend(map(helper.make_opsetid, opsets, opsets.values()))
        return model

    def _new_name(self, constant: Any = None) -> str:
        self._count += 1
        name = f"rewritten:{self._count}"
        if constant is not None:
            self.constants[name] = constant
        return name

    def _infer(self) -> None:
        """Sets `shapes` and `floats`. The weights count as inputs, so they are not copied."""
        weights = [x for x in self._model.graph.initializer if np.prod(x.dims) >= LARGE_WEIGHT]
        large = {tensor.name for tensor in weights}
        small = {name: self.constants[name] for name in self.constants if name not in large}
        structure = rebuild(self._model, self.nodes, small)
        structure.graph.input.extend(
            helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights
        )
        graph = onnx.shape_inference.infer_shapes(structure).graph
        types = {
            x.name: x.type.tensor_type for x in (*graph.input, *graph.value_info, *graph.output)
        }
        self.floats = {name for name, x in types.items() if x.elem_type == onnx.TensorProto.FLOAT}
        self.floats |= {name for name, x in small.items() if x.dtype == np.float32}
        self.shapes = {name: value.shape for name, value in small.items()} | {
            name: tuple(size.dim_value for size in each.shape.dim)
            for name, each in types.items()
            if each.HasField("shape") and all(size.dim_value for size in each.shape.dim)
        }

    def _fold(self) -> bool:
        """Compute what follows from shapes and constants. Whether there was any such thing."""
        opsets = {opset.domain: opset.version for opset in self._model.opset_import}
        outputs, kept = {value.name for value in self._model.graph.output}, []
        for node in self.nodes:
            inputs = [name for name in node.input if name]
            if node.op_type == "Shape" and inputs[0] in self.shapes:
                part = slice(attribute(node, "start"), attribute(node, "end"))
                self.constants[node.output[0]] = np.array(self.shapes[inputs[0]][part], np.int64)
            elif all(name in self.constants for name in inputs) and outputs.isdisjoint(node.output):
                feeds = {name: self.constants[name] for name in inputs}
                values: Any = ReferenceEvaluator(node, opsets=opsets).run(None, feeds)
                self.constants.update(zip(node.output, map(np.asarray, values), strict=True))
            else:
                kept.append(node)
        folded, self.nodes = len(kept) < len(self.nodes), kept
        return folded
