"""Derive a named model's graphs: one variant into the cache, or all into a bundle."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from cwatr.runtime.build.assembly import assemble, graph_files
from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.named import PREPARED, NamedModel, prepared_graphs
from cwatr.runtime.store.staging import folder_lock, write_folder


def export_named(model: NamedModel, out: Path, names: Sequence[str] = ()) -> Bundle:
    return assemble(Checkpoint.read(model.checkpoint), _templates(model), out, names=names)


def prepare(model: NamedModel, cache: Path, variant: str) -> None:
    folder = cache / variant
    try:
        with folder_lock(folder):
            with suppress(ModelError):  # another process may have just finished it
                prepared_graphs(cache, variant)
                return
            again = " again: it was damaged" if (folder / PREPARED.manifest).exists() else ""
            print(f"cwatr: preparing {model.name} in {folder}{again}", file=sys.stderr)
            files = graph_files(Checkpoint.read(model.checkpoint), _templates(model), [variant])
            write_folder(folder, PREPARED, {}, files, lambda _: None)
    except OSError as error:
        raise ModelError(
            f"cannot prepare {model.name} in {folder} ({error.strerror}): set CWATR_CACHE "
            "to a writable folder, or pass a bundle made by `cwatr export --out DIR`"
        ) from error


def main(parent: str, name: str, cache: str, variant: str) -> None:
    """`prepare` as a child process. It prints its error, and ends when its input is closed."""

    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        prepare(NamedModel(name, parent=Path(parent)), Path(cache), variant)
    except ModelError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(1)


def _templates(model: NamedModel) -> dict[str, onnx.ModelProto]:
    return {graph: onnx.load(path) for graph, path in model.templates.items()}
