"""From a bundle and some pictures to a bundle with calibrated INT8 graphs. Needs no PyTorch."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from tqdm import tqdm

from cwatr.calibration.activations import Activations, observe
from cwatr.calibration.gate import measure, over_budget
from cwatr.calibration.quantize import clipping_range, only, quantize
from cwatr.calibration.sensitivity import most_sensitive, output_error
from cwatr.calibration.settings import FEWEST_PICTURES, Settings
from cwatr.calibration.smoothing import smooth
from cwatr.data.samples import Sample, find_pictures
from cwatr.runtime.build.fp16 import to_fp16
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.traces import Call, record
from cwatr.runtime.errors import CwatrError, DataError, PictureError
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.pictures.reading import Picture, read_frame
from cwatr.runtime.store.bundle import BUNDLE, VARIANTS, Bundle, graph_file, weights_file
from cwatr.runtime.store.staging import write_folder

_SENSITIVITY_PICTURES = 4


class BudgetError(CwatrError):
    """INT8 would cost more accuracy than the settings allow."""

    def __init__(self, faults: Sequence[str], report: Mapping[str, Any]) -> None:
        super().__init__(
            f"INT8 is over the accuracy budget ({', '.join(faults)}), so no bundle was written: "
            "give more pictures, another --method or a larger --float-share, or stay with fp16"
        )
        self.report = report


def calibrate(
    bundle: Bundle,
    pictures: Sequence[Picture],
    out: Path,
    settings: Settings,
    references: Sequence[Sample] = (),
) -> dict[str, Any]:
    """Write `bundle` with INT8 graphs added to `out`, and give the report."""
    find_pictures(references)
    frames = _read_evenly(pictures, bundle.side, settings.pictures)
    held_out, fitted = frames[::4], [pixels for i, pixels in enumerate(frames) if i % 4]
    # A range is never exceeded by the pictures that set it, so others show what a layer suffers.
    count = min(_SENSITIVITY_PICTURES, len(fitted) // 3)
    probes, fitted = fitted[:count], fitted[count:]
    threads, files = default_threads(), bundle.graphs("fp32")
    models = {graph: onnx.load(file) for graph, file in files.items()}
    progress = tqdm(fitted, desc="activations", unit="picture")
    seen = observe(bundle, models, progress, len(fitted), threads)
    exact = CpuBackend(files, threads)
    calls = [call for pixels in probes for call in record(bundle, exact, pixels)]

    report: dict[str, Any] = {"method": settings.method, "pictures": len(fitted)}
    sensitivities, new_files = {}, {}
    for graph, model in models.items():
        own_calls = [call for call in calls if call.graph == graph]
        quantized, errors, spared = _quantize(
            bundle, graph, model, seen.pop(graph), own_calls, settings
        )
        new_files[graph_file(graph, "int8")] = to_fp16(quantized).SerializeToString()
        report[f"{graph}_int8_layers"] = f"{len(errors) - len(spared)} of {len(errors)}"
        sensitivities[graph] = {"errors": errors, "in_float": spared}

    def contents() -> Iterator[tuple[str, bytes]]:
        for variant in VARIANTS:
            for graph, file in bundle.graphs(variant).items():
                both = file, file.with_name(weights_file(graph, variant))
                yield from ((each.name, each.read_bytes()) for each in both if each.exists())
        yield from new_files.items()

    def check(staged: Path) -> None:
        candidate = Bundle.open(staged)
        report.update(measure(candidate, held_out, references, threads))
        backbone = bundle.manifest["config"]["backbone"].get("kind", "dinov2")
        if faults := over_budget(report, settings, backbone):
            raise BudgetError(faults, report)
        notes = {"settings": asdict(settings), "report": report, "layers": sensitivities}
        BUNDLE.write(staged, {**candidate.manifest, "calibration": notes})

    write_folder(out, BUNDLE, bundle.manifest, contents(), check)
    return report


def _quantize(
    bundle: Bundle,
    graph: str,
    model: onnx.ModelProto,
    seen: Mapping[str, Activations],
    calls: Sequence[Call],
    settings: Settings,
) -> tuple[onnx.ModelProto, dict[str, float], list[str]]:
    """The Q/DQ graph, each layer's error when it alone is INT8, and the layers left in float."""
    smoothed, activations = smooth(model, seen)
    ranges = {layer: clipping_range(each, settings.method) for layer, each in activations.items()}
    quantized = quantize(smoothed, ranges)
    errors = {
        layer: output_error(bundle, only([layer], quantized, smoothed), calls, default_threads())
        for layer in tqdm(ranges, desc=f"{graph} sensitivity", unit="layer")
    }
    spared = most_sensitive(errors, settings.layer_error, settings.float_share)
    return only(ranges.keys() - spared, quantized, smoothed), errors, spared


def _read_evenly(pictures: Sequence[Picture], side: int, most: int) -> list[NDArray[np.uint8]]:
    """A seeded random choice, because neighbours in a folder tend to show the same scene."""
    items = list(expand(pictures))
    frames = []
    for index in np.random.default_rng(0).permutation(len(items)):
        try:
            if isinstance(item := items[index], PictureError):
                raise item
            frames.append(read_frame(item, side).pixels)
        except PictureError as error:
            print(f"cwatr: skipped {error}", file=sys.stderr)
        if len(frames) == most:
            break
    if len(frames) < FEWEST_PICTURES:
        raise DataError(f"calibration needs {FEWEST_PICTURES} pictures or more, not {len(frames)}")
    return frames
