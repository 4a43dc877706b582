"""Join a checkpoint, the backbone's weights and graph templates into a bundle, without PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import onnx
from safetensors.numpy import save

from cwatr.runtime.build.fp16 import to_fp16
from cwatr.runtime.build.graphs import WEIGHT_PREFIX, fill
from cwatr.runtime.build.int8 import to_dynamic_int8
from cwatr.runtime.store.bundle import BUNDLE, Bundle, graph_file
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.files import sha256
from cwatr.runtime.store.staging import write_folder


def assemble(
    checkpoint: Checkpoint,
    templates: Mapping[str, onnx.ModelProto],
    out: Path,
    check: Callable[[Bundle], object] = lambda _: None,
) -> Bundle:
    def files() -> Iterator[tuple[str, bytes]]:
        weights = checkpoint.all_weights()
        for name, template in templates.items():
            graph = fill(template, weights)
            yield graph_file(name, "fp32"), graph.SerializeToString()
            yield graph_file(name, "fp16"), to_fp16(graph).SerializeToString()
            yield graph_file(name, "int8-cpu"), to_dynamic_int8(graph).SerializeToString()

    backbone = checkpoint.config["backbone"]
    notes = {note.key: note.value for note in templates["prefill"].metadata_props}
    description = {
        "preprocessing": {"side": backbone["grid"] * backbone["patch"], "resize": "stretch"},
        "max_tokens": checkpoint.config["decoder"]["max_tokens"],
        "context_tokens": int(notes["context_tokens"]),
        "graphs": {
            name: {"inputs": _signature(t.graph.input), "outputs": _signature(t.graph.output)}
            for name, t in templates.items()
        },
        "config": checkpoint.config,
        "weights": sha256(save(checkpoint.weights)),
        "provenance": checkpoint.provenance,
        "tuning": checkpoint.tuning,
        "vocabulary": checkpoint.vocabulary,
    }
    write_folder(out, BUNDLE, description, files(), lambda staged: check(Bundle.open(staged)))
    return Bundle.open(out)


def _signature(values: Iterable[onnx.ValueInfoProto]) -> dict[str, tuple[str, list[int | str]]]:
    return {
        value.name: (
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim],
        )
        for value in values
        if not value.name.startswith(WEIGHT_PREFIX)
    }
