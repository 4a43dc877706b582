"""Compare what a GPU computes with ONNX Runtime on the CPU, graph by graph."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cwatr.runtime.decoding.search import DEFAULT_BEAMS
from cwatr.runtime.engines.backend import NEXT
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.gpu.backend import Executor
from cwatr.runtime.engines.gpu.cuda import Arena, Replayed
from cwatr.runtime.engines.sessions import NumpySession
from cwatr.runtime.engines.traces import Call, each_difference, record, second_worst
from cwatr.runtime.errors import DeviceError, InaccurateError
from cwatr.runtime.pictures.reading import probe_pictures
from cwatr.runtime.store.bundle import GRAPHS, Bundle
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import digest

# In INT8 a last-bit difference moves a value by a whole step, and the layers compound that.
TOLERANCES = {"fp32": 0.01, "mixed": 0.1, "fp16": 0.1, "int8": 0.35}
_PICTURES = 3


def verify_once(bundle: Bundle, executor: Executor, precision: str, platform: str) -> None:
    """At batch size 1, unless the cache says that this `platform` has passed."""
    passed = (
        cache_folder() / "verified" / digest([bundle.manifest["checksum"], precision, platform])
    )
    if not passed.exists():
        verify(bundle, executor, precision, [1])
        with suppress(OSError):  # a read-only cache only costs the time again
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()


def verify(
    bundle: Bundle, executor: Executor, precision: str, batch_sizes: Sequence[int] = ()
) -> dict[str, float]:
    """Each graph's error, by default over all batch sizes. Raises if one is too large."""
    files = bundle.graphs("int8" if precision == "int8" else "fp32")
    try:
        cpu = CpuBackend(files, default_threads())
    except DeviceError:  # TensorRT itself needs no ONNX Runtime
        cpu = CpuBackend(files, 1, NumpySession)
    traces = [record(bundle, cpu, pixels) for pixels in probe_pictures(_PICTURES, bundle.side)]
    # Rows of a batch share their position, so all take the latest step that each has reached.
    shortest = min(map(len, traces))
    calls = [{call.graph: call for call in trace[:shortest]} for trace in traces]
    errors = {}
    for graph in GRAPHS:
        examples = [each[graph] for each in calls]
        error = max(
            second_worst(_errors(bundle, executor, examples, batch))
            for batch in batch_sizes or executor.batch_sizes
        )
        if error > TOLERANCES[precision]:
            remedy = "mixed or fp32" if precision != "fp32" else "fp32 on another device"
            raise InaccurateError(
                f"the {graph} graph in {precision} differs from the CPU's result by {error:.2g} "
                f"(at most {TOLERANCES[precision]}): use the precision {remedy}"
            )
        errors[graph] = error
    return errors


def _errors(
    bundle: Bundle, executor: Executor, examples: Sequence[Call], batch: int
) -> list[float]:
    """Each example's worst error, having been in every row of the batch."""
    graph, stream = examples[0].graph, executor.stream
    inputs, outputs = (
        Arena(stream, bundle.layout(graph, side, batch, DEFAULT_BEAMS), pinned=True)
        for side in ("inputs", "outputs")
    )
    bound = executor.bind(graph, batch, DEFAULT_BEAMS, inputs.addresses | outputs.addresses)
    launch = Replayed(graph, stream, [bound])
    errors = np.zeros(len(examples))
    for shift in range(len(examples)):  # so also on other inputs than were captured
        chosen = (np.arange(batch) + shift) % len(examples)
        rows = [examples[index] for index in chosen.tolist()]
        for name, host in inputs.host.items():
            is_shared = len(host) == len(rows[0].inputs[name])  # the position, or the given names
            host[:] = np.concatenate([row.inputs[name] for row in rows[: 1 if is_shared else None]])
        inputs.upload()
        launch()
        outputs.download()
        stream.synchronize()
        found = {name.removeprefix(NEXT): host for name, host in outputs.host.items()}
        expected = {name: np.concatenate([row.outputs[name] for row in rows]) for name in found}
        np.maximum.at(errors, chosen, each_difference(bundle, expected, found))
    return [*map(float, errors)]
