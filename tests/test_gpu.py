"""On a real NVIDIA GPU: `pytest -m gpu`. The first run builds engines, which takes minutes."""

import numpy as np
import pytest

from cwatr import Captioner, DeviceError
from cwatr.runtime.engines.gpu import requirements

pytestmark = pytest.mark.gpu
NEEDS = {"tensorrt": requirements.require_tensorrt, "cuda": requirements.require_cuda}


@pytest.fixture
def cache():
    """The user's own cache, so that engines are built once."""


@pytest.fixture(params=NEEDS)
def device(request):
    requirements.require_gpu()  # no GPU at all is a failure; one missing backend is not
    try:
        NEEDS[request.param]()
    except DeviceError as error:
        pytest.skip(str(error))
    return request.param


@pytest.mark.parametrize("precision", ["fp32", "mixed", "fp16"])
def test_every_graphs_outputs_agree_with_the_cpu(bundle, device, precision):
    from cwatr.runtime.engines.devices import engines_for
    from cwatr.runtime.engines.gpu.ort_cuda import OrtCudaExecutor
    from cwatr.runtime.engines.gpu.verify import TOLERANCES, verify

    if device == "cuda":
        executor = OrtCudaExecutor(bundle, precision)
    else:
        executor = engines_for(bundle, precision).load_or_build()
    assert max(verify(bundle, executor, precision).values()) <= TOLERANCES[precision]


@pytest.mark.parametrize(("precision", "may_differ"), [("fp32", 0), ("fp16", 1)])
def test_captions_agree_with_fp32(bundle, exact_captioner, photos, device, precision, may_differ):
    captioner = Captioner.load(bundle.folder, device=device, precision=precision)
    expected = [result.text for result in exact_captioner.caption_batch(photos.values())]
    alone = list(map(captioner.caption, photos.values()))
    for results in (alone, captioner.caption_batch(photos.values())):
        assert sum(r.text != text for r, text in zip(results, expected, strict=True)) <= may_differ
        assert np.isfinite([result.score for result in results]).all()


def test_memory_is_flat(bundle, photos, device):
    from cwatr.runtime.engines.gpu.cuda import used_memory

    captioner = Captioner.load(bundle.folder, device=device)
    used = []
    for _ in range(2):
        for path in list(photos.values()) * 50:
            captioner.caption(path)
        used.append(used_memory())
    assert used[1] - used[0] < 64e6  # the figure covers other programs too, and on a Jetson all RAM
