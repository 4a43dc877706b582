"""Both GPU backends against stand-ins that compute on the CPU. No GPU is involved."""

import gc
import importlib
from types import SimpleNamespace

import numpy as np
import pytest

from cwatr import Captioner, DeviceError
from cwatr.runtime.engines.gpu import requirements
from tests.standins.cuda import Cuda
from tests.standins.onnxruntime_gpu import onnxruntime_gpu
from tests.standins.tensorrt import TensorRt
from tests.tiny import RELEASED

PICTURE = RELEASED / "data" / "images" / "1.png"


@pytest.fixture
def gpu(swap_module, monkeypatch, cli):
    """It runs a tiny model, until a test sets its `model`."""
    cuda = Cuda()
    trt, ort = TensorRt(cuda), onnxruntime_gpu(cuda)
    swap_module("cuda.bindings", SimpleNamespace(runtime=cuda))
    swap_module("tensorrt", trt)
    monkeypatch.setattr(requirements, "BATCH_SIZES", (1,))  # each size is checked, on the CPU
    for module in (requirements, importlib.import_module("cwatr.runtime.engines.gpu.ort_cuda")):
        monkeypatch.setattr(module, "onnxruntime", lambda: ort)

    def load(device, precision="fp32"):
        return Captioner.load(gpu.model, device=device, precision=precision)

    def build(*options, precision="fp32"):
        return cli("build", "--model", gpu.model, "--precision", precision, *options)

    gpu = SimpleNamespace(cuda=cuda, trt=trt, ort=ort, load=load, build=build)
    gpu.model = RELEASED / "bundle"
    return gpu


def assert_alike(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.text, ours.tags) == (theirs.text, theirs.tags)
        assert ours.score == pytest.approx(theirs.score, abs=1e-3)
        for a, b in zip(ours.objects, theirs.objects, strict=True):
            assert (a.label, a.attributes) == (b.label, b.attributes)
            np.testing.assert_allclose(a.box, b.box, atol=0.1)


@pytest.mark.parametrize("device", ["tensorrt", "cuda"])
def test_captions_are_the_cpu_backends(gpu, device, exact_captioner, photos, monkeypatch):
    gpu.model = exact_captioner.bundle.folder
    if device == "tensorrt":
        assert gpu.build("--batch-sizes", 1, 4)[0] == 0
    else:
        executor = importlib.import_module("cwatr.runtime.engines.gpu.ort_cuda").OrtCudaExecutor
        monkeypatch.setattr(executor, "batch_sizes", (1, 4))
    captioner, paths = gpu.load(device), list(photos.values())
    # A full bucket then a padded one, a single picture, and plans that are used again.
    for pictures, beams in ((paths, 3), (paths[:1], 1), (paths[1:2], 8), (paths[2:3], 1)):
        expected = exact_captioner.caption_batch(pictures, beams=beams)
        assert_alike(captioner.caption_batch(pictures, beams=beams), expected)


@pytest.mark.parametrize("device", ["tensorrt", "cuda"])
def test_a_warm_caption_allocates_nothing_and_leaves_the_cache_on_the_device(
    gpu, device, bundle, photos
):
    gpu.model = bundle.folder
    captioner = gpu.load(device)
    captioner.caption(photos["cat"])
    gpu.cuda.counts.clear()
    steps = len(captioner.caption(photos["coffee"]).text.split()) + 1
    counts = gpu.cuda.counts
    assert counts["allocations"] == counts["executions"] == 0
    assert counts["replays"] >= steps
    assert counts["bytes up"] < captioner.bundle.side**2 * 3 + 50_000  # uint8, and one bias
    assert counts["bytes down"] < 50_000  # the features alone would be 600,000

    del captioner
    gc.collect()
    assert (gpu.cuda.blocks, gpu.cuda.graphs) == ({"device": {}, "pinned": {}}, {})


@pytest.mark.parametrize("device", ["tensorrt", "cuda"])
def test_a_failed_capture_only_costs_speed(gpu, device):
    gpu.cuda.can_capture = False
    with pytest.warns(UserWarning, match="without.*CUDA graph"):
        result = gpu.load(device).caption(PICTURE)
    assert_alike([result], [gpu.load("cpu").caption(PICTURE)])
    assert gpu.cuda.counts["replays"] == 0


