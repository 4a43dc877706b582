"""Spread work over forked processes, which share a model or a corpus without a copy."""

import gc
import os
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context, parent_process
from typing import Any

import torch

_adopted: list[Callable[..., Any]] = []  # in a worker


def pool_for(function: Callable[..., Any], workers: int) -> ProcessPoolExecutor:
    """In its workers, `call` stands for `function`, which need not be fit for pickling."""
    return ProcessPoolExecutor(workers, get_context("fork"), _adopt, (function,))


def call(*arguments: Any) -> Any:
    return _adopted[-1](*arguments)


def _adopt(function: Callable[..., Any]) -> None:
    _adopted.append(function)
    torch.set_num_threads(1)  # the parent's OpenMP threads are not here
    gc.freeze()  # or each collection would walk, and so copy, all of the parent's objects
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
