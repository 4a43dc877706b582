"""The least time that this machine could take for one caption's matrix products."""

import math
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cwatr.calibration.activations import exposing
from cwatr.runtime.build.graphs import constants_of, is_large_linear
from cwatr.runtime.build.int8 import to_dynamic_int8
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.cpu import CpuBackend, CpuGraph
from cwatr.runtime.engines.traces import record
from cwatr.runtime.pictures.reading import read_frame

SIZE = 1024


def _best(call):
    return min(timeit.repeat(call, number=1, repeat=30))


def gemm_rates():
    """Multiply-adds a second in ONNX Runtime, on a large product: in FP32, and in INT8."""
    matrix = np.random.default_rng(0).random((SIZE, SIZE), np.float32)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, matrix.shape) for name in "xy")
    node, weight = (
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        numpy_helper.from_array(matrix, "w"),
    )
    graph = helper.make_graph([node], "gemm", [x], [y], [weight])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    graphs = [
        CpuGraph(m.SerializeToString(), default_threads()) for m in (model, to_dynamic_int8(model))
    ]
    return [SIZE**3 / _best(lambda graph=graph: graph({"x": matrix})) for graph in graphs]


def bandwidth():
    """Bytes a second that all threads read from memory."""
    blocks = np.ones((default_threads(), 1 << 24), np.float32)
    with ThreadPoolExecutor(len(blocks)) as pool:
        return blocks.nbytes / _best(lambda: list(pool.map(np.max, blocks)))


def least_milliseconds(bundle, path):
    """Each product takes the longer of its arithmetic and the reading of its weights."""
    models = {graph: onnx.load(file) for graph, file in bundle.graphs("fp32").items()}
    products = {
        g: [n for n in m.graph.node if n.op_type in ("MatMul", "Conv")] for g, m in models.items()
    }
    constants = {graph: constants_of(model) for graph, model in models.items()}
    watched = {
        g: {x for n in nodes for x in (n.input[0], n.output[0])} - constants[g].keys()
        for g, nodes in products.items()
    }
    backend = CpuBackend({graph: exposing(models[graph], watched[graph]) for graph in models}, 1)
    rates, reading = gemm_rates(), bandwidth()
    operations, weights, seconds = [0, 0], 0, 0.0
    for call in record(bundle, backend, read_frame(path, bundle.side).pixels):
        tensors = {**constants[call.graph], **call.inputs, **call.outputs}
        for node in products[call.graph]:
            is_int8, weight = (
                is_large_linear(node, constants[call.graph]),
                constants[call.graph].get(node.input[1]),
            )
            depth = (
                math.prod(weight.shape[1:])
                if node.op_type == "Conv"
                else tensors[node.input[0]].shape[-1]
            )
            count = tensors[node.output[0]].size * depth
            size = 0 if weight is None else weight.size * (1 if is_int8 else 4)
            operations[is_int8] += count
            weights += size
            seconds += max(count / rates[is_int8], size / reading)
    report = {
        f"{name} multiply-adds (G), at a rate (G/s)": f"{count / 1e9:.2f} at {rate / 1e9:.0f}"
        for name, count, rate in zip(("FP32", "INT8"), operations, rates, strict=True)
    }
    report["Weights read (MB), at a bandwidth (GB/s)"] = (
        f"{weights / 1e6:.0f} at {reading / 1e9:.0f}"
    )
    return report | {"Least time (ms)": f"{seconds * 1e3:.1f}"}
