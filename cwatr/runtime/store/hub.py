"""Pretrained weights, from their publisher. This is cwatr's only use of the network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.excerpts import WEIGHT_FILE, excerpt
from cwatr.runtime.store.files import file_sha256

# Mirrors set years here to mean "wait", which overflows the HTTP library's wait for a connection.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)


def published_weights(source: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    return load_file(published_file(source))


def published_file(source: Mapping[str, Any]) -> Path:
    """`source` gives the `repository`, its `revision`, the `file` and that file's `sha256`.

    With a `prefix`, only the tensors whose names start with it are fetched. They come without
    the prefix, and `sha256` is that of their bytes in the file.
    """
    repository, fetch = source["repository"], excerpt if source.get("prefix") else _whole_file
    for again in (False, True):  # a damaged copy is fetched once more
        try:
            file = fetch(source, again)
        except Exception as error:  # the client raises its own, the HTTP library's and the OS's
            raise ModelError(
                f"cannot download {repository} from {constants.ENDPOINT} "
                f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). "
                "For an offline machine, run `cwatr export --out DIR` on one that is online "
                "(with --names, if you use any), copy DIR over, and pass it as the model."
            ) from error
        if file:
            return file
    raise ModelError(f"the download of {repository} does not match its checksum: try again later")


def _whole_file(source: Mapping[str, Any], again: bool) -> Path | None:
    """None if it is damaged."""
    repository, revision = source["repository"], source["revision"]
    name = source.get("file", WEIGHT_FILE)
    file = Path(hf_hub_download(repository, name, revision=revision, force_download=again))
    return file if file_sha256(file) == source["sha256"] else None