@pytest.mark.parametrize("precision", ["fp16", "mixed"])
def test_half_precision_engines_pass_their_check(gpu, bundle, photos, precision):
    gpu.model = bundle.folder
    assert "cat" in gpu.load("tensorrt", precision).caption(photos["cat"]).text


def test_auto_never_builds_and_says_what_it_chose(gpu):
    chosen = gpu.load("auto")
    assert (chosen.device, gpu.trt.builds) == ("cuda", 0)
    assert "cwatr build" in chosen.reason
    gpu.build()
    assert (gpu.load("auto").device, gpu.trt.builds) == ("tensorrt", 5)
    gpu.cuda.has_driver = False
    assert gpu.load("auto").device == "cpu"


def test_a_named_models_engines_outlast_preparing_another_precision(gpu, cli):
    assert cli("build", "--model", "small")[0] == 0  # its check derives fp32 beside fp16
    Captioner.load("small", device="cpu")
    assert (Captioner.load("small").device, gpu.trt.builds) == ("tensorrt", 5)
    assert "cwatr calibrate" in cli("build", "--model", "small", "--precision", "int8")[2]


def test_stale_or_damaged_engines_are_built_again(gpu, cache):
    assert "not built yet" in gpu.build()[2]
    assert (gpu.build()[2], gpu.trt.builds) == ("", 5)
    (timings,) = cache.glob("engines/timings-*")
    assert timings.read_bytes() == b"+" * 5  # each build went on from the last one's timings

    timings.write_bytes(b"damaged")
    next(cache.glob("engines/*/step.engine")).write_bytes(b"damaged")
    assert "step.engine is damaged" in gpu.build()[2]
    gpu.trt.__version__ = "11.0.1"
    assert "another GPU or TensorRT version" in gpu.build()[2]
    gpu.cuda.name = b"Another"
    assert "another GPU or TensorRT version" in gpu.build()[2]
    assert gpu.trt.builds == 20


@pytest.mark.parametrize(
    ("tensor", "value"),
    [("features", np.nan), ("boxes", 0.5), ("next_state_1", 0), ("candidates", 7)],
)
def test_engines_that_compute_wrongly_are_refused(gpu, cache, tensor, value):
    gpu.trt.tamper = lambda outputs: tensor in outputs and outputs[tensor].fill(value)
    status, _, err = gpu.build()
    assert (status, "differs from the CPU" in err) == (1, True)
    assert not list(cache.rglob("*.engine"))


def test_a_cache_that_cannot_be_written_is_named(gpu, cache):
    cache.touch()
    with pytest.raises(DeviceError, match=r"cannot write engines.*CWATR_CACHE"):
        gpu.load("tensorrt")


def test_failures_while_running_name_their_cause_and_pass(gpu):
    captioner = gpu.load("tensorrt")
    gpu.cuda.free_bytes = 1000
    with pytest.raises(DeviceError, match="out of memory"):
        captioner.caption(PICTURE)
    gpu.cuda.free_bytes, gpu.trt.failing = 2**32, "illegal address"
    with pytest.raises(DeviceError, match="could not run backbone: illegal address"):
        captioner.caption(PICTURE)
    gpu.trt.failing = None
    gpu.trt.tamper = lambda outputs: "log_probs" in outputs and outputs["log_probs"].fill(np.nan)
    with pytest.raises(DeviceError, match="NaN"):
        captioner.caption(PICTURE)
    gpu.trt.tamper = lambda outputs: None
    assert_alike([captioner.caption(PICTURE)], [gpu.load("cpu").caption(PICTURE)])


def test_an_asked_device_never_falls_back(gpu, swap_module):
    def refused(device, remedy, precision="fp32"):
        with pytest.raises(DeviceError, match=remedy):
            gpu.load(device, precision)

    refused("tensorrt", "cwatr calibrate", "int8")
    gpu.ort.has_cudnn = False
    refused("cuda", "cuDNN 9")
    gpu.ort.get_available_providers = lambda: ["CPUExecutionProvider"]
    refused("cuda", r"CPU build.*\[gpu\]")
    gpu.trt.__version__ = "8.6.2"
    refused("tensorrt", r"older than 10\.3")
    swap_module("tensorrt", None)
    refused("tensorrt", r"\[tensorrt\] extra")
    gpu.cuda.has_driver = False
    refused("cuda", "no driver")
    refused("tensorrt", "no driver")
