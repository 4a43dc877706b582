"""Write a folder of files under one manifest, so that a kill or a failed check harms nothing."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.files import Format, atomically, file_sha256

_STAGING, _LOCK = ".staging", ".lock"


def folder_lock(folder: Path) -> FileLock:
    """Held by whoever writes to the folder. The holder may take it again."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / _LOCK, is_singleton=True)


def check_destination(folder: Path, format_: Format) -> None:
    """A folder may be new, empty, or hold an earlier copy of the same kind."""
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    ours = format_.manifest in present or _STAGING in present
    if not ours and any(not name.startswith(".") for name in present):
        raise UsageError(f"{folder} holds other files: choose a new or empty folder")


def write_folder(
    folder: Path,
    format_: Format,
    description: Mapping[str, Any],
    files: Iterable[tuple[str, bytes | Iterable[bytes]]],
    check: Callable[[Path], object],
) -> None:
    """Write aside, `check` what was written, then move it in with the manifest last."""
    staging = folder / _STAGING
    with folder_lock(folder):
        shutil.rmtree(staging, ignore_errors=True)  # left by a writer that was killed
        staging.mkdir()
        try:
            checksums = {}
            for name, data in files:
                with atomically(staging / name) as file:
                    file.writelines([data] if isinstance(data, bytes) else data)
                checksums[name] = file_sha256(staging / name)
            format_.write(staging, {**description, "files": checksums})
            check(staging)
            for name in (*checksums, format_.manifest):
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging)
