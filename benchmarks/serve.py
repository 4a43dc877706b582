"""Measure `cwatr serve` with a load generator on loopback. Run it on an otherwise idle machine.

python benchmarks/serve.py PICTURES... [--model small] [--device cpu] [--seconds 5]
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import psutil
from tabulate import tabulate

from cwatr import Captioner
from cwatr.runtime.pictures.folders import expand

PICTURES, CLIENTS, ROUNDS = 48, 16, 3
PAUSE = 0.1  # after a refusal: a tenth of what Retry-After asks for


@contextmanager
def serving(command):
    environment = os.environ | {"CWATR_TOKEN": ""}
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            for line in server.stderr:
                print(line, end="", file=sys.stderr)
                if ready := re.search(r"ready at (\S+)", line):
                    yield server, ready[1]
                    return
            sys.exit("the server did not start")
        finally:
            if server.poll() is None:
                server.terminate()


class Load:
    """Posts pictures in turn, and counts how each request ends."""

    def __init__(self, session, pictures, expected):
        self.session, self.ends = session, Counter()
        self.turns = itertools.cycle(zip(pictures, expected, strict=True))

    async def post(self, picture, expected):
        try:
            async with self.session.post("/v1/caption", data=picture) as reply:
                record = await reply.json()
        except (aiohttp.ClientError, asyncio.TimeoutError):
            end = "unanswered"
        else:
            end = {200: "answered", 503: "refused"}.get(reply.status, "failed")
            self.ends["equal"] += record == expected
            self.ends["same text"] += record.get("text") == expected["text"]
        self.ends[end] += 1
        return end

    async def sustain(self, clients, seconds):
        """Pictures a second, until the last reply."""

        async def client():
            while time.perf_counter() < start + seconds:
                if await self.post(*next(self.turns)) != "answered":
                    await asyncio.sleep(PAUSE)

        before, start = self.ends["answered"], time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        return (self.ends["answered"] - before) / (time.perf_counter() - start)


async def lone(load, captioner, seconds):
    """The same bytes, captioned in this process and by the server in turns."""
    direct, served, end = [], [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        picture, expected = next(load.turns)
        start = time.perf_counter()
        captioner.caption(picture)
        direct.append((middle := time.perf_counter()) - start)
        await load.post(picture, expected)
        served.append(time.perf_counter() - middle)
    added = [b - a for a, b in zip(direct, served, strict=True)]
    names = "`caption` (ms)", "A lone request (ms)", "Added to it (ms)"
    medians = (round(statistics.median(each) * 1e3, 1) for each in (direct, served, added))
    return [*zip(names, medians, strict=True)]


async def throughput(load, captioner, pictures, seconds):
    def batch_rate(count):
        start = time.perf_counter()
        captioner.caption_batch([*itertools.islice(itertools.cycle(pictures), count)])
        return count / (time.perf_counter() - start)

    count = max(PICTURES, round(await load.sustain(CLIENTS, 1) * seconds))
    batch_rate(count // 3)  # it sets itself up for throughput
    rates = [(batch_rate(count), await load.sustain(CLIENTS, seconds)) for _ in range(ROUNDS)]
    direct, served = map(statistics.median, zip(*rates, strict=True))
    return [
        ("`caption_batch` (pictures/s)", round(direct, 1)),
        (f"{CLIENTS} clients (pictures/s)", round(served, 1)),
        ("Their share of it", f"{served / direct:.0%}"),
    ]


async def overload(load, server, seconds):
    before, samples = load.ends.copy(), []
    flood = asyncio.create_task(load.sustain(10 * CLIENTS, seconds))
    while not flood.done():
        samples.append(sum(each.memory_info().rss for each in [server, *server.children()]))
        await asyncio.wait([flood], timeout=0.25)
    quarters = (samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4] for n in range(4))
    ends = load.ends - before
    kinds = "answered", "refused", "failed", "unanswered"
    return [
        (f"{10 * CLIENTS} clients (pictures/s)", round(flood.result(), 1)),
        ("Their requests", ", ".join(f"{ends[kind]} {kind}" for kind in kinds)),
        ("Peak memory in each quarter (MB)", ", ".join(f"{max(x) / 1e6:.0f}" for x in quarters)),
    ]


async def measure(server, url, captioner, pictures, expected, seconds):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(60)
    async with aiohttp.ClientSession(url, connector=connector, timeout=timeout) as session:
        load = Load(session, pictures, expected)
        rows = await lone(load, captioner, seconds)
        rows += await throughput(load, captioner, pictures, seconds)
        rows += await overload(load, server, 2 * seconds)
    counts = "{equal} of {answered} ({same text} in their text)".format_map(load.ends)
    return [*rows, ("Replies equal to `cwatr caption`'s", counts)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pictures", nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=5, help="of each measurement")
    options = parser.parse_args()
    found = (path for path in expand(options.pictures) if isinstance(path, str))
    paths = [*itertools.islice(found, PICTURES)]
    captioner = Captioner.load(options.model, device=options.device)
    captioner.warm_up()

    def command(*arguments):
        model = ["--model", str(captioner.bundle.folder), "--device", options.device]
        return [sys.executable, "-m", "cwatr", *arguments, *model]

    lines = subprocess.check_output(command("caption", *paths, "--json")).splitlines()
    expected = [json.loads(line) | {"source": None} for line in lines]
    pictures = [Path(path).read_bytes() for path in paths]
    with serving(command("serve", "--port", "0")) as (server, url):
        rows = asyncio.run(measure(server, url, captioner, pictures, expected, options.seconds))
    print(tabulate(rows, ("Measure", options.model or "The default model"), "github"))


if __name__ == "__main__":
    main()
