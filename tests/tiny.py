"""Backbones that need no download, because tests put them in a hub cache of their own."""

import shutil
from contextlib import contextmanager
from unittest.mock import patch

from huggingface_hub import constants

REVISION = "0" * 40


@contextmanager
def published(weights, repository, hub, offline=True):
    """While it lasts, the folder `hub` is the hub's cache, and has that file for the repository."""
    snapshot = hub / f"models--{repository.replace('/', '--')}" / "snapshots" / REVISION
    snapshot.mkdir(parents=True, exist_ok=True)
    shutil.copy(weights, snapshot / "model.safetensors")
    with patch.multiple(constants, HF_HUB_CACHE=str(hub), HF_HUB_OFFLINE=offline):
        yield
