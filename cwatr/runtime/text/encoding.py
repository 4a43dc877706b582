"""From text to tokens, with the `tokenizers` library."""

from typing import Any


def encoder(tokenizer: Any) -> Any:
    """What has `encode`. Version 1 compiles it, but transformers still installs the one before."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
