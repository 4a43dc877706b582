"""Both GPU backends against stand-ins that compute on the CPU. No GPU is involved."""

import functools
import gc
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from cwatr import Captioner, DeviceError, PictureError
from cwatr.bench import selftest
from cwatr.runtime.engines import sessions
from cwatr.runtime.engines.gpu import requirements
from cwatr.runtime.pictures.blank import block_means
from cwatr.runtime.pictures.reading import read_frame
from tests.standins.cuda import Cuda
from tests.standins.kernels import Driver, Nvrtc
from tests.standins.onnxruntime_gpu import onnxruntime_gpu
from tests.standins.tensorrt import TensorRt
from tests.tiny import RELEASED

PICTURE = RELEASED / "data" / "images" / "1.png"


@pytest.fixture
def gpu(swap_module, monkeypatch, cli):
    """It runs a tiny model, until a test sets its `model`."""
    cuda, nvrtc = Cuda(), Nvrtc()
    trt, ort = TensorRt(cuda), onnxruntime_gpu(cuda)
    swap_module("cuda.bindings", SimpleNamespace(runtime=cuda, driver=Driver(cuda), nvrtc=nvrtc))
    swap_module("tensorrt", trt)
    monkeypatch.setattr(requirements, "BATCH_SIZES", (1,))  # each size is checked, on the CPU
    ort_cuda = importlib.import_module("cwatr.runtime.engines.gpu.ort_cuda")
    monkeypatch.setattr(ort_cuda.OrtCudaExecutor, "batch_sizes", (1,))
    for module in (requirements, ort_cuda):
        monkeypatch.setattr(module, "onnxruntime", lambda: ort)

    def load(device, precision="fp32"):
        return Captioner.load(gpu.model, device=device, precision=precision)

    def build(*options, precision="fp32"):
        return cli("build", "--model", gpu.model, "--precision", precision, *options)

    gpu = SimpleNamespace(cuda=cuda, trt=trt, ort=ort, nvrtc=nvrtc, load=load, build=build)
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


def test_a_failed_fp16_build_shows_its_warnings_and_is_retried_as_mixed(gpu, cli, cache):
    gpu.trt.tampered = "backbone.fp16"
    gpu.trt.tamper = lambda outputs: outputs["features"].fill(np.inf)
    status, _, err = gpu.build(precision="fp16")
    assert (status, "warned: a cast in backbone.fp16" in err, "chatter" in err) == (1, True, False)
    status, _, err = cli("build", "--model", gpu.model)
    assert (status, "trying the precision mixed" in err, gpu.trt.tf32) == (0, True, True)
    assert "a cast in step.fp16" in next(cache.glob("engines/*mixed*/warnings.txt")).read_text()
    builds = gpu.trt.builds
    for device in ("auto", "tensorrt"):
        chosen = gpu.load(device, None)
        assert (chosen.device, chosen.precision, gpu.trt.builds) == ("tensorrt", "mixed", builds)
    gpu.build(precision="fp32")
    assert not gpu.trt.tf32


def test_the_cuda_backend_is_checked_at_its_first_load_by_a_replay(gpu):
    gpu.ort.tamper = lambda outputs, is_replayed: (
        is_replayed and "boxes" in outputs and outputs["boxes"].fill(0)
    )
    with pytest.raises(DeviceError, match="detector graph in fp32 differs"):
        gpu.load("cuda")
    gpu.ort.tamper = lambda outputs, is_replayed: None
    gpu.load("cuda")
    gpu.cuda.counts.clear()
    gpu.load("cuda")
    assert gpu.cuda.counts["executions"] == 0


def test_tensorrt_builds_and_runs_where_importing_onnxruntime_aborts(gpu, monkeypatch, tmp_path):
    expected = gpu.load("cpu").caption(PICTURE)
    (tmp_path / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 9)")
    (tmp_path / "offline").write_text("4-5\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime")
    monkeypatch.setattr(sessions, "OFFLINE_CORES", tmp_path / "offline")
    monkeypatch.setattr(sessions, "TEGRA_RELEASE", tmp_path)
    monkeypatch.setattr(
        sessions, "_import_aborts", functools.cache(sessions._import_aborts.__wrapped__)
    )
    with pytest.raises(DeviceError, match="nvpmodel"):
        gpu.load("cpu")
    assert gpu.build()[0] == 0
    assert_alike([gpu.load("auto").caption(PICTURE)], [expected])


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


