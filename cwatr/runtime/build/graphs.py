"""Fill a weightless graph template, and what the other graph rewrites share.

A backbone is hundreds of megabytes, so its constants are read, computed and written one by one.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

WEIGHT_PREFIX = "weight:"  # a template takes each weight as an input with this prefix
LARGE_WEIGHT = 16_384  # smaller matrices stay FP32: they take no time, and box offsets need it


class _Constants(Mapping[str, NDArray[Any]]):
    """A graph's initializers, its weights and all that follows from those, made on request."""

    def __init__(self, model: onnx.ModelProto, weights: Mapping[str, NDArray[Any]] | None) -> None:
        graph, self._weights = model.graph, weights or {}
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._sources: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        self._small: dict[str, NDArray[Any]] = {}
        if weights is not None:
            self._sources |= {v.name: v for v in graph.input if v.name.startswith(WEIGHT_PREFIX)}
            for node in graph.node:
                if all(name in self._sources for name in node.input if name):
                    self._sources |= dict.fromkeys(node.output, node)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self._small:
            return self._small[name]
        source = self._sources[name]
        if isinstance(source, onnx.TensorProto):
            value = numpy_helper.to_array(source)
        elif isinstance(source, onnx.ValueInfoProto):
            dtype = helper.tensor_dtype_to_np_dtype(source.type.tensor_type.elem_type)
            value = self._weights[name.removeprefix(WEIGHT_PREFIX)].astype(dtype, copy=False)
        else:
            feeds = {each: self[each] for each in source.input if each}
            values: Any = ReferenceEvaluator(source, opsets=self._opsets).run(None, feeds)
            value = np.asarray(values[list(source.output).index(name)])
        if value.size < LARGE_WEIGHT:
            self._small[name] = value
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)


def constants_of(model: onnx.ModelProto) -> ChainMap[str, NDArray[Any]]:
    """Entries may be added and replaced, which leaves the model as it is."""
    initializers: Any = _Constants(model, None)  # a ChainMap writes to its first mapping only
    return ChainMap({}, initializers)


def is_large_linear(node: onnx.NodeProto, constants: Mapping[str, NDArray[Any]]) -> bool:
    weight = constants.get(node.input[1]) if node.op_type == "MatMul" else None
    return weight is not None and weight.ndim == 2 and weight.size >= LARGE_WEIGHT


def fill(template: onnx.ModelProto, weights: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
    """The FP32 graph, with all that depends on weights alone computed ahead."""
    constants = _Constants(template, weights)
    nodes = [node for node in template.graph.node if node.output[0] not in constants]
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
    for name in constants:
        if name in used:
            rebuilt.graph.initializer.append(
                numpy_helper.from_array(np.asarray(constants[name]), name)
            )
    return rebuilt


def without_constants(model: onnx.ModelProto) -> onnx.ModelProto:
    return rebuild(model, model.graph.node, {})


def serialized(model: onnx.ModelProto) -> Iterator[bytes]:
    """The file of a model from `rebuild`, in pieces. Protobuf would hold it twice more."""

    def graph_pieces() -> Iterator[bytes]:
        yield structure
        for tensor in model.graph.initializer:
            yield onnx.GraphProto(initializer=[tensor]).SerializeToString()

    rest = without_constants(model)
    structure = rest.graph.SerializeToString()
    rest.ClearField("graph")
    # A nested message is a tag (its field's number, and wire type 2), its length, and its fields.
    tag, length = onnx.ModelProto.GRAPH_FIELD_NUMBER << 3 | 2, sum(map(len, graph_pieces()))
    yield rest.SerializeToString() + _varint(tag) + _varint(length)
    yield from graph_pieces()


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
