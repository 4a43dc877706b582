"""The graphs as the cuda backend rewrites them, run on the CPU."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from cwatr.bench import PHOTOS
from cwatr.runtime.engines.cpu import CpuBackend, CpuGraph
from cwatr.runtime.engines.gpu.rewriting.cuda_form import cuda_form, states_in_place
from cwatr.runtime.engines.gpu.rewriting.static import attribute
from cwatr.runtime.engines.traces import difference, record
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import GRAPHS


@pytest.fixture(scope="module")
def calls(each_bundle):
    bundle = each_bundle
    pixels = read_frame(PHOTOS / "cat.jpg", bundle.side).pixels
    return {x.graph: x for x in record(bundle, CpuBackend(bundle.graphs("fp32"), 1), pixels)}


def run(model, inputs):
    return CpuGraph(model.SerializeToString(), threads=1)(inputs)


@pytest.mark.parametrize(("graph", "half"), [*((g, False) for g in GRAPHS), ("backbone", True)])
def test_rewritten_graphs_compute_the_same_with_fused_layers(each_bundle, calls, graph, half):
    bundle = each_bundle
    original = onnx.load(bundle.graphs("fp32")[graph])
    before = Counter(node.op_type for node in original.graph.node)
    model = cuda_form(original, bundle.sizes(1, bundle.beams), half)
    error = difference(bundle, calls[graph].outputs, run(model, calls[graph].inputs))
    merges = graph == "backbone" and bool(bundle.manifest["config"]["backbone"].get("merge"))
    assert error < ((0.08 if merges else 0.01) if half else 1e-4)  # FP16 may merge other patches
    after = Counter(node.op_type for node in model.graph.node)
    assert after["Shape"] == after["Erf"] == 0
    if graph in ("backbone", "prefill", "step"):
        # SigLIP's pooling head is no layer, and merging comes between one sum and its norm.
        layers = before["Softmax"] - merges
        assert after["Attention"] + after["MultiHeadAttention"] == layers
        assert after["SkipLayerNormalization"] == 2 * layers - merges


def test_only_the_cache_is_updated_in_place(bundle):
    step = onnx.load(bundle.graphs("fp32")["step"]).graph
    assert states_in_place(step) == {f"state_{index}" for index in range(1, 7)}
    step.node.append(helper.make_node("Relu", ["state_1"], ["stale"]))
    assert "state_1" not in states_in_place(step)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=4), st.integers(-3, 2))
def test_no_operator_is_left_that_copies_a_table_from_the_host(lengths, axis):
    shape = [2, 3, 4]
    shape[axis] = sum(lengths)
    x, parts = np.random.default_rng(0).random(shape, np.float32), [*"abcd"[: len(lengths)]]
    left = np.arange(2 * shape[1], dtype=np.float32).reshape(2, -1)
    constants = {"lengths": np.array(lengths), "rows": np.array([[1], [0], [1]]), "left": left}
    nodes = [
        helper.make_node("Split", ["x", "lengths"], parts, axis=axis),
        helper.make_node("Concat", parts[::-1], ["joined"], axis=axis),
        helper.make_node("GatherND", ["joined", "rows"], ["chosen"]),
        helper.make_node("MatMul", ["left", "chosen"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "uneven",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [3, 2, shape[2]])],
        [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    expected, model = run(model, {"x": x})["y"], cuda_form(model, {}, half=False)
    np.testing.assert_allclose(run(model, {"x": x})["y"], expected, rtol=1e-5)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    shapes = {
        v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in inferred.value_info
    }
    for node in model.graph.node:
        assert node.op_type != "GatherND"
        if node.op_type in ("Concat", "Split"):
            names = node.input if node.op_type == "Concat" else node.output
            assert len({shapes[name][attribute(node, "axis")] for name in names}) == 1
        if node.op_type == "MatMul":
            assert {shapes[name][0] for name in node.input} == {3}
