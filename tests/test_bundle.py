import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import onnx
import pytest

from cwatr import Captioner, ModelError
from cwatr.runtime.build.assembly import shapes_of
from cwatr.runtime.build.graphs import rebuild, serialized
from cwatr.runtime.store.bundle import BUNDLE, VARIANTS, Bundle
from cwatr.runtime.store.registry import DEFAULT_MODEL, MODELS, find_model, model_with_identity
from cwatr.runtime.store.staging import write_folder

SMALL = MODELS["small"]
LEAN_AND_OFFLINE = """
import sys

def refuse_network(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        raise SystemExit(f"network call: {event}")

sys.addaudithook(refuse_network)
from cwatr import Captioner
print(Captioner.load(sys.argv[2] or None, device="cpu").caption(sys.argv[1]).text)
heavy = {"torch", "onnx", "huggingface_hub"} & set(sys.modules)
outside = [m for m in sys.modules if m.startswith("cwatr.") and not m.startswith("cwatr.runtime")]
assert not heavy and not outside, (heavy, outside)
"""
COMMAND = "import cwatr.__main__"


def python(*arguments, **environment):
    command = [sys.executable, "-c", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | environment, **pipes)


def rewrite(path, data):
    path.unlink()
    path.write_bytes(data)


def test_a_bundle_runs_offline_without_torch_and_writes_nothing(
    bundle, captioner, photos, tmp_path
):
    places = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "CWATR_CACHE"), str(tmp_path))
    out, err = python(LEAN_AND_OFFLINE, photos["cat"], bundle.folder, **places).communicate()
    assert (out, err) == (captioner.caption(photos["cat"]).text + "\n", "")
    assert not any(tmp_path.iterdir())


