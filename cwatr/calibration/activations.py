"""What each large matrix product is fed while real pictures are captioned."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from cwatr.runtime.build.graphs import constants_of, is_large_linear
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.traces import record
from cwatr.runtime.store.bundle import Bundle

_ROWS = 2048  # kept of each tensor, however many pictures there are


@dataclass
class Activations:
    """A tensor's range in each channel over all its rows, and an even sample of the rows."""

    low: NDArray[Any]
    high: NDArray[Any]
    sampled: list[NDArray[Any]] = field(default_factory=list)

    @property
    def rows(self) -> NDArray[Any]:
        return np.concatenate(self.sampled)


def linear_layers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    constants = constants_of(model)
    return [node for node in model.graph.node if is_large_linear(node, constants)]


def observe(
    bundle: Bundle,
    models: Mapping[str, onnx.ModelProto],
    pictures: Iterable[NDArray[np.uint8]],
    count: int,
    threads: int,
) -> dict[str, dict[str, Activations]]:
    """By graph and tensor name. The step graph is seen at every position and beam of a search."""
    watched = {name: {n.input[0] for n in linear_layers(model)} for name, model in models.items()}
    backend = CpuBackend({name: exposing(models[name], watched[name]) for name in models}, threads)
    seen: dict[str, dict[str, Activations]] = {name: {} for name in models}
    random = np.random.default_rng(0)
    for pixels in pictures:
        calls = record(bundle, backend, pixels)
        for graph, names in watched.items():
            runs = [{**call.inputs, **call.outputs} for call in calls if call.graph == graph]
            for name in sorted(names):
                rows = np.concatenate([x[name].reshape(-1, x[name].shape[-1]) for x in runs])
                low, high = rows.min(axis=0), rows.max(axis=0)
                known = seen[graph].setdefault(name, Activations(low, high))
                known.low, known.high = np.minimum(known.low, low), np.maximum(known.high, high)
                known.sampled.append(rows[random.permutation(len(rows))[: 1 + _ROWS // count]])
    return seen


def exposing(model: onnx.ModelProto, names: set[str]) -> bytes:
    """The graph with those tensors among its outputs."""
    graph = model.graph
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    for name in sorted(names - {value.name for value in (*graph.input, *graph.output)}):
        exposed.graph.output.add(name=name)
    return bytes(exposed.SerializeToString())