@pytest.mark.parametrize("side", [32, 196])
def test_the_gpu_resizes_as_the_cpu_does(gpu, side):
    from cwatr.runtime.engines.gpu.resizer import Resizer

    random = np.random.default_rng(side)
    sizes = [(480, 640), (1, 1), (side, side), (803, 1081), *random.integers(8, 500, (14, 2))]
    arrays = [random.integers(256, size=(*size, 3), dtype=np.uint8) for size in sizes]
    arrays += [arrays[0][..., ::-1], arrays[0][400:9:-1, 5:300:2], arrays[3] | 255]
    for array, frame in zip(arrays, Resizer(side)(arrays), strict=True):
        expected = read_frame(array, side)
        assert frame.size == expected.size
        is_exact = (side, frame.size) == (196, (640, 480))
        assert np.abs(frame.pixels.astype(int) - expected.pixels).max() <= 1 - is_exact
        np.testing.assert_array_equal(frame.block_means, block_means(frame.pixels))


def test_nvrtc_compiles_the_kernel_for_each_jetson_and_for_a_server():
    pytest.importorskip("cuda.bindings")
    from cwatr.runtime.engines.gpu.kernels import compiled
    from cwatr.runtime.engines.gpu.resizer import SOURCE

    for target in ("sm_87", "sm_90", "sm_110"):
        assert compiled(SOURCE.read_text(), target).startswith(b"\x7fELF")
    with pytest.raises(DeviceError, match="undefined"):
        compiled("int x = y;", "sm_87")


class CudaArray:
    """Its pixels arrive only when its stream is waited for, as a camera pipeline's might."""

    def __init__(self, cuda, pixels, view=lambda x: x):
        self.cuda, self.stream = cuda, cuda.cudaStreamCreateWithFlags(0)[1]
        whole = cuda.view(cuda.cudaMalloc(pixels.nbytes)[1], pixels.dtype, pixels.shape)
        cuda.enqueue(self.stream, lambda: np.copyto(whole, pixels))
        self.array = view(whole)
        self.__cuda_array_interface__ = self.array.__array_interface__ | {"stream": self.stream}


class DlpackArray(CudaArray):
    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.cuda.enqueue(stream, lambda: self.cuda.cudaStreamSynchronize(self.stream))
        return self.array.__dlpack__()


@pytest.mark.parametrize("kind", [CudaArray, DlpackArray])
def test_frames_on_the_gpu_are_read_where_they_lie(gpu, kind):
    captioner, cpu = gpu.load("cuda"), gpu.load("cpu")
    rgb = np.asarray(Image.open(PICTURE).convert("RGB").resize((640, 480)))
    frames = [
        kind(gpu.cuda, rgb),
        kind(gpu.cuda, np.dstack([rgb[..., ::-1], rgb[..., 0]]), lambda bgra: bgra[..., 2::-1]),
        kind(gpu.cuda, rgb.transpose(2, 0, 1), lambda planes: planes.transpose(1, 2, 0)),
        kind(gpu.cuda, rgb, lambda whole: whole[40:, :500, 1]),
        kind(gpu.cuda, rgb * 0),
    ]
    expected = cpu.caption_batch([rgb, rgb, rgb, rgb[40:, :500, 1], rgb * 0])
    assert_alike(captioner.caption_batch(frames), expected)
    assert [result.reason for result in captioner.caption_batch(frames[-1])] == ["black"]
    gpu.cuda.counts.clear()
    captioner.caption(frames[0])
    assert gpu.cuda.counts["bytes up"] < rgb.size / 10

    elsewhere = kind(gpu.cuda, rgb, lambda _: rgb.copy())
    wrong = [kind(gpu.cuda, rgb / 255), kind(gpu.cuda, np.dstack([rgb, rgb[..., 0]])), elsewhere]
    *errors, result = captioner.caption_each([*wrong, frames[0]])
    for error, cause in zip(errors, ["uint8", "[..., :3]", "not on the GPU"], strict=True):
        assert cause in error.cause
    assert_alike([result], expected[:1])
    with pytest.raises(PictureError, match="use a GPU device"):
        cpu.caption(frames[0])


