"""How many workers a job has, and where. The GPUs are stand-ins whose work a CPU does."""

from collections import Counter

import pytest

from cwatr import DeviceError
from cwatr.batch import crew, process
from cwatr.batch.cluster import share_of
from cwatr.batch.worker import Ready
from cwatr.runtime.engines.devices import Choice
from tests.batches import InProcess, jpeg, pictures, write_files

pytest_plugins = ["tests.batches"]


@pytest.fixture
def machine(batch, out, tmp_path, monkeypatch):
    """Runs a job on two GPUs. Gives its summary, and the device and GPU of each start."""
    folder = write_files(tmp_path / "in", map(jpeg, range(2)))

    def run(cores, device_found, room=99, **options):
        started = []

        class OnGpu(InProcess):
            def __init__(self, place):
                gpu, setup = place.environment.get("CUDA_VISIBLE_DEVICES"), place.setup
                started.append((setup.options["device"], gpu))
                if len(started) > room:
                    raise DeviceError("cudaMalloc failed: out of memory")
                on_cpu = setup.options | {"device": "cpu", "precision": None, "threads": 1}
                super().__init__(place._replace(setup=setup._replace(options=on_cpu)))
                self.ready = Ready(Choice(device_found, "fp16", "a CPU build"), 32)

        monkeypatch.setattr(process, "Process", OnGpu)
        monkeypatch.setattr(crew, "visible_gpus", lambda _: ["3", "5"])
        monkeypatch.setattr(crew, "usable_cores", lambda: cores)
        summary = batch(folder, **{"device": "auto", "workers": None, "threads": None} | options)
        assert pictures(out, folder) == {"0.jpg": 0, "1.jpg": 1}
        return summary.workers, Counter(started)

    return run


@pytest.mark.parametrize(("cores", "each"), [(4, 2), (24, 3), (128, 4)])
def test_each_gpu_has_several_workers_on_the_device_that_the_first_found(machine, cores, each):
    starts = {("auto", "3"): 1, ("cuda", "3"): each - 1, ("cuda", "5"): each}
    assert machine(cores, "cuda") == (2 * each, starts)
    assert machine(cores, "cuda") == (0, {})  # nothing is left to do


def test_unusable_gpus_give_a_worker_for_each_core(machine, capsys):
    workers, starts = machine(24, "cpu")
    assert (workers, {*starts}) == (24, {("auto", "3"), ("cpu", None)})
    assert "running on the CPU (a CPU build)" in capsys.readouterr().err


def test_workers_that_gpu_memory_cannot_hold_are_left_out(machine):
    assert machine(8, "cuda", room=2, workers=3)[0] == 2


@pytest.mark.parametrize(
    ("nodes", "options", "actors", "share"),
    [
        ([{"CPU": 64, "GPU": 4}, {"CPU": 8}], {}, None, (16, 4, 0.25)),
        ([{"CPU": 12, "GPU": 1}, {"CPU": 64, "GPU": 2}], {}, None, (9, 4, 0.3333)),
        ([{"CPU": 2, "GPU": 2}], {}, None, (2, 1, 1)),
        ([{"CPU": 4, "GPU": 2}], {}, 9, (9, 0, 0.2)),
        ([{"CPU": 8, "GPU": 1}], {"device": "cpu"}, None, (8, 1, 0)),
        ([{"CPU": 2}, {"CPU": 4}, {}], {"threads": 16}, None, (1, 4, 0)),
    ],
)
def test_rays_actors_share_gpus_and_fit_on_the_nodes(nodes, options, actors, share):
    assert share_of(nodes, {"device": "auto"} | options, actors) == share
