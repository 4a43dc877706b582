import json
import os
import subprocess
import sys
import time
from collections import Counter

import onnx
import pytest

from cwatr import Captioner, ModelError
from cwatr.runtime.store.bundle import BUNDLE, Bundle
from cwatr.runtime.store.registry import DEFAULT_MODEL, MODELS, model_with_identity, resolve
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
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; import cwatr.__main__"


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


def test_first_runs_survive_a_kill_and_each_other(captioner, photos):
    command = (WITHOUT_TORCH, "caption", "--device", "cpu", photos["cat"])
    killed = python(*command)
    while killed.poll() is None and not any(SMALL.cache.glob(".staging/*.onnx")):
        time.sleep(0.005)
    killed.kill()
    killed.communicate()
    assert not (SMALL.cache / BUNDLE.manifest).exists()

    outputs = [run.communicate() for run in [python(*command), python(*command)]]
    expected = captioner.caption(photos["cat"]).text + "\n"
    assert [out for out, _ in outputs] == [expected] * 2
    assert sum("preparing" in err for _, err in outputs) == 1
    assert python(LEAN_AND_OFFLINE, photos["cat"], "").communicate() == (expected, "")


def test_a_damaged_cache_mends_itself(bundle_copy, captioner, photos, capsys):
    SMALL.cache.parent.mkdir()
    bundle_copy.rename(SMALL.cache)
    rewrite(SMALL.cache / "step.int8-cpu.onnx", b"")
    assert Captioner.load(device="cpu").caption(photos["cat"]) == captioner.caption(photos["cat"])
    assert "damaged" in capsys.readouterr().err


def test_first_run_without_a_network_gives_the_remedy(photos, tmp_path):
    hub = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    _, err = python(WITHOUT_TORCH, "caption", photos["cat"], **hub).communicate()
    assert "cwatr export --out" in err
    assert "Traceback" not in err


def test_a_cache_that_cannot_be_written_gives_the_remedy(cache):
    cache.touch()
    with pytest.raises(ModelError, match="CWATR_CACHE"):
        Captioner.load()


def test_a_model_is_a_folder_or_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolve("small") == resolve(None) == SMALL
    with pytest.raises(ModelError, match=r"smal is neither a folder nor .*small"):
        Captioner.load("smal")
    monkeypatch.delenv("CWATR_MODEL")
    for name in MODELS:
        (tmp_path / name).mkdir()
    assert resolve("small").samefile(tmp_path / "small")
    assert (resolve(SMALL), resolve(None)) == (SMALL, MODELS[DEFAULT_MODEL])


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


def test_the_shipped_weights_fit_their_budget():
    assert sum(file.stat().st_size for file in SMALL.checkpoint.iterdir()) < 35e6


def test_the_cpu_backbone_is_fully_fused(bundle):
    model = onnx.load(bundle.graphs("int8-cpu")["backbone"])
    operators = Counter(node.op_type for node in model.graph.node)
    assert (operators["QAttention"], operators["Gelu"], operators["MatMul"]) == (12, 12, 0)
