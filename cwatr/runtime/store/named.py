"""A model that ships in the package. Each precision of its graphs is derived at first use."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.bundle import GRAPHS, VARIANTS, Bundle, checked_graphs, describe
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.checkpoint import FORMAT
from cwatr.runtime.store.files import Format, sha256

PREPARED = Format("graphs", 1, "delete its folder")
_WEIGHTS = Path(__file__).parents[2] / "weights"
_RECIPE = sorted((Path(__file__).parents[1] / "build").glob("*.py"))
# The child must import what this process would, whatever lies in the working directory.
_CHILD = (
    "import sys; sys.path[:] = sys.argv[5:]; "
    "from cwatr.runtime.build.first_run import main; main(*sys.argv[1:5])"
)


@dataclass(frozen=True)
class NamedModel:
    """A checkpoint, its graph templates and their shapes, in `parent / name`."""

    name: str
    summary: str = ""
    parent: Path = _WEIGHTS

    @property
    def checkpoint(self) -> Path:
        return self.parent / self.name

    @property
    def templates(self) -> dict[str, Path]:
        return {graph: self.checkpoint / f"{graph}.template.onnx" for graph in GRAPHS}

    @property
    def shapes(self) -> Path:
        """What a manifest says of the templates, so that opening the model needs no onnx."""
        return self.checkpoint / "shapes.json"

    @property
    def version(self) -> str:
        """A checksum of all that shapes the graphs, so that an upgrade never meets stale ones."""
        sources = [self.checkpoint / FORMAT.manifest, *self.templates.values(), *_RECIPE]
        return sha256(b"".join(map(Path.read_bytes, sources)))[:16]

    @property
    def cache(self) -> Path:
        return cache_folder().absolute() / f"{self.name}-{self.version}"

    def bundle(self) -> "CachedBundle":
        """Writes and downloads nothing."""
        manifest = describe(FORMAT.read(self.checkpoint), json.loads(self.shapes.read_bytes()))
        cache = self.cache
        return CachedBundle(cache, manifest | {"checksum": cache.name.rpartition("-")[2]}, self)


@dataclass(frozen=True)
class CachedBundle(Bundle):
    """Each variant has a folder of its own, so adding one disturbs no running process."""

    model: NamedModel

    @property
    def variants(self) -> tuple[str, ...]:
        return VARIANTS

    def graphs(self, variant: str) -> dict[str, Path]:
        if variant not in (*VARIANTS, "mixed"):
            raise ModelError(f"{self.model.name} has no {variant} graphs: run `cwatr calibrate`")
        try:
            return prepared_graphs(self.folder, variant)  # no lock: a ready cache may be read-only
        except ModelError:
            pass
        self._prepare(variant)
        return prepared_graphs(self.folder, variant)

    def _prepare(self, variant: str) -> None:
        """In a child process, which takes the memory and the imports with it when it ends."""
        if getattr(sys, "frozen", False) or not sys.executable:  # no interpreter to start
            from cwatr.runtime.build.first_run import prepare

            return prepare(self.model, self.folder, variant)
        task = [self.model.parent, self.model.name, self.folder, variant, *sys.path]
        command, pipe = [sys.executable, "-c", _CHILD, *map(str, task)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as child:
            assert child.stdout and child.stdin  # noqa: PT018
            with child.stdin:  # closing it ends the child, also if this process is killed
                cause, status = child.stdout.read().decode(errors="replace"), child.wait()
        if status:
            ending = "was killed, perhaps for lack of memory" if status < 0 else "failed"
            raise ModelError(cause or f"the process that prepares {self.model.name} {ending}")


def prepared_graphs(cache: Path, variant: str) -> dict[str, Path]:
    """Raises ModelError if they are absent or damaged."""
    folder = cache / variant
    return checked_graphs(PREPARED, folder, PREPARED.read(folder), variant)
