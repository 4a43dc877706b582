"""Pretrained weights, from their publisher. This is cwatr's only use of the network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.files import sha256


def published_weights(source: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """`source` gives the `repository`, its `revision` and the weight file's `sha256`."""
    repository = source["repository"]
    for again in (False, True):  # a damaged copy in the hub's cache is fetched once more
        try:
            file = hf_hub_download(
                repository, "model.safetensors", revision=source["revision"], force_download=again
            )
        except Exception as error:  # the client raises its own, the HTTP library's and the OS's
            raise ModelError(
                f"cannot download {repository} from huggingface.co "
                f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). "
                "For an offline machine, run `cwatr export --out DIR` on one that is online, "
                "copy DIR over, and pass it as the model."
            ) from error
        data = Path(file).read_bytes()
        if sha256(data) == source["sha256"]:
            return load(data)
    raise ModelError(f"the download of {repository} does not match its checksum: try again later")
