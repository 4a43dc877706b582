"""Build one TensorRT engine, with calls that versions 10.3 to 11 have in common."""

from collections.abc import Sequence
from pathlib import Path

import tensorrt as trt

from cwatr.runtime.decoding.search import DEFAULT_BEAMS, MAX_BEAMS
from cwatr.runtime.engines.gpu.trt_log import LOGGER, succeeded
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.files import write_atomically


def build_engine(
    bundle: Bundle, graph: str, precision: str, batch_sizes: Sequence[int], timing_cache: Path
) -> bytes:
    """Profile i serves `batch_sizes[i]` pictures, with any number of beams."""
    builder, file = trt.Builder(LOGGER), bundle.graphs(precision)[graph]
    flag = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)  # its value changed in 11
    network = builder.create_network(flag)
    parser = trt.OnnxParser(network, LOGGER)
    succeeded(parser.parse_from_file(str(file)), f"parse {file.name}")

    config = builder.create_builder_config()
    if precision == "fp32" and hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)
    for batch in batch_sizes:
        profile = builder.create_optimization_profile()
        layouts = [bundle.layout(graph, "inputs", batch, n) for n in (1, DEFAULT_BEAMS, MAX_BEAMS)]
        for name in layouts[0]:
            least, usual, most = (trt.Dims(list(layout[name][1])) for layout in layouts)
            profile.set_shape(name, least, usual, most)
        config.add_optimization_profile(profile)
    for timings in (timing_cache.read_bytes() if timing_cache.exists() else b"", b""):
        cache = config.create_timing_cache(timings)
        if cache is not None and config.set_timing_cache(cache, False):
            break  # a damaged or foreign one gives way to an empty one

    engine = succeeded(builder.build_serialized_network(network, config), f"build {file.name}")
    if (learned := config.get_timing_cache()) is not None:
        write_atomically(timing_cache, bytes(learned.serialize()))
    return bytes(engine)
