"""SigLIP 2's text tower, which places a text among the pictures' embeddings.

It runs once for each name, so plain NumPy is fast enough, and it holds one layer at a time.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer
from tqdm import tqdm

from cwatr.runtime.store.hub import published_file
from cwatr.runtime.text.encoding import encoder

Floats = NDArray[np.float32]

_SOURCE = {
    "repository": "google/siglip2-base-patch16-224",
    "revision": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}
_WEIGHTS = {
    "prefix": "text_model.",
    "sha256": "3603bc231e76de98d0788015815ef63dc1e893dea80c742c1b8e5e7565a5ff5a",
}
_TOKENIZER = {
    "file": "tokenizer.json",
    "sha256": "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
}
_LENGTH = 64  # the tower reads its last position, so a text must be padded as in its training
_LAYERS, _HEADS, WIDTH = 12, 12, 768
_BATCH = 16


def embed_texts(texts: Sequence[str]) -> Floats:
    """[texts, WIDTH], of unit length. The first call downloads 1.2 GB."""
    if not texts:
        return np.empty((0, WIDTH), np.float32)
    tokenizer, file = _tower()
    tokens = np.zeros((len(texts), _LENGTH), np.int64)
    for row, text in zip(tokens, texts, strict=True):
        *words, end = (token for token in tokenizer.encode(text.lower()).ids if token)
        row[: len(words) + 1] = [*words[: _LENGTH - 1], end]
    starts = tqdm(range(0, len(texts), _BATCH), desc="texts", unit="batch", delay=3)
    with safe_open(file, "numpy") as weights:
        found = np.concatenate([_forward(tokens[i : i + _BATCH], weights) for i in starts])
    unit: Floats = found / np.linalg.norm(found, axis=1, keepdims=True)
    return unit


@cache
def _tower() -> tuple[Any, str]:
    tokenizer = Tokenizer.from_file(str(published_file(_SOURCE | _TOKENIZER)))
    return encoder(tokenizer), str(published_file(_SOURCE | _WEIGHTS))


def _forward(tokens: NDArray[np.int64], weights: Any) -> Floats:
    def linear(x: Floats, name: str) -> Any:
        weight, bias = (weights.get_tensor(f"{name}.{part}") for part in ("weight", "bias"))
        return (x.reshape(-1, x.shape[-1]) @ weight.T + bias).reshape(*x.shape[:-1], -1)

    def norm(x: Floats, name: str) -> Any:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * weights.get_tensor(f"{name}.weight") + weights.get_tensor(f"{name}.bias")

    table = weights.get_slice("embeddings.token_embedding.weight")  # 786 MB, so only its rows
    x = np.stack([table[token : token + 1] for token in tokens.ravel().tolist()])
    x = x.reshape(*tokens.shape, -1) + weights.get_tensor("embeddings.position_embedding.weight")
    for layer in (f"encoder.layers.{depth}" for depth in range(_LAYERS)):
        normed = norm(x, f"{layer}.layer_norm1")
        query, key, value = (
            linear(normed, f"{layer}.self_attn.{part}_proj")
            .reshape(*tokens.shape, _HEADS, -1)
            .swapaxes(1, 2)
            for part in "qkv"
        )
        scores = query @ key.swapaxes(2, 3) * query.shape[-1] ** -0.5
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ value / shares.sum(-1, keepdims=True)).swapaxes(1, 2).reshape(x.shape)
        x = x + linear(mixed, f"{layer}.self_attn.out_proj")
        hidden = linear(norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
        gate = np.tanh(0.7978845608 * hidden * (1 + 0.044715 * hidden * hidden))  # of GELU
        x = x + linear(0.5 * hidden * (1 + gate), f"{layer}.mlp.fc2")
    last: Floats = linear(norm(x[:, -1], "final_layer_norm"), "head")
    return last
