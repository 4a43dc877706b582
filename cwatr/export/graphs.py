"""The five graphs of a bundle: what each computes, and the names that wire them together."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor

from cwatr.export.templates import trace
from cwatr.models import forking
from cwatr.models.model import Model
from cwatr.runtime.engines.backend import GIVEN, NEXT, STEP_OUTPUTS
from cwatr.runtime.engines.cores import usable_cores
from cwatr.runtime.text.vocabulary import END, START

_BEAMS = 3  # of the example; a size of 1 would be traced as a constant


@dataclass(frozen=True)
class Graph:
    name: str
    call: Callable[..., Sequence[Tensor]]
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


def walk(model: Model, pixels: Tensor, beams: int = _BEAMS) -> Iterator[Graph]:
    """Run the model on `pixels` graph by graph, up to the first word."""
    decoder, count = model.decoder, len(pixels)
    tensors = {
        "pixels": pixels,
        "tokens": torch.full((count, beams), START),
        "parents": torch.zeros(count, beams, dtype=torch.long),
        "position": torch.zeros(1, dtype=torch.long),
        "logit_bias": torch.zeros(count, len(model.vocabulary.words)),
        "forced": torch.full((count, beams), END),
        **(given := model.detector_inputs()),
    }

    def prefill(tokens: Tensor, attribute_scores: Tensor, *found: Tensor) -> list[Tensor]:
        return decoder.prefill(model.decoder_context(found, attribute_scores), tokens.shape[1])

    state = [f"state_{index}" for index in range(len(decoder.state_axes))]
    graphs: list[tuple[str, Callable[..., Sequence[Tensor]], Sequence[str], Sequence[str]]] = [
        ("backbone", lambda pixels: [model.backbone(pixels)], ["pixels"], ["features"]),
        ("detector", model.run_detector, ["features", "pixels", *given], model.detector_outputs),
        (
            "attributes",
            lambda *inputs: [model.attributes(*inputs)],
            ["regions", "pixels", "boxes", "labels"],
            ["attribute_scores"],
        ),
        ("prefill", prefill, ["tokens", "attribute_scores", *model.detector_outputs], state),
        (
            "step",
            decoder.step,
            ["tokens", "parents", "position", "logit_bias", "forced", *state],
            [*STEP_OUTPUTS, *(NEXT + name for name in state)],
        ),
    ]
    for name, call, input_names, output_names in graphs:
        inputs = {input_name: tensors[input_name] for input_name in input_names}
        with torch.no_grad():
            values = [value.contiguous() for value in call(*inputs.values())]
        outputs = dict(zip(output_names, values, strict=True))
        tensors |= outputs
        yield Graph(name, call, inputs, outputs)


def trace_all(
    model: Model, ready: Mapping[str, onnx.ModelProto] = {}
) -> dict[str, onnx.ModelProto]:
    """Each graph's template. Those that are `ready` are not traced again."""
    side = model.config.backbone.side
    example = torch.zeros(2, side, side, 3, dtype=torch.uint8)
    graphs = {graph.name: graph for graph in walk(model, example) if graph.name not in ready}

    def template(name: str) -> onnx.ModelProto:
        return _template(model, graphs[name])

    # A fork is unsafe on other systems, and the tracer may start CUDA, which a fork can break.
    if sys.platform != "linux" or torch.cuda.is_available():
        return {**ready, **{name: template(name) for name in graphs}}
    with forking.pool_for(template, min(usable_cores(), len(graphs))) as pool:
        return {**ready, **dict(zip(graphs, pool.map(forking.call, graphs), strict=True))}


def _template(model: Model, graph: Graph) -> onnx.ModelProto:
    axes = {name: _axes(name, model) for name in (*graph.inputs, *graph.outputs)}
    template = trace(model, graph.call, graph.inputs, list(graph.outputs), axes)
    if graph.name == "prefill":  # a GPU backend sizes its cache from this
        slots = graph.outputs["state_0"].shape[2] - _BEAMS * model.config.decoder.max_tokens
        slots = slots if "slots" in axes["state_0"].values() else 0
        template.metadata_props.add(key="context_tokens", value=str(slots))
    return template


def _axes(name: str, model: Model) -> dict[int, str]:
    name = name.removeprefix(NEXT)
    if name == "position" or name.startswith(GIVEN):
        return {}
    if name.startswith("state_"):
        return model.decoder.state_axes[int(name.removeprefix("state_"))]
    if name in ("tokens", "parents", "forced", *STEP_OUTPUTS):
        return {0: "batch", 1: "beams"}
    return {0: "batch"}
