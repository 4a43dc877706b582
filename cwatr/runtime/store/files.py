"""Stored files: whole or absent, versioned, and checked when read."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from cwatr.runtime.errors import ModelError


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_sha256(path: Path, start: int = 0) -> str:
    running = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        while block := file.read(1 << 20):
            running.update(block)
    return running.hexdigest()


def digest(content: object) -> str:
    """A checksum of JSON content, whatever its layout or line endings on disk."""
    return sha256(json.dumps(content, sort_keys=True).encode())


@contextmanager
def atomically(path: Path) -> Iterator[IO[bytes]]:
    """The file appears when it is whole. On a full disk nothing of it stays."""
    partial = path.with_name(f".{path.name[-200:]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with atomically(path) as file:
        file.write(data)


@dataclass(frozen=True)
class Format:
    """A kind of folder that a manifest, KIND.json, describes."""

    kind: str
    version: int
    remedy: str
    oldest: int = 1  # the earliest version that is still read

    @property
    def manifest(self) -> str:
        return f"{self.kind}.json"

    def write(self, folder: Path, content: Mapping[str, Any]) -> None:
        manifest = {**content, "format": f"cwatr-{self.kind}", "format_version": self.version}
        manifest["checksum"] = _checksum(manifest)
        text = json.dumps(manifest, separators=(",", ":"))  # indents would add half to a lexicon
        write_atomically(folder / self.manifest, f"{text}\n".encode())

    def read(self, folder: Path) -> dict[str, Any]:
        path = folder / self.manifest
        try:
            manifest = dict(json.loads(path.read_bytes()))
            if manifest["format_version"] > self.version:
                raise ModelError(
                    f"{folder} has {self.kind} format {manifest['format_version']}, and this "
                    f"cwatr reads up to {self.version}: upgrade cwatr"
                )
            if manifest["format_version"] < self.oldest:
                raise self.outdated(folder, manifest["format_version"])
            if manifest["checksum"] != _checksum(manifest):
                raise ValueError("its content does not match its checksum")
        except OSError as error:
            raise ModelError(
                f"{folder} is not a {self.kind} ({path.name}: {error.strerror}): {self.remedy}"
            ) from error
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is damaged ({error}): {self.remedy}") from error
        return manifest

    def outdated(self, folder: Path, version: int) -> ModelError:
        return ModelError(
            f"{folder} has {self.kind} format {version}, which this cwatr no longer reads: "
            "train the model again, or use it with cwatr 0.2.0"
        )

    def checked(self, folder: Path, manifest: Mapping[str, Any], name: str) -> Path:
        """The path of one of the manifest's files, once its checksum is found right."""
        path = folder / name
        try:
            checksum = file_sha256(path)
        except OSError as error:
            raise ModelError(f"cannot read {path} ({error.strerror}): {self.remedy}") from error
        if checksum != manifest["files"][name]:
            raise ModelError(f"{path} is damaged or belongs to another model: {self.remedy}")
        return path


def _checksum(manifest: Mapping[str, Any]) -> str:
    return digest({key: value for key, value in manifest.items() if key != "checksum"})
