import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from cwatr import Captioner
from cwatr.cli.main import main
from cwatr.runtime.build.first_run import export_named
from cwatr.runtime.store.registry import MODELS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CWATR_MODEL"] = "small"  # quick to prepare, also for the tests' subprocesses
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.batches")

_PHOTOS = {
    "astronaut": "astronaut.png",
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "motorcycle": "motorcycle_left.png",
    "rocket": "rocket.jpg",
    "camera": "camera.png",
}
# These import NVIDIA's packages, for which tests put others in place.
_GPU_MODULES = """cuda backend ort_cuda trt_log trt_builder trt_executor verify engines kernels
resizer""".split()


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must run on a Jetson, which lacks the PyTorch that other tests import."""
    is_other = collection_path.name.startswith("test_") and collection_path.name != "test_gpu.py"
    return (is_other and config.option.markexpr == "gpu") or None


@pytest.fixture(scope="session")
def photos():
    """The photographs that come with scikit-image."""
    folder = Path(importlib.util.find_spec("skimage").origin).parent / "data"
    return {name: folder / file for name, file in _PHOTOS.items()}


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return export_named(MODELS["small"], tmp_path_factory.mktemp("small") / "bundle")


@pytest.fixture(scope="session", params=MODELS)
def each_bundle(request, tmp_path_factory):
    """Of each built-in model."""
    if request.param == "small":
        return request.getfixturevalue("bundle")
    return export_named(MODELS[request.param], tmp_path_factory.mktemp(request.param) / "bundle")


@pytest.fixture(scope="session")
def captioner(bundle):
    return Captioner.load(bundle.folder, device="cpu")


@pytest.fixture(scope="session")
def exact_captioner(bundle):
    return Captioner.load(bundle.folder, device="cpu", precision="fp32")


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    """Its files are links to the shared bundle's: unlink one before writing to it."""
    return shutil.copytree(bundle.folder, tmp_path / "copy", copy_function=os.link)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CWATR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def swap_module(monkeypatch):
    """Put an object in a module's place, and have cwatr's GPU modules imported anew."""

    def forget():
        for name in _GPU_MODULES:
            sys.modules.pop(f"cwatr.runtime.engines.gpu.{name}", None)

    forget()
    yield lambda name, module: monkeypatch.setitem(sys.modules, name, module)
    forget()
