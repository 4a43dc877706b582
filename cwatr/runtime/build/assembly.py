"""Join a checkpoint, the backbone's weights and graph templates into a bundle, without PyTorch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from cwatr.runtime.build.fp16 import to_fp16
from cwatr.runtime.build.graphs import WEIGHT_PREFIX, fill, serialized
from cwatr.runtime.build.int8 import move_matrices, to_dynamic_int8
from cwatr.runtime.names.given import GivenNames
from cwatr.runtime.store.bundle import (
    BUNDLE,
    VARIANTS,
    Bundle,
    describe,
    graph_file,
    variant_of,
    weights_file,
)
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.staging import write_folder

Templates = Mapping[str, onnx.ModelProto]
_FROM_FP32: dict[str, Callable[[onnx.ModelProto], onnx.ModelProto]] = {
    "fp32": lambda graph: graph,
    "fp16": to_fp16,
    "int8-cpu": to_dynamic_int8,
}


def assemble(
    checkpoint: Checkpoint,
    templates: Templates,
    out: Path,
    check: Callable[[Bundle], object] = lambda _: None,
    names: Sequence[str] = (),
) -> Bundle:
    """The bundle will know `names` as if they were given at every load, with no download."""
    description = describe(checkpoint.manifest(), shapes_of(templates))
    if names:
        description |= GivenNames(Bundle(out, description), names).baked()
    files = graph_files(checkpoint, templates, VARIANTS)
    write_folder(out, BUNDLE, description, files, lambda staged: check(Bundle.open(staged)))
    return Bundle.open(out)


def graph_files(
    checkpoint: Checkpoint, templates: Templates, variants: Sequence[str]
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each file's name and content."""
    weights = checkpoint.all_weights()
    graphs = {name: fill(template, weights) for name, template in templates.items()}
    del weights  # a copy of the backbone less, while the variants are derived
    for name, graph in graphs.items():
        for variant in variants:
            derived = _FROM_FP32[variant_of(name, variant)](graph)
            if variant == "int8-cpu":
                beside = weights_file(name, variant)
                yield beside, move_matrices(derived, beside)
            yield graph_file(name, variant), serialized(derived)


def shapes_of(templates: Templates) -> dict[str, Any]:
    notes = {note.key: note.value for note in templates["prefill"].metadata_props}
    return {
        "context_tokens": int(notes["context_tokens"]),
        "graphs": {
            name: {"inputs": _signature(t.graph.input), "outputs": _signature(t.graph.output)}
            for name, t in templates.items()
        },
    }


def _signature(values: Iterable[onnx.ValueInfoProto]) -> dict[str, tuple[str, list[int | str]]]:
    return {
        value.name: (
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            [size.dim_param or size.dim_value for size in value.type.tensor_type.shape.dim],
        )
        for value in values
        if not value.name.startswith(WEIGHT_PREFIX)
    }
