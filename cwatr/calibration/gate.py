"""Measure the INT8 graphs against FP32, and hold them to the accuracy budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from cwatr.calibration.settings import FEATURE_ERRORS, Settings
from cwatr.data.samples import Sample
from cwatr.evaluation.captions import bleu
from cwatr.evaluation.report import predict, score
from cwatr.runtime.captioner import Captioner
from cwatr.runtime.engines.cpu import CpuBackend
from cwatr.runtime.engines.devices import Choice
from cwatr.runtime.engines.traces import difference
from cwatr.runtime.options import Controls, resolve
from cwatr.runtime.pipeline import Pipeline
from cwatr.runtime.store.bundle import Bundle


def measure(
    bundle: Bundle,
    held_out: Sequence[NDArray[np.uint8]],
    references: Sequence[Sample],
    threads: int,
) -> dict[str, float]:
    """The graphs that TensorRT will get are run on the CPU, which rounds where it would."""
    report: dict[str, float] = {}
    features, captions, controls = [], [], resolve(Controls, {"min_object_score": 0})
    for variant in ("fp32", "int8"):
        files = bundle.graphs(variant)
        report[f"{variant}_megabytes"] = round(
            sum(f.stat().st_size for f in files.values()) / 1e6, 1
        )
        backend = CpuBackend(files, threads)
        choice = Choice("cpu", variant, "calibration")
        captioner = Captioner(Pipeline(bundle, backend, controls), choice, threads)
        features.append([backend.graphs["backbone"]({"pixels": p[None]}) for p in held_out])
        results = captioner.caption_batch(tqdm(held_out, desc=variant, unit="picture"))
        captions.append([result.text.split() for result in results])
        if references:
            scores = score(predict(captioner, references), references)
            report |= {f"{variant}_{m}": scores[m] for m in ("cider", "ap50") if m in scores}
    exact, rounded = captions
    errors = [difference(bundle, *pair) for pair in zip(*features, strict=True)]
    return report | {
        "held_out_pictures": len(held_out),
        "feature_error": round(float(np.mean(errors)), 4),
        "same_captions": round(100 * float(np.mean(list(map(list.__eq__, exact, rounded)))), 1),
        "agreement": round(100 * bleu(rounded, [[words] for words in exact])[0], 1),
    }


def over_budget(report: Mapping[str, Any], settings: Settings, backbone: str) -> list[str]:
    faults, budget = [], settings.max_feature_error
    if budget is None:
        budget = FEATURE_ERRORS[backbone]
    if not report["feature_error"] <= budget:
        faults.append(f"feature error {report['feature_error']} > {budget}")
    if report["agreement"] < settings.min_agreement:
        faults.append(f"caption agreement {report['agreement']} < {settings.min_agreement}")
    for metric, most in (("cider", settings.max_cider_loss), ("ap50", settings.max_ap50_loss)):
        loss = round(report.get(f"fp32_{metric}", 0) - report.get(f"int8_{metric}", 0), 2)
        if loss > most:
            faults.append(f"{metric} loss {loss} > {most}")
    return faults
