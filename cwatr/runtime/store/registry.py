"""The models that ship in the package, and what a `model` argument refers to."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.bundle import BUNDLE, GRAPHS, Bundle
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import sha256

_WEIGHTS = Path(__file__).parents[2] / "weights"
_RECIPE = sorted((Path(__file__).parents[1] / "build").glob("*.py"))

T = TypeVar("T")


@dataclass(frozen=True)
class NamedModel:
    """A checkpoint and its graph templates, which become a bundle at first use."""

    name: str
    summary: str

    @property
    def checkpoint(self) -> Path:
        return _WEIGHTS / self.name

    @property
    def templates(self) -> dict[str, Path]:
        return {graph: self.checkpoint / f"{graph}.template.onnx" for graph in GRAPHS}

    @property
    def identity(self) -> str:
        """What `Bundle.identity` is for its bundles."""
        from cwatr.runtime.store.checkpoint import FORMAT, WEIGHTS

        return str(FORMAT.read(self.checkpoint)["files"][WEIGHTS])[:16]

    @property
    def cache(self) -> Path:
        """Named after all that shapes the bundle, so that an upgrade never meets a stale one."""
        sources = [self.checkpoint / "checkpoint.json", *self.templates.values(), *_RECIPE]
        version = sha256(b"".join(map(Path.read_bytes, sources)))[:16]
        return cache_folder() / f"{self.name}-{version}"

    def export(self, out: Path) -> Bundle:
        # Imported here: a warm start needs neither onnx nor the hub's client.
        import onnx

        from cwatr.runtime.build.assembly import assemble
        from cwatr.runtime.store.checkpoint import Checkpoint

        templates = {graph: onnx.load(path) for graph, path in self.templates.items()}
        return assemble(Checkpoint.read(self.checkpoint), templates, out)


MODELS = {
    model.name: model
    for model in [
        NamedModel("small", "everyday scenes, on the smallest machines"),
    ]
}
DEFAULT_MODEL = "small"

# A name, a folder, or None for the default. No folder can take the place of a `NamedModel`.
ModelSource = str | os.PathLike[str] | NamedModel | None


def resolve(model: ModelSource) -> NamedModel | Path:
    """A folder wins over a name. None stands for $CWATR_MODEL, or else the default model."""
    if model is None:
        model = os.environ.get("CWATR_MODEL") or MODELS[DEFAULT_MODEL]
    if isinstance(model, NamedModel):
        return model
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    if named := MODELS.get(os.fspath(model)):
        return named
    raise ModelError(f"{model} is neither a folder nor a model's name ({', '.join(MODELS)})")


def checkpoint_folder(model: ModelSource) -> Path:
    found = resolve(model)
    return found if isinstance(found, Path) else found.checkpoint


def model_with_identity(identity: str) -> NamedModel | None:
    """The named model whose bundles have this `Bundle.identity`. Nothing is prepared."""
    return next((model for model in MODELS.values() if model.identity == identity), None)


def with_bundle(model: ModelSource, use: Callable[[Bundle], T]) -> T:
    """Call `use` on a bundle. A named model is prepared first if it is absent or damaged."""
    found = resolve(model)
    if isinstance(found, Path):
        return use(Bundle.open(found))
    folder = found.cache
    try:
        return use(Bundle.open(folder))  # no lock: a ready cache may be read-only
    except ModelError:
        pass
    from cwatr.runtime.store.staging import folder_lock  # a warm start takes no lock

    try:
        with folder_lock(folder):
            if not _is_sound(folder):  # another process may have just finished it
                again = " again: it was damaged" if (folder / BUNDLE.manifest).exists() else ""
                print(f"cwatr: preparing {found.name} in {folder}{again}", file=sys.stderr)
                found.export(folder)
    except OSError as error:
        raise ModelError(
            f"cannot prepare {found.name} in {folder} ({error.strerror}): set CWATR_CACHE "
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
