"""The model that ships in the package, made into a bundle at first use."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.bundle import BUNDLE, GRAPHS, Bundle
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import sha256

CHECKPOINT = Path(__file__).parents[2] / "default"
TEMPLATES = {graph: CHECKPOINT / f"{graph}.template.onnx" for graph in GRAPHS}
_RECIPE = sorted((Path(__file__).parents[1] / "build").glob("*.py"))

T = TypeVar("T")


def write_default(out: Path) -> Bundle:
    # Imported here: a warm start needs neither onnx nor the hub's client.
    import onnx

    from cwatr.runtime.build.assembly import assemble
    from cwatr.runtime.store.checkpoint import Checkpoint

    templates = {graph: onnx.load(path) for graph, path in TEMPLATES.items()}
    return assemble(Checkpoint.read(CHECKPOINT), templates, out)


def default_folder() -> Path:
    """Named after all that shapes the bundle, so that an upgrade never meets a stale one."""
    sources = [CHECKPOINT / "checkpoint.json", *TEMPLATES.values(), *_RECIPE]
    return cache_folder() / f"default-{sha256(b''.join(map(Path.read_bytes, sources)))[:16]}"


def with_bundle(model: str | os.PathLike[str] | None, use: Callable[[Bundle], T]) -> T:
    """Call `use` on a bundle. The default one is prepared first if it is absent or damaged."""
    if model is not None:
        return use(Bundle.open(Path(model).expanduser()))
    folder = default_folder()
    try:
        return use(Bundle.open(folder))  # no lock: a ready cache may be read-only
    except ModelError:
        pass
    from cwatr.runtime.store.staging import folder_lock  # a warm start takes no lock

    try:
        with folder_lock(folder):
            if not _is_sound(folder):  # another process may have just finished it
                again = " again: it was damaged" if (folder / BUNDLE.manifest).exists() else ""
                print(f"cwatr: preparing the default model in {folder}{again}", file=sys.stderr)
                write_default(folder)
    except OSError as error:
        raise ModelError(
            f"cannot prepare the default model in {folder} ({error.strerror}): set CWATR_CACHE "
            "to a writable folder, or pass a bundle made by `cwatr export --out DIR`"
        ) from error
    return use(Bundle.open(folder))


def _is_sound(folder: Path) -> bool:
    try:
        manifest = BUNDLE.read(folder)
        for name in manifest["files"]:
            BUNDLE.checked(folder, manifest, name)
    except ModelError:
        return False
    return True
