"""Trace a PyTorch module into a template: an ONNX graph that takes its weights as inputs."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import onnx
import onnx_ir
import onnxscript.optimizer
import torch
from torch import Tensor, nn
from torch.export import Dim

from cwatr.runtime.build.graphs import WEIGHT_PREFIX

OPSET = 19  # the newest in which FP16 Q/DQ is known to build with TensorRT 10
_IR_VERSION = 9


class _Method(nn.Module):
    def __init__(self, model: nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model = model
        self.call = partial(call)  # a module here would give its weights a second name

    def forward(self, *inputs: Tensor) -> object:
        return self.call(*inputs)


def trace(
    model: nn.Module,
    call: Callable[..., object],
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]],
) -> onnx.ModelProto:
    """Trace `call`, which computes with `model`. `axes` names each tensor's dynamic dimensions."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists absent torchvision ops
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Method(model, call).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=(tuple(dict.fromkeys(axes[n], Dim.DYNAMIC) for n in inputs),),
            opset_version=OPSET,
            optimize=False,  # it would fold the weights into constants without names
            verbose=False,
        )
    assert program is not None
    graph = program.model.graph
    for name in model.state_dict():
        if (weight := graph.initializers.pop(f"model.{name}", None)) is not None:
            weight.const_value, weight.name = None, WEIGHT_PREFIX + name
            graph.inputs.append(weight)
    onnxscript.optimizer.optimize(program.model)
    for value in [v for v in graph.inputs if v.name not in inputs and not v.uses()]:
        graph.inputs.remove(value)
    template = _stripped(onnx_ir.to_proto(program.model))
    for described in (*template.graph.input, *template.graph.output):
        for axis, name in axes.get(described.name, {}).items():
            described.type.tensor_type.shape.dim[axis].dim_param = name
    return template


def _stripped(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the exporter's notes, which hold stack traces and so the author's paths."""
    graph = model.graph
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        del part.metadata_props[:]
        part.ClearField("doc_string")
    model.ir_version = _IR_VERSION
    return model
