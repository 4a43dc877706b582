"""A checkpoint: our trained weights and their description, without the frozen backbone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from cwatr.runtime.store.files import Format, sha256, write_atomically

FORMAT = Format(
    "checkpoint", 3, "copy it again, or repeat the `cwatr train` command that wrote it", oldest=2
)
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    config: Mapping[str, Any]
    vocabulary: Mapping[str, Any]
    provenance: Mapping[str, Any]
    weights: dict[str, NDArray[Any]]
    tuning: Mapping[str, Any] = field(default_factory=dict)  # runtime constants for this model

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        manifest = FORMAT.read(folder)
        weights = load_file(FORMAT.checked(folder, manifest, WEIGHTS))
        config, vocabulary = manifest["config"], manifest["vocabulary"]
        return cls(config, vocabulary, manifest["provenance"], weights, manifest.get("tuning", {}))

    def manifest(self) -> dict[str, Any]:
        return {
            "config": self.config,
            "provenance": self.provenance,
            "tuning": self.tuning,
            "files": {WEIGHTS: sha256(save(self.weights))},
            "vocabulary": self.vocabulary,
        }

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / WEIGHTS, save(self.weights))
        FORMAT.write(folder, self.manifest())

    def all_weights(self) -> dict[str, NDArray[Any]]:
        """With the backbone's, which are downloaded if they are not cached."""
        from cwatr.runtime.store.hub import published_weights  # its client is slow to import

        backbone = published_weights(self.config["backbone"])
        return {f"backbone.{name}": value for name, value in backbone.items()} | self.weights
