"""The output folder: its manifest, and a job's claim on a share of it."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cwatr.batch.exports import write_coco_results, write_dataset_card
from cwatr.batch.migration import migrate_parts
from cwatr.batch.parts import STATE
from cwatr.batch.progress import Summary
from cwatr.batch.sidecars import Sidecars
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS
from cwatr.runtime.store.files import Format
from cwatr.runtime.store.registry import model_with_identity
from cwatr.runtime.store.staging import folder_lock

# The manifest is in the hidden folder, as table readers take every other file for data.
BATCH = Format("batch", 2, "restore that file, or choose another --out")


def stored_settings(out: Path) -> dict[str, Any] | None:
    """Those of the job in this folder, if there is one."""
    if not out.is_dir():
        return None
    with folder_lock(out):
        homes = (home for home in (out / STATE, out) if (home / BATCH.manifest).exists())
        return next((dict(BATCH.read(home)["settings"]) for home in homes), None)


@contextmanager
def claimed(out: Path, settings: Mapping[str, Any], rank: int, world_size: int) -> Iterator[None]:
    """The locks are the kernel's, so a killed job leaves none behind."""
    own = FileLock(out / STATE / f"rank-{rank}-of-{world_size}.lock", timeout=0)
    with folder_lock(out):
        if (stored := stored_settings(out)) is not None:
            _check_settings(out, stored, settings)
            migrate(out)
        elif any(not path.name.startswith(".") for path in out.iterdir()):
            raise UsageError(f"{out} holds other files: choose a new or empty folder")
        else:
            _write_manifest(out, settings)
        with _naming_other_job(out):
            _check_idle(out, but_of=world_size)
            own.acquire()
    try:
        yield
    finally:
        own.release()


def migrate(out: Path) -> None:
    """Bring the output of an earlier version of cwatr to today's format, if it is not there yet."""
    if (settings := stored_settings(out)) is None:
        raise UsageError(f"{out} is not the output of a batch job")
    with folder_lock(out):
        if not (out / BATCH.manifest).exists():
            return
        (out / STATE).mkdir(exist_ok=True)
        with _naming_other_job(out):
            _check_idle(out)
        is_txt = settings["format"] == "txt"
        migrate_parts(out, Sidecars(out, False, Summary()) if is_txt else None)
        if (out / "results.json").exists():
            write_coco_results(out)
        _write_manifest(out, settings)
        (out / BATCH.manifest).unlink()


def _write_manifest(out: Path, settings: Mapping[str, Any]) -> None:
    (out / STATE).mkdir(exist_ok=True)
    BATCH.write(out / STATE, {"settings": settings})
    if settings["format"] != "parquet":
        write_dataset_card(out)


def _check_idle(out: Path, but_of: int | None = None) -> None:
    """Jobs with another number of ranks than `but_of` have shares that overlap ours."""
    for path in (out / STATE).glob("rank-*.lock"):
        if not path.stem.endswith(f"-of-{but_of}"):
            with FileLock(path, timeout=0):
                pass


@contextmanager
def _naming_other_job(out: Path) -> Iterator[None]:
    try:
        yield
    except Timeout as error:
        other = Path(error.lock_file).stem.replace("-", " ")
        raise UsageError(
            f"another job ({other}) is writing to {out}: wait for it to end, or stop it"
        ) from error


def _check_settings(out: Path, stored: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    changed = [name for name in {**stored, **settings} if stored.get(name) != settings.get(name)]
    if changed:
        remedy = " and ".join(_as_before(name, stored.get(name)) for name in changed)
        raise UsageError(
            f"the job in {out} began with other settings. To resume it, run this {remedy}. "
            "To caption with the new settings, choose another --out"
        )


def _as_before(name: str, value: Any) -> str:
    """How to ask for the value that a setting had."""
    if name == "model":
        named = model_with_identity(value)
        return f"with --model {named.name if named else f'and the bundle of weights {value}'}"
    flag = (name in OPTIONS and OPTIONS[name].flag) or f"--{name.replace('_', '-')}"
    if value in (None, []) or value is False:
        return f"without {flag}"
    if value is True:
        return f"with {flag}"
    values = value if isinstance(value, list) else [value]
    return "with " + " ".join(f"{flag} {shlex.quote(str(each))}" for each in values)
