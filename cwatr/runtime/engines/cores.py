"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MAX_THREADS = 8  # one picture's matrices are too small to keep more cores busy


def usable_cores() -> int:
    """Within its affinity and any container's quota. More threads would be throttled."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([allowed or 1, *map(math.floor, _quotas())]))


def default_threads() -> int:
    return min(usable_cores(), _MAX_THREADS)


def _quotas() -> Iterator[float]:
    """Of the process's control group and each one above it, in cgroup versions 2 and 1."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / each for each in (group, *group.parents)):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
                if quota > 0:
                    yield quota / period
