"""Measure one backend in one precision."""

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from cwatr.bench import machine, timing
from cwatr.bench.energy import Meter
from cwatr.bench.machine import UNAVAILABLE
from cwatr.bench.sensors import nvml_gpu, power_sensor
from cwatr.data.samples import Sample
from cwatr.evaluation.report import predict, score
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.engines.gpu.requirements import require_gpu
from cwatr.runtime.errors import DataError, UsageError
from cwatr.runtime.options import Options
from cwatr.runtime.store.registry import find_model

_WARM_UP = 5
IDLE_SECONDS, LOADED_SECONDS = 3.0, 10.0  # NVML averages over about a second


@dataclass(frozen=True)
class Plan:
    count: int = 100
    tokens: int | None = None
    rate: float | None = None
    batch_sizes: Sequence[int] = ()


def measure(
    loading: Options, paths: Sequence[str], plan: Plan, references: Sequence[Sample]
) -> dict[str, Any]:
    with ExitStack() as stack:
        captioner = stack.enter_context(Captioner.load(**loading))
        if plan.tokens is not None and not 2 <= plan.tokens <= captioner.bundle.max_tokens:
            raise UsageError(f"--tokens goes from 2 to {captioner.bundle.max_tokens}")
        on_gpu = captioner.device != "cpu"
        gpu = stack.enter_context(nvml_gpu()) if on_gpu else None
        # A blank frame is answered without the model, and would flatter every figure.
        paths = paths[:: 1 + len(paths) // max(plan.count, *plan.batch_sizes, 1) // 2]
        if not (paths := [path for path in paths if not captioner.detect(path).reason]):
            raise DataError("every picture is blank: give photographs")
        files, request = itertools.cycle(paths), pipeline_of(captioner).request()
        run: dict[str, Any] = {
            "device": captioner.device,
            "precision": captioner.precision,
            "gpu": require_gpu() if on_gpu else None,
            "threads": captioner.threads,
            "beams": request.rules.beams,
            "detail": request.detail,
            "model": captioner.bundle.identity,
            "model_name": find_model(loading["model"]).name,
            "pictures": min(len(paths), plan.count),
            "fixed_tokens": plan.tokens,
        }
        timing.single_stream(captioner, files, _WARM_UP, plan.tokens)
        states = [machine.state(gpu)]
        run |= timing.single_stream(captioner, files, plan.count, plan.tokens)
        states.append(machine.state(gpu))
        run["power"] = _power(captioner, paths, on_gpu)
        states.append(machine.state(gpu))
        if plan.rate:
            run["paced"] = timing.paced(captioner, paths, plan.rate, plan.count)
        if plan.batch_sizes:
            run["batches"] = timing.batch_sweep(captioner, files, plan.batch_sizes)
            states.append(machine.state(gpu))
        run |= {name: states[-1][name] for name in ("clocks_mhz", "temperatures_c")}
        run["throttling"] = machine.throttling([*states])
        if references:
            run["quality"] = score(predict(captioner, references, min_object_score=0), references)
    chosen: Options = {**loading, "device": run["device"], "precision": run["precision"]}
    run["cold_start_ms"], peak = timing.cold_start(chosen, paths)
    return run | {"peak_resident_mb": peak or UNAVAILABLE}


def _power(captioner: Captioner, paths: Sequence[str], on_gpu: bool) -> dict[str, Any]:
    """In a pass of its own, as reading a sensor takes time from the captions."""
    names = ("sensor", "idle_watts", "watts", "joules_per_caption", "joules_above_idle")
    values: list[Any] = []
    with power_sensor(on_gpu) as sensor, closing(Meter(sensor)) as meter:
        if sensor:
            time.sleep(IDLE_SECONDS)  # clocks come down
            rested = time.perf_counter()
            time.sleep(IDLE_SECONDS)
            start, count = time.perf_counter(), 0
            for path in itertools.cycle(paths):
                captioner.caption(path)
                count, end = count + 1, time.perf_counter()
                if end - start > LOADED_SECONDS:
                    break
            idle, busy = meter.mean_watts(rested, start), meter.mean_watts(start, end)
            each = (end - start) / count
            above = (busy - idle) * each if busy is not None and idle is not None else None
            values = [sensor.name, idle, busy, busy and busy * each, above]
    rounded = (round(value, 4) if isinstance(value, float) else value for value in values)
    return {
        name: UNAVAILABLE if x is None else x for name, x in itertools.zip_longest(names, rounded)
    }
