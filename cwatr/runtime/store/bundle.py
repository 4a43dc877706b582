"""A bundle: a manifest and the ONNX graphs of one model, in several precisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cwatr.runtime.decoding.search import DEFAULT_BEAMS
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.checkpoint import WEIGHTS
from cwatr.runtime.store.files import Format, digest
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.threads import in_parallel

BUNDLE = Format(
    "bundle", 3, "copy the whole bundle again, or make it anew with `cwatr export`", oldest=2
)
GRAPHS = ("backbone", "detector", "attributes", "prefill", "step")
VARIANTS = ("fp32", "fp16", "int8-cpu")  # of every bundle; calibration adds "int8"
_LSTM_BEAMS = 5

Layout = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]  # each tensor's type and shape


def variant_of(graph: str, variant: str) -> str:
    if variant == "mixed":  # for TensorRT versions whose FP16 attention goes wrong
        return "fp32" if graph == "backbone" else "fp16"
    return variant


def graph_file(graph: str, variant: str) -> str:
    return f"{graph}.{variant_of(graph, variant)}.onnx"


def weights_file(graph: str, variant: str) -> str:
    """Of a graph that keeps its large matrices beside it."""
    return f"{graph}.{variant}.weights"


def checked_graphs(
    format_: Format, folder: Path, manifest: Mapping[str, Any], variant: str
) -> dict[str, Path]:
    """Each graph's file, checked: parts of two models would run and caption nonsense."""
    files = {graph: graph_file(graph, variant) for graph in GRAPHS}
    beside = (weights_file(graph, variant) for graph in GRAPHS)
    names = [*(name for name in beside if name in manifest["files"]), *files.values()]
    in_parallel(partial(format_.checked, folder, manifest), names, default_threads())
    return {graph: folder / name for graph, name in files.items()}


def describe(checkpoint: Mapping[str, Any], shapes: Mapping[str, Any]) -> dict[str, Any]:
    """A bundle's manifest but for its files, from a checkpoint's and the graphs' shapes."""
    config, backbone = checkpoint["config"], checkpoint["config"]["backbone"]
    return {
        "preprocessing": {"side": backbone["grid"] * backbone["patch"], "resize": "stretch"},
        "max_tokens": config["decoder"]["max_tokens"],
        **shapes,
        "config": config,
        "weights": checkpoint["files"][WEIGHTS],
        "provenance": checkpoint["provenance"],
        "tuning": checkpoint.get("tuning", {}),
        "vocabulary": checkpoint["vocabulary"],
    }


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        manifest = BUNDLE.read(folder)
        if "weights" not in manifest:  # calibrating a bundle of version 1 only renumbered it
            raise BUNDLE.outdated(folder, 1)
        return cls(folder, manifest)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary.from_json(self.manifest["vocabulary"])

    @property
    def identity(self) -> str:
        """Of the weights and baked names. Graphs differ in their last bits between machines."""
        weights, names = str(self.manifest["weights"]), self.manifest.get("names")
        return (digest([weights, names]) if names else weights)[:16]

    @property
    def side(self) -> int:
        return int(self.manifest["preprocessing"]["side"])

    @property
    def max_tokens(self) -> int:
        return int(self.manifest["max_tokens"])

    @property
    def beams(self) -> int:
        """The number that its decoder is meant for."""
        return _LSTM_BEAMS if self.manifest["config"]["lstm"]["members"] else DEFAULT_BEAMS

    @property
    def variants(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.split(".")[1] for name in self.manifest["files"]))

    def graphs(self, variant: str) -> dict[str, Path]:
        if not self.manifest["files"].keys() >= {graph_file(graph, variant) for graph in GRAPHS}:
            raise ModelError(f"{self.folder} has no {variant} graphs: {BUNDLE.remedy}")
        return checked_graphs(BUNDLE, self.folder, self.manifest, variant)

    def sizes(self, batch: int, beams: int) -> dict[str, int]:
        """The graphs' named dimensions."""
        slots = self.manifest["context_tokens"] + beams * self.max_tokens
        return {"batch": batch, "beams": beams, "slots": slots}

    def layout(self, graph: str, side: str, batch: int, beams: int) -> Layout:
        """A graph's "inputs" or "outputs", which are the same in every precision."""
        sizes = self.sizes(batch, beams)
        return {
            name: (np.dtype(dtype), tuple(sizes.get(size, size) for size in shape))
            for name, (dtype, shape) in self.manifest["graphs"][graph][side].items()
        }
