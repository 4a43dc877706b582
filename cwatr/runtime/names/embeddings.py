"""Text embeddings of names: those that a bundle holds, then the cache's, then the text tower's."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import digest, write_atomically

FORMAT_VERSION = 1


def stored_embedding(bundle: Bundle, prompt: str) -> NDArray[np.float16] | None:
    """None if it would take the text tower."""
    if prompt in (baked := bundle.manifest.get("name_embeddings", {})):
        return np.array(baked[prompt], np.float16)
    with suppress(OSError, KeyError, SafetensorError):
        return load_file(_file(bundle, prompt))["embedding"]
    return None


def embeddings_of(bundle: Bundle, prompts: Sequence[str]) -> dict[str, NDArray[np.float16]]:
    """In FP16 from the start, so that the first run gives what later ones do."""
    found = {p: x for p in prompts if (x := stored_embedding(bundle, p)) is not None}
    if missing := [prompt for prompt in prompts if prompt not in found]:
        from filelock import FileLock  # most runs never need these imports

        from cwatr.runtime.names.text_tower import embed_texts

        found |= zip(missing, embed_texts(missing).astype(np.float16), strict=True)
        with suppress(OSError):  # a read-only cache costs only time
            (folder := _file(bundle, "").parent).mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                for prompt in missing:
                    write_atomically(_file(bundle, prompt), save({"embedding": found[prompt]}))
    return found


def _file(bundle: Bundle, prompt: str) -> Path:
    name = digest([bundle.manifest["config"]["backbone"]["revision"], prompt])[:32]
    return cache_folder() / f"names-v{FORMAT_VERSION}" / f"{name}.safetensors"
