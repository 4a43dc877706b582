"""The models that ship in the package, and what a `model` argument refers to."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.named import NamedModel

MODELS = {
    model.name: model
    for model in [
        NamedModel("base", "about 10,000 things and places, and your own names"),
        NamedModel("small", "everyday scenes, on the smallest machines"),
    ]
}
DEFAULT_MODEL = "base"

# A name, a folder, or None for the default. No folder can take the place of a `NamedModel`.
ModelSource = str | os.PathLike[str] | NamedModel | None
T = TypeVar("T")


def find_model(model: ModelSource) -> NamedModel | Path:
    """A folder wins over a name. None stands for $CWATR_MODEL, or else the default model."""
    if model is None:
        model = os.environ.get("CWATR_MODEL") or MODELS[DEFAULT_MODEL]
    if isinstance(model, NamedModel):
        return model
    folder = Path(model).expanduser()
    owner = MODELS.get(folder.name.rpartition("-")[0])
    if owner and folder.absolute() == owner.cache:  # so that any `Bundle.folder` can be loaded
        return owner
    if folder.is_dir():
        return folder
    if named := MODELS.get(os.fspath(model)):
        return named
    raise ModelError(f"{model} is neither a folder nor a model's name ({', '.join(MODELS)})")


def checkpoint_folder(model: ModelSource) -> Path:
    found = find_model(model)
    return found if isinstance(found, Path) else found.checkpoint


def model_with_identity(identity: str) -> NamedModel | None:
    """The named model whose bundle has this `Bundle.identity`. Nothing is prepared."""
    return next((model for model in MODELS.values() if model.bundle().identity == identity), None)


def with_bundle(model: ModelSource, use: Callable[[Bundle], T]) -> T:
    """Call `use` on a bundle. A named model is prepared only when its graphs are asked for."""
    found = find_model(model)
    return use(Bundle.open(found) if isinstance(found, Path) else found.bundle())
