"""The FP16 and calibrated INT8 graphs: their form, their accuracy, and TensorRT's builds."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper
from PIL import Image, ImageOps

from cwatr.calibration.activations import Activations, exposing
from cwatr.calibration.gate import over_budget
from cwatr.calibration.pipeline import calibrate
from cwatr.calibration.quantize import clipping_range, quantize
from cwatr.calibration.sensitivity import most_sensitive
from cwatr.calibration.settings import METHODS, Settings
from cwatr.calibration.smoothing import smooth
from cwatr.runtime.build.fp16 import HALF_SUFFIX
from cwatr.runtime.build.graphs import constants_of
from cwatr.runtime.engines.cpu import CpuBackend, CpuGraph
from cwatr.runtime.engines.gpu.rewriting.cuda_form import cuda_form
from cwatr.runtime.engines.traces import each_difference, record, second_worst
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import GRAPHS, Bundle

# The operators that we use, each of which onnx-tensorrt lists as supported in TensorRT 10.0.
# TensorRT-RTX takes newer ones too, so check that table before adding one.
TENSORRT_10_0 = set(
    """Abs Add And AveragePool Cast Clip Concat Conv DequantizeLinear Div Equal Erf Exp Expand
    Gather GatherElements GatherND Gemm Greater GreaterOrEqual Identity LayerNormalization Less Log
    LogSoftmax MatMul Max Min Mul Not Pad Pow QuantizeLinear Range Reciprocal ReduceMax ReduceMean
    ReduceSum Relu Reshape ScatterElements Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub TopK
    Transpose Unsqueeze Where""".split()
)
ROOM = 65504 / 8  # of FP16's range


@pytest.fixture(scope="module")
def calibrated(bundle, photos, tmp_path_factory):
    images = [Image.open(path) for path in photos.values()]
    images += [ImageOps.mirror(image) for image in images]
    out = tmp_path_factory.mktemp("calibrated")
    calibrate(bundle, images, out, Settings())
    return Bundle.open(out)


@pytest.fixture
def check_for_tensorrt(swap_module, tmp_path):
    def check(bundle, precision):
        files = bundle.graphs(precision)
        for file in files.values():
            onnx.checker.check_model(file, full_check=True)
            model = onnx.load(file)
            assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 19)]
            assert {node.op_type for node in model.graph.node} <= TENSORRT_10_0
            assert {x.op_type for x in model.graph.node if "pixels" in x.input} <= {"Cast"}
        swap_module("tensorrt", pytest.importorskip("tensorrt_rtx"))
        from cwatr.runtime.engines.gpu.trt_builder import build_engine

        for graph, file in files.items():
            engine = build_engine(bundle, graph, precision, (1, 8), tmp_path / "timings")
            assert len(engine) > file.stat().st_size / 3  # it holds the weights

    return check


@pytest.mark.parametrize("precision", [pytest.param("fp32", marks=pytest.mark.slow), "fp16"])
def test_tensorrt_builds_every_graph(each_bundle, precision, check_for_tensorrt):
    check_for_tensorrt(each_bundle, precision)


@pytest.mark.slow
def test_tensorrt_builds_the_calibrated_graphs(calibrated, check_for_tensorrt):
    check_for_tensorrt(calibrated, "int8")


def in_half(model):
    names = [name for node in model.graph.node for name in node.output]
    assert all(np.isfinite(value).all() for value in constants_of(model).values())
    return {name.removesuffix(HALF_SUFFIX) for name in names if name.endswith(HALF_SUFFIX)}


def hard_frames(bundle, photos):
    frames = [read_frame(path, bundle.side).pixels for path in photos.values()]
    noise = np.random.default_rng(0).integers(2, size=frames[0].shape, dtype=np.uint8) * 255
    return [*frames, frames[0] * 0, frames[0] * 0 + 255, noise]


def test_fp16_graphs_cannot_overflow(each_bundle, photos):
    """Whatever FP16 would hold is measured in the FP32 graph, on photos and on extreme frames."""
    exposed, watched, halves = {}, {}, each_bundle.graphs("fp16")
    for graph, file in each_bundle.graphs("fp32").items():
        half = onnx.load(halves[graph])
        for node in half.graph.node:
            if node.op_type in ("LayerNormalization", "Softmax", "LogSoftmax", "TopK", "Where"):
                assert not any(name.endswith(HALF_SUFFIX) for name in node.input)
        watched[graph] = in_half(half)
        exposed[graph] = exposing(onnx.load(file), watched[graph])
    backend = CpuBackend(exposed, threads=2)
    for pixels in hard_frames(each_bundle, photos):
        for call in record(each_bundle, backend, pixels):
            tensors = {**call.inputs, **call.outputs}
            assert max(np.abs(tensors[name]).max() for name in watched[call.graph]) < ROOM


def test_the_cuda_backends_fp16_backbone_cannot_overflow(each_bundle, photos):
    file, sizes = each_bundle.graphs("fp32")["backbone"], each_bundle.sizes(1, 1)
    watched = in_half(cuda_form(onnx.load(file), sizes, half=True))
    exact = CpuGraph(exposing(cuda_form(onnx.load(file), sizes, half=False), watched), threads=2)
    for pixels in hard_frames(each_bundle, photos):
        tensors = exact({"pixels": pixels[None]})
        assert max(np.abs(tensors[name]).max() for name in watched) < ROOM


def test_a_close_choice_among_merged_tokens_is_no_fault_but_their_drift_is():
    backbone = {"taps": [7, 12], "merge": [7, 72]}
    bundle = Bundle(Path(), {"config": {"backbone": backbone}})
    exact = np.random.default_rng(0).standard_normal((3, 145, 2, 64)) * [[1], [0.04]]

    def error(place, factor):
        changed = exact.copy()
        changed[place] *= factor
        expected, found = ({"features": x.reshape(3, 145, -1)} for x in (exact, changed))
        return second_worst(each_difference(bundle, expected, found))

    assert error(np.s_[:, 5:9, 1], -1) == error(np.s_[0, :, 1], 1.5) == 0
    for place in (np.s_[:, :, 0], np.s_[:, 0, 1], np.s_[:, 1:, 1], np.s_[1:]):
        assert error(place, 1.5) == pytest.approx(0.5)
    assert error(np.s_[0, 5, 1, 0], np.nan) == np.inf


@pytest.mark.slow
def test_int8_has_the_form_that_tensorrt_needs(calibrated):
    for graph, file in calibrated.graphs("int8").items():
        model = onnx.load(file)
        constants = constants_of(model)
        for node in model.graph.node:
            if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
                values, scale, zero = (constants.get(name) for name in node.input)
                assert (scale > 0).all()
                assert (zero.dtype, zero.any()) == (np.int8, False)
                assert scale.shape == (() if values is None else values.shape[1:])
        layers = calibrated.manifest["calibration"]["layers"][graph]
        kept = len(layers["errors"]) - len(layers["in_float"])
        assert Counter(node.op_type for node in model.graph.node)["QuantizeLinear"] == kept
        assert kept >= 0.75 * len(layers["errors"]) > 0


@pytest.mark.slow
def test_the_calibrated_bundle_reports_and_keeps_its_other_graphs(calibrated, bundle):
    report = calibrated.manifest["calibration"]["report"]
    assert report["int8_megabytes"] < report["fp32_megabytes"] / 2.5
    assert 0 < report["feature_error"] < 0.1
    assert calibrated.manifest["files"].items() > bundle.manifest["files"].items()
    assert calibrated.graphs("int8-cpu").keys() == set(GRAPHS)


def test_a_result_over_budget_is_refused(cli, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("cwatr.calibration.pipeline.output_error", lambda *_: 0.0)  # the slow part
    options = ("--model", "small", "--out", tmp_path / "out", "--json")
    pictures = [*photos.values(), *photos.values()]
    status, out, err = cli("calibrate", *pictures, *options, "--max-feature-error", 0.001)
    assert (status, "over the accuracy budget" in err) == (1, True)
    assert json.loads(out)["feature_error"] > 0.001
    assert not list((tmp_path / "out").glob("[!.]*"))
    assert "8 pictures or more" in cli("calibrate", photos["cat"], *options)[2]


def test_budget_covers_cider_and_ap():
    report = {"feature_error": 0.1, "agreement": 90, "fp32_cider": 100, "fp32_ap50": 30}
    assert not over_budget(report | {"int8_cider": 98.5, "int8_ap50": 29}, Settings(), "dinov2")
    assert (
        len(over_budget(report | {"int8_cider": 98.4, "int8_ap50": 28.9}, Settings(), "dinov2"))
        == 2
    )


@pytest.mark.parametrize("method", METHODS)
def test_smoothing_keeps_the_function_and_tames_outliers(method):
    random = np.random.default_rng(0)
    weight, rows = (random.standard_normal(s, np.float32) for s in ((128, 160), (2000, 128)))
    rows[:, :3] = 40 * rows[:, :3] + 90
    weight[:3] /= 40
    tensors = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 2) for name in "xy"]
    node = helper.make_node("MatMul", ["x", "w"], ["y"], name="plain")
    weights = [onnx.numpy_helper.from_array(weight, "w")]
    graph = helper.make_graph([node], "layer", tensors[:1], tensors[1:], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    seen = Activations(rows.min(axis=0), rows.max(axis=0), [rows])
    smoothed, tamed = smooth(model, {"x": seen})

    def error(model):
        found = CpuGraph(model.SerializeToString(), threads=1)({"x": rows})["y"]
        return np.linalg.norm(found - rows @ weight) / np.linalg.norm(rows @ weight)

    ranges = {layer: clipping_range(each, method) for layer, each in tamed.items()}
    assert error(smoothed) < 1e-5
    assert error(quantize(smoothed, ranges)) < error(quantize(model, {"plain": rows.max()})) / 5


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20), st.floats(0, 1), st.floats(0, 1))
def test_the_worst_layers_are_spared_and_no_more_than_needed(errors, target, share):
    spared = most_sensitive(dict(enumerate(errors)), target, share)
    rest = [error for layer, error in enumerate(errors) if layer not in spared]
    assert len(spared) <= share * len(errors)
    assert len(spared) == int(share * len(errors)) or np.linalg.norm(rest) <= target + 1e-9
    assert all(errors[layer] >= max(rest, default=0) for layer in spared)
