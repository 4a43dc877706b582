"""Tiny models, for tests of logic. They need no download."""

from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from huggingface_hub import constants

RELEASED = Path(__file__).parent / "released" / "models"  # see its README
REVISION = "0" * 40


@contextmanager
def published(weights, repository, hub, offline=True):
    """While it lasts, the folder `hub` is the hub's cache, with that weight file in it."""
    snapshot = hub / f"models--{repository.replace('/', '--')}" / "snapshots" / REVISION
    snapshot.mkdir(parents=True, exist_ok=True)
    (snapshot / "model.safetensors").write_bytes(weights)
    with patch.multiple(constants, HF_HUB_CACHE=str(hub), HF_HUB_OFFLINE=offline):
        yield
