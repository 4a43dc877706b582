"""Claim a share of an output folder: the same settings as before, and no other job on it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.files import Format
from cwatr.runtime.store.staging import check_destination, folder_lock

BATCH = Format("batch", 1, "restore that file, or choose another --out")
STATE = ".state"


@contextmanager
def claimed(out: Path, settings: Mapping[str, Any], rank: int, world_size: int) -> Iterator[None]:
    """The locks are the kernel's, so a killed job leaves none behind."""
    own = FileLock(out / STATE / f"rank-{rank}-of-{world_size}.lock", timeout=0)
    with folder_lock(out):
        check_destination(out, BATCH)
        if not (out / BATCH.manifest).exists():
            BATCH.write(out, {"settings": settings})
        stored = BATCH.read(out)["settings"]
        if changed := [
            f"{k} was {stored.get(k)!r}"
            for k in {**stored, **settings}
            if stored.get(k) != settings.get(k)
        ]:
            raise UsageError(
                f"{out} has other settings ({', '.join(changed)}): choose another --out"
            )
        (out / STATE).mkdir(exist_ok=True)
        try:
            for path in (out / STATE).glob("rank-*.lock"):
                if not path.stem.endswith(f"-of-{world_size}"):  # its share overlaps ours
                    with FileLock(path, timeout=0):
                        pass
            own.acquire()
        except Timeout as error:
            other = Path(error.lock_file).stem.replace("-", " ")
            raise UsageError(f"another job ({other}) is writing to {out}") from error
    try:
        yield
    finally:
        own.release()
