"""File-to-caption time of cwatr and its peers, in turns on the same pictures and cores.

    python benchmarks/speed.py PICTURES... [--count 20]

Needs the `dev` extra. Run it on an otherwise idle machine.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import torch
from peers import PEERS
from roofline import least_milliseconds
from tabulate import tabulate

from cwatr import Captioner
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.pictures.folders import expand


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--count", type=int, default=20)
    options = parser.parse_args()
    found = [path for path in expand(options.pictures) if isinstance(path, str)]
    paths = found[:: max(1, len(found) // options.count)][: options.count]

    torch.set_num_threads(default_threads())
    torch.set_grad_enabled(False)
    torch.set_flush_denormal(True)  # random weights must not slow a peer down
    captioner = Captioner.load(device="cpu")
    systems = {"cwatr": captioner.caption, "cwatr, greedy": partial(captioner.caption, beams=1)}
    systems |= {name: make() for name, make in PEERS.items()}
    times = {name: [] for name in systems}
    for number, path in enumerate([paths[0], *paths]):  # the first round warms all up
        print(f"picture {number} of {len(paths)}", file=sys.stderr)
        for name, caption in systems.items():
            time.sleep(0.05)  # the threads of the one before stop spinning
            start = time.perf_counter()
            caption(path)
            times[name].append((time.perf_counter() - start) * 1e3)
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    rows = [(name, round(ms), round(ms / medians["cwatr"], 1)) for name, ms in medians.items()]
    print(tabulate(rows, ("System", "Median (ms)", "Times cwatr's"), "github"), end="\n\n")
    print(tabulate(least_milliseconds(captioner.bundle, paths[0]).items(), tablefmt="github"))


if __name__ == "__main__":
    main()
