"""File-to-caption time of cwatr and its peers, in turns on the same pictures and cores.

    python benchmarks/speed.py PICTURES... [--count 20] [--all] [--llama MODEL TOWER]

Needs the `dev` extra. Run it on an otherwise idle machine.
"""

import argparse
import statistics
import sys
import time

import torch
from peers import PEERS
from roofline import least_milliseconds
from smolvlm import SmolVlm, SmolVlmInt8, SmolVlmLlama
from tabulate import tabulate

from cwatr import Captioner
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.store.registry import MODELS
from cwatr.training.engine.devices import in_bfloat16


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--all", action="store_true", help="also the peers with random weights")
    parser.add_argument("--llama", nargs=2, metavar="GGUF", help="SmolVLM and its vision tower")
    options = parser.parse_args()
    found = [path for path in expand(options.pictures) if isinstance(path, str)]
    paths = found[:: max(1, len(found) // options.count)][: options.count]

    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch.set_flush_denormal(True)  # random weights must not slow a peer down
    ours = {name: Captioner.load(name, device="cpu") for name in MODELS}
    systems = {name: captioner.caption for name, captioner in ours.items()}
    systems["SmolVLM-256M, transformers, FP32"] = SmolVlm(torch.float32)
    best = torch.bfloat16 if in_bfloat16(on_cpu=True) else torch.float32
    if best == torch.bfloat16:
        systems["SmolVLM-256M, transformers, bfloat16"] = SmolVlm(best)
    systems["SmolVLM-256M, vision tower in ONNX Runtime INT8"] = SmolVlmInt8(best, found[-2:])
    if options.llama:
        systems["SmolVLM-256M, llama.cpp"] = SmolVlmLlama(*options.llama)
    systems |= {name: make() for name, make in PEERS.items() if options.all}
    times = {name: [] for name in systems}
    for path in [paths[0], *paths]:  # the first round warms all up
        for name, caption in systems.items():
            time.sleep(0.05)  # the threads of the one before stop spinning
            start = time.perf_counter()
            said = caption(path)
            times[name].append((time.perf_counter() - start) * 1e3)
            print(f"{name}: {getattr(said, 'text', said)}", file=sys.stderr)
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    rows = [(name, ms, *(ms / medians[x] for x in ours)) for name, ms in medians.items()]
    headers = ("System", "Median (ms)", *(f"Times {name}'s" for name in ours))
    print(tabulate(rows, headers, "github", ".1f"))
    for name, captioner in ours.items() if options.all else ():
        print(f"\n{name}:\n{tabulate(least_milliseconds(captioner.bundle, paths[0]).items())}")


if __name__ == "__main__":
    main()
