"""Which layers suffer most from INT8, measured at the graph's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from cwatr.runtime.engines.cpu import CpuGraph
from cwatr.runtime.engines.traces import Call, difference
from cwatr.runtime.store.bundle import Bundle


def output_error(
    bundle: Bundle, model: onnx.ModelProto, calls: Sequence[Call], threads: int
) -> float:
    graph = CpuGraph(model.SerializeToString(), threads)
    return float(np.mean([difference(bundle, call.outputs, graph(call.inputs)) for call in calls]))


def most_sensitive(errors: Mapping[str, float], target: float, largest_share: float) -> list[str]:
    """The layers to leave in float, worst first, until the others' error meets the target.

    Rounding errors of different layers are independent, so their squares add up.
    """
    worst_first = sorted(errors, key=errors.__getitem__, reverse=True)
    count = 0
    while count < int(largest_share * len(errors)):
        if np.linalg.norm([errors[layer] for layer in worst_first[count:]]) <= target:
            break
        count += 1
    return worst_first[:count]