def test_first_runs_survive_a_kill_and_each_other(captioner, photos, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = (COMMAND, "caption", "--device", "cpu", photos["cat"])
    killed = python(*command, PYTHONPATH=path)
    while killed.poll() is None and not any(SMALL.cache.glob("*/.staging")):
        time.sleep(0.005)
    killed.kill()
    killed.communicate()  # which waits for its child too
    assert not any(SMALL.cache.rglob("*.json"))

    twins = [python(*command, PYTHONPATH=path) for _ in range(2)]
    outputs = [run.communicate() for run in twins]
    expected = captioner.caption(photos["cat"]).text + "\n"
    assert [out for out, _ in outputs] == [expected] * 2
    assert sum("preparing" in err for _, err in outputs) == 1
    assert python(LEAN_AND_OFFLINE, photos["cat"], "").communicate() == (expected, "")


def test_each_precision_is_prepared_when_it_is_asked_for_or_damaged(
    bundle, captioner, exact_captioner, photos, capfd, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "onnx.py").write_text("raise SystemExit('the working directory was searched')")
    first, cat = Captioner.load("small", device="cpu"), photos["cat"]
    stamps = {file: file.stat().st_mtime_ns for file in SMALL.cache.rglob("*.onnx")}
    assert {file.name for file in stamps} == {f.name for f in bundle.graphs("int8-cpu").values()}

    exact = Captioner.load(first.bundle.folder, device="cpu", precision="fp32")
    assert exact.caption(cat) == exact_captioner.caption(cat)
    assert {file: file.stat().st_mtime_ns for file in stamps} == stamps
    assert exact.bundle.manifest == first.bundle.manifest  # TensorRT's engines are tied to it
    assert "damaged" not in capfd.readouterr().err

    rewrite(first.bundle.graphs("int8-cpu")["step"], b"")
    monkeypatch.setattr(sys, "frozen", True, raising=False)  # this time without a child process
    assert Captioner.load(device="cpu").caption(cat) == captioner.caption(cat) == first.caption(cat)
    assert "damaged" in capfd.readouterr().err


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_named_model_opens_without_being_prepared(model, cache):
    templates = {graph: onnx.load(path) for graph, path in model.templates.items()}
    shapes = json.loads(json.dumps(shapes_of(templates)))
    assert shapes.items() <= model.bundle().manifest.items()
    assert model_with_identity(model.bundle().identity) == model
    assert not cache.exists()
    assert sum(file.stat().st_size for file in model.checkpoint.iterdir()) < 30e6


PEAK = """
import resource, sys
from cwatr.runtime.store.registry import MODELS
MODELS[sys.argv[1]].bundle().graphs(sys.argv[2])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="others count in other units")
@pytest.mark.parametrize("variant", VARIANTS)
def test_preparing_the_default_model_peaks_under_1500_mb(variant):
    assert 0 < int(python(PEAK, DEFAULT_MODEL, variant).communicate()[0]) * 1024 < 1500e6


def test_an_exported_named_model_has_the_same_manifest(bundle):
    named = SMALL.bundle().manifest
    assert {key for key in named if named[key] != bundle.manifest[key]} == {"checksum"}
    assert bundle.variants == SMALL.bundle().variants


def test_first_run_without_a_network_gives_the_remedy(photos, tmp_path):
    hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    _, err = python(COMMAND, "caption", photos["cat"], **hub).communicate()
    assert "cwatr export --out" in err
    assert "Traceback" not in err


def test_a_cache_that_cannot_be_written_gives_the_remedy(cache):
    cache.touch()
    with pytest.raises(ModelError, match="CWATR_CACHE"):
        Captioner.load()


def test_a_model_is_a_folder_or_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_model("small") == find_model(None) == SMALL
    with pytest.raises(ModelError, match=r"smal is neither a folder nor .*small"):
        Captioner.load("smal")
    monkeypatch.delenv("CWATR_MODEL")
    for name in MODELS:
        (tmp_path / name).mkdir()
    assert find_model("small").samefile(tmp_path / "small")
    assert (find_model(SMALL), find_model(None)) == (SMALL, MODELS[DEFAULT_MODEL])


def test_small_keeps_the_identity_that_batch_jobs_recorded(bundle, cache):
    assert bundle.identity == "c2b30639cc16d216"
    assert model_with_identity(bundle.identity) == SMALL
    assert model_with_identity("0" * 16) is None
    assert not cache.exists()


def edited(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("step.int8-cpu.onnx", lambda data: data[:-9], "damaged.*cwatr export"),
        ("step.int8-cpu.weights", lambda data: data[::-1], "damaged.*cwatr export"),
        ("bundle.json", lambda data: data[:99], "damaged.*cwatr export"),
        ("bundle.json", lambda data: b"[1]", "damaged.*cwatr export"),
        ("bundle.json", edited(max_tokens=5), "damaged.*cwatr export"),
        ("bundle.json", edited(format_version=99), "format 99.*upgrade cwatr"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(bundle_copy, name, change, message):
    rewrite(bundle_copy / name, change((bundle_copy / name).read_bytes()))
    with pytest.raises(ModelError, match=message):
        Captioner.load(bundle_copy, device="cpu")


def test_a_mixed_bundle_is_refused(bundle_copy):
    runnable = (bundle_copy / "detector.fp32.onnx").read_bytes()
    rewrite(bundle_copy / "detector.int8-cpu.onnx", runnable)
    with pytest.raises(ModelError, match="belongs to another model"):
        Captioner.load(bundle_copy, device="cpu")


def test_a_loaded_model_does_not_depend_on_its_files(bundle, photos, tmp_path):
    folder = shutil.copytree(
        bundle.folder, tmp_path / "own", ignore=shutil.ignore_patterns("*.fp*")
    )
    captioner, picture = Captioner.load(folder, device="cpu"), photos["cat"]
    before = captioner.caption(picture)
    for file in folder.glob("*.weights"):
        with file.open("r+b") as opened:  # in place, as `cp` writes over an earlier bundle
            opened.write(bytes(file.stat().st_size))
    assert captioner.caption(picture) == before


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_bundle_of_links_captions_alike(bundle, photos, tmp_path, link):
    linked = shutil.copytree(bundle.folder, tmp_path / "linked", copy_function=link)
    first, second = (Captioner.load(x, device="cpu") for x in (bundle.folder, linked))
    assert first.caption(photos["cat"]) == second.caption(photos["cat"])


def test_a_thread_loads_a_model_after_the_main_thread_has_ended(bundle):
    program = """if True:
        import sys, threading, cwatr

        def load():
            threading.main_thread().join()
            print(cwatr.Captioner.load(sys.argv[1], device="cpu", threads=2).device)

        threading.Thread(target=load).start()"""
    command = [sys.executable, "-c", program, bundle.folder]
    assert subprocess.check_output(command, text=True) == "cpu\n"


def test_a_checkpoint_is_no_bundle():
    with pytest.raises(ModelError, match=r"not a bundle.*cwatr export"):
        Captioner.load(SMALL.checkpoint)


def test_a_manifest_survives_windows_line_endings(bundle, bundle_copy):
    text = (bundle_copy / "bundle.json").read_text().replace("\n", "\r\n")
    rewrite(bundle_copy / "bundle.json", text.encode("utf-8-sig"))
    assert Bundle.open(bundle_copy).manifest == bundle.manifest


def test_a_failed_check_leaves_the_old_bundle(bundle, bundle_copy):
    def refuse(staged):
        raise ModelError("mismatch")

    with pytest.raises(ModelError, match="mismatch"):
        write_folder(bundle_copy, BUNDLE, {}, [("step.fp32.onnx", b"new")], refuse)
    assert Bundle.open(bundle_copy).graphs("fp32").keys() == bundle.graphs("fp32").keys()


@pytest.mark.parametrize("size", [0, 1, 5, 4_000, 600_000])
def test_a_graph_in_pieces_is_protobufs_own_file(size):
    weights = {name: np.arange(size, dtype=np.float32) for name in "ab"}
    output = onnx.helper.make_empty_tensor_value_info("sum")
    template = onnx.helper.make_model(onnx.helper.make_graph([], "sum", [], [output]))
    model = rebuild(template, [onnx.helper.make_node("Add", ["a", "b"], ["sum"])], weights)
    data = b"".join(serialized(model))
    assert (onnx.load_from_string(data), len(data)) == (model, model.ByteSize())


def test_the_cpu_backbone_is_fully_fused(bundle):
    model = onnx.load(bundle.graphs("int8-cpu")["backbone"], load_external_data=False)
    operators = Counter(node.op_type for node in model.graph.node)
    assert (operators["QAttention"], operators["Gelu"], operators["MatMul"]) == (12, 12, 0)