def test_without_nvrtc_the_cpu_resizes(gpu):
    gpu.nvrtc.is_installed, rgb = False, np.asarray(Image.open(PICTURE).convert("RGB"))
    with pytest.warns(UserWarning, match="resizing on the CPU.*NVRTC"):
        assert_alike([gpu.load("cuda").caption(rgb)], [gpu.load("cpu").caption(rgb)])


def test_a_capture_that_would_free_memory_at_each_replay_is_not_used(gpu):
    gpu.ort.frees_by_callback = True
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        assert_alike([gpu.load("cuda").caption(PICTURE)], [gpu.load("cpu").caption(PICTURE)])
    assert gpu.cuda.counts["replays"] == 0


def test_threads_share_one_set_of_graphs_and_keep_their_results_apart(gpu):
    captioner, pictures = gpu.load("cuda"), sorted(PICTURE.parent.iterdir())[:4] * 3
    expected = gpu.load("cpu").caption_batch(pictures)
    with ThreadPoolExecutor(4) as threads:
        assert_alike(threads.map(captioner.caption, pictures), expected)
    assert len(gpu.cuda.graphs) == 4  # perception, prefill, and the step's two turns


def test_the_self_test_passes_a_sound_gpu_and_names_each_fault(gpu, monkeypatch):
    monkeypatch.setattr(selftest, "SECONDS", 0)
    monkeypatch.setattr(selftest, "_BATCH", 8)
    expected = selftest.check(gpu.model, "cpu:fp32", None)["captions"]
    sound = selftest.check(gpu.model, "cuda:fp32", expected)
    assert (sound["faults"], sound["agreement"], sound["growth_mb"]["GPU"]) == ([], 1, 0)
    assert len(sound["graph_errors"]) == 5

    def spoil(outputs, is_replayed):
        if "attribute_scores" in outputs:
            gpu.cuda.cudaMalloc(1_000_000)
            outputs["attribute_scores"] /= 2

    gpu.ort.tamper = spoil
    monkeypatch.setattr(selftest, "MOST_GROWTH_MB", 10)
    faults = " ".join(selftest.check(gpu.model, "cuda:fp32", ["other words"] * 8)["faults"])
    for fault in ("attributes graph in fp32 differs", "0% of their words", "GPU memory grew by 16"):
        assert fault in faults
    gpu.ort.tamper = lambda outputs, _: "log_probs" in outputs and outputs["log_probs"].fill(np.nan)
    assert "NaN" in selftest.check(gpu.model, "cuda:fp32", expected)["faults"][0]


def test_a_backend_that_crashes_hides_no_other(cli, tmp_path, monkeypatch):
    crash = "sys.stdin = io.StringIO(t := input()); 'int8' in t and sys.exit('bang'); s.SECONDS = 0"
    prelude = f"import io; import cwatr.bench.selftest as s; {crash}; main()"
    monkeypatch.setattr(selftest, "_CHILD", selftest._CHILD.replace("main()", prelude))
    options = ("--model", RELEASED / "bundle", "--out", tmp_path / "report.json")
    status, out, _ = cli("doctor", "--test", *options, "--backends", "cpu:int8", "tensorrt:int8")
    report = json.loads((tmp_path / "report.json").read_text())
    reference, crashed, last = report["tests"]
    assert (status, out.count("FAILED"), last["backend"]) == (1, 2, "tensorrt:int8")
    assert (reference["faults"], crashed["log"]) == ([], ["bang"])
    assert reference["batch_1_ms"] > 0
    assert cli("doctor", "--test", *options, "--backends", "cuda")[0] == 2
