"""Move activation outliers into the weights, which have a scale for each output channel.

A transformer's activations have a few channels far larger than the rest, and one INT8 scale for
the tensor would round the others to nothing. So x W becomes ((x - c) / s) (s W) + c W, with s
as in SmoothQuant (Xiao et al. 2023) and c the channels' means.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from cwatr.calibration.activations import Activations
from cwatr.runtime.build.graphs import constants_of, is_large_linear, rebuild

_STRENGTHS = (0.35, 0.5, 0.65, 0.8)  # each layer takes the one with the least error
_TRIAL_ROWS = 256


def smooth(
    model: onnx.ModelProto, seen: Mapping[str, Activations]
) -> tuple[onnx.ModelProto, dict[str, Activations]]:
    """The same function with tamer activations, and those activations by layer name."""
    constants = constants_of(model)
    nodes, smoothed = [], {}
    for node in model.graph.node:
        if not is_large_linear(node, constants):
            nodes.append(node)
            continue
        (source, weight_name), (output,) = node.input, node.output
        weight, observed = constants[weight_name], seen[source]
        rows = observed.rows
        centre = rows.mean(axis=0)
        reach = np.maximum(observed.high - centre, centre - observed.low)
        trial = rows[:: 1 + len(rows) // _TRIAL_ROWS] - centre
        scale = _best_scale(trial, reach, weight)

        layer = f"{output}:linear"
        constants |= {
            f"{layer}:gain": 1 / scale,
            f"{layer}:shift": -centre / scale,
            f"{layer}:weight": weight * scale[:, None],
            f"{layer}:bias": centre @ weight,
        }
        nodes += [
            helper.make_node("Mul", [source, f"{layer}:gain"], [f"{layer}:scaled"]),
            helper.make_node("Add", [f"{layer}:scaled", f"{layer}:shift"], [f"{layer}:input"]),
            helper.make_node("MatMul", [f"{layer}:input", f"{layer}:weight"], [layer], name=layer),
            helper.make_node("Add", [layer, f"{layer}:bias"], [output]),
        ]
        smoothed[layer] = Activations(-reach / scale, reach / scale, [(rows - centre) / scale])
    return rebuild(model, nodes, constants), smoothed


def _best_scale(rows: NDArray[Any], reach: NDArray[Any], weight: NDArray[Any]) -> NDArray[Any]:
    # A channel that calibration hardly woke may still wake later, so it keeps some room.
    reach = np.maximum(reach, max(0.5 * float(np.median(reach)), 1e-3 * reach.max(), 1e-6))
    columns = np.abs(weight) / np.maximum(np.abs(weight).max(axis=0), 1e-12)
    weight_reach = np.maximum(columns.max(axis=1), 1e-2)
    exact = rows @ weight

    def error(scale: NDArray[Any]) -> float:
        scaled = weight * scale[:, None]
        inputs = _rounded(rows / scale, (reach / scale).max())
        return float(np.square(inputs @ _rounded(scaled, np.abs(scaled).max(axis=0)) - exact).sum())

    scales = [reach**strength / weight_reach ** (1 - strength) for strength in _STRENGTHS]
    best: NDArray[Any] = min(scales, key=error).astype(np.float32)
    return best


def _rounded(values: NDArray[Any], reach: Any) -> NDArray[Any]:
    step = np.maximum(reach, 1e-12) / 127
    rounded: NDArray[Any] = np.rint(values / step) * step
    return rounded
