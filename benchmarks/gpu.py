"""Latency and throughput on a GPU: `python benchmarks/gpu.py PICTURES --models base small`.

All is timed from decoded 640x480 frames on the host to results. The PyTorch rows run the same
layers under FP16 autocast for as many steps, with random weights, and without search or results.
"""

import argparse
import multiprocessing
import time
from collections import Counter
from dataclasses import replace
from itertools import islice
from statistics import mean, median

import numpy as np

from cwatr import Captioner
from cwatr.bench.timing import Stopwatch, camera_frames
from cwatr.runtime.captioner import pipeline_of
from cwatr.runtime.engines.gpu.requirements import require_gpu
from cwatr.runtime.pictures.folders import expand

PICTURES, ROUNDS = 256, 10  # a throughput run goes that often through that many


def loaded(options):
    frames = camera_frames([*islice(expand([options.pictures]), PICTURES)])
    captioners = [Captioner.load(model, device=options.device) for model in options.models]
    for captioner in captioners:
        captioner.caption_batch(frames)
    return frames, captioners


def work(options, barrier):
    frames, captioners = loaded(options)
    barrier.wait()
    for captioner in captioners:
        barrier.wait()
        captioner.caption_batch(frames * ROUNDS)
        barrier.wait()


def milliseconds(call, items):
    times = []
    for item in items:
        start = time.perf_counter()
        call(item)
        times.append(1e3 * (time.perf_counter() - start))
    return times


def stages(captioner, frames):
    """Milliseconds for each stage, with a wait after each, and the number of steps."""
    pipeline, watch = pipeline_of(captioner), Stopwatch()
    read = pipeline.resize(frames)
    watch("resize")
    pipeline.run(read, pipeline.request(), watch)
    watch("search")
    return {name: sum(laps) for name, laps in watch.laps.items()}, len(watch.laps["step"])


def in_pytorch(bundle, device="cuda"):
    """Functions of a frame and a number of steps: as the modules are, and with weights folded."""
    import torch
    from torch.fx.experimental.const_fold import split_const_subgraphs
    from torch.fx.experimental.proxy_tensor import make_fx

    from cwatr.export.graphs import walk
    from cwatr.models.config import ModelConfig
    from cwatr.models.open_model import new_model
    from cwatr.runtime.engines.backend import NEXT

    torch.set_grad_enabled(False)
    model = new_model(ModelConfig().changed(bundle.manifest["config"]), bundle.vocabulary).eval()
    graphs = [*walk(model, torch.zeros(1, bundle.side, bundle.side, 3, dtype=torch.uint8), 2)]
    model.to(device).requires_grad_(False)
    start = {name: x.to(device) for graph in graphs for name, x in graph.inputs.items()}

    def caption(graphs, frame, steps):
        pixels = torch.tensor(frame).to(device).permute(2, 0, 1)[None].float()
        pixels = torch.nn.functional.interpolate(
            pixels, bundle.side, mode="bilinear", antialias=True
        )
        tensors = start | {"pixels": pixels.permute(0, 2, 3, 1).byte()}
        for graph in [*graphs[:-1], *graphs[-1:] * steps]:
            outputs = graph.call(*(tensors[name] for name in graph.inputs))
            names = (name.removeprefix(NEXT) for name in graph.outputs)
            tensors |= dict(zip(names, outputs, strict=True))
            if graph.name == "step":
                tensors["candidates"].cpu()

    def in_half(graph):
        def call(*inputs):
            with torch.autocast(device, torch.float16):
                return [x.float() if x.is_floating_point() else x for x in graph.call(*inputs)]

        return replace(graph, call=call)

    def folded(graph):
        traced = make_fx(graph.call)(*(start[name] for name in graph.inputs))
        return replace(graph, call=split_const_subgraphs(traced, device_for_folded_attrs=device))

    eager = [*map(in_half, graphs)]
    forms = {"PyTorch": eager, "PyTorch, weights folded": [*map(folded, eager)]}
    for each in forms.values():
        caption(each, np.zeros((480, 640, 3), np.uint8), 2)
    return {name: lambda pair, each=each: caption(each, *pair) for name, each in forms.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures")
    parser.add_argument("--models", nargs="+", default=[None])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--pytorch", action="store_true")
    options, context = parser.parse_args(), multiprocessing.get_context("spawn")
    barrier = context.Barrier(options.workers + 1, timeout=600)
    for _ in range(options.workers):
        context.Process(target=work, args=(options, barrier), daemon=True).start()
    frames, captioners = loaded(options)
    steps = []
    for captioner in captioners:
        captioner.caption(frames[0])
        stages(captioner, frames[:128])
        steps.append([stages(captioner, [frame])[1] for frame in frames[:20]])
    barrier.wait()
    print(require_gpu())
    for captioner, model in zip(captioners, options.models, strict=True):
        print(f"{model}, {captioner.device}, {captioner.precision}")
        times = milliseconds(captioner.caption, frames)
        print(f"  batch 1: median {median(times):.2f} ms, p99 {np.percentile(times, 99):.2f} ms")
        for batches in ([[frame] for frame in frames[:50]], [frames[:128]] * 3):
            laps, counts = zip(*(stages(captioner, batch) for batch in batches), strict=True)
            total = sum(map(Counter, laps), Counter())
            parts = ", ".join(f"{name} {x / len(laps):.2f}" for name, x in total.items())
            print(f"  ms for {len(batches[0])}, with {mean(counts):.1f} steps: {parts}")
        (alone,) = milliseconds(captioner.caption_batch, [frames * ROUNDS])
        barrier.wait()
        (together,) = milliseconds(lambda _: barrier.wait(), [None])
        count = 1e3 * len(frames) * ROUNDS
        print(f"  one process: {count / alone:.0f} pictures a second")
        print(
            f"  {options.workers} processes: {options.workers * count / together:.0f}", flush=True
        )
    for captioner, counts in zip(captioners, steps, strict=True) if options.pytorch else ():
        for name, call in in_pytorch(captioner.bundle).items():
            times = milliseconds(call, zip(frames, counts, strict=False))
            model = options.models[captioners.index(captioner)]
            print(f"{model}, {name}, batch 1: median {median(times):.2f} ms", flush=True)


if __name__ == "__main__":
    main()
