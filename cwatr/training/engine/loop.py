"""The training loop that all stages share, and the state that lets it resume after a kill."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from tqdm import tqdm

from cwatr.runtime.errors import ModelError
from cwatr.runtime.store.files import write_atomically
from cwatr.training.engine.devices import (
    average,
    in_bfloat16,
    mixed_precision,
    processes,
    rank,
)
from cwatr.training.engine.optimizer import optimizers
from cwatr.training.recipe import Schedule

FORMAT_VERSION = 1
SAVE_EVERY_SECONDS = 30.0


@dataclass(frozen=True)
class Task:
    """How often to draw each item, and the parts of a batch's loss."""

    weights: NDArray[np.float64]
    losses: Callable[[NDArray[np.int64], np.random.Generator], Iterator[Tensor]]
    paces: Sequence[tuple[Tensor, Tensor]] = ()  # weights, and factors on their entries' steps


def fit(
    module: nn.Module,
    prepare: Callable[[], Task],
    schedule: Schedule,
    *,
    seed: int,
    file: Path,
    fingerprint: str,
) -> None:
    """Train `module`, going on from `file` if it exists. A finished stage is only loaded.

    A step's randomness depends on the seed and the step alone, so a resumed run ends with the
    weights of an unbroken one.
    """
    bfloat16 = in_bfloat16(schedule.cpu_bfloat16)
    steppers = optimizers(module, schedule.rate, schedule.weight_decay, bfloat16)
    done, finished = _load(file, module, steppers, fingerprint) if file.exists() else (0, False)
    average([torch.zeros(1)])  # every process has read the file before the first writes it
    if finished:
        return
    task = prepare()
    steps = max(math.ceil(schedule.epochs * len(task.weights) / schedule.batch), schedule.min_steps)
    batch = max(schedule.batch, 2 * processes())  # batch norm needs two items
    order = _order(task.weights, steps * batch, seed).reshape(steps, -1)
    rates = [(group, group["lr"]) for stepper in steppers for group in stepper.param_groups]
    saved, smoothed = time.monotonic(), 0.0
    module.train()
    bar = tqdm(
        desc=file.stem, initial=done, total=steps, unit="step", mininterval=1, disable=rank() > 0
    )
    with bar as progress:
        for step in range(done, steps):
            random = np.random.default_rng([seed, step, rank()])
            torch.manual_seed(int(random.integers(2**62)))
            for group, rate in rates:  # a short warm-up, a plateau, then a line down to zero
                group["lr"] = rate * min((step + 1) / (0.02 * steps), 1, (1 - step / steps) / 0.7)
            parts = task.losses(order[step, rank() :: processes()], random)
            loss = _backward(module, parts, bfloat16)
            if not math.isfinite(loss):
                raise ModelError(f"the {file.stem} loss is {loss} at step {step}")
            nn.utils.clip_grad_norm_(module.parameters(), 5.0)
            before = [weight.detach().clone() for weight, _ in task.paces]
            for stepper in steppers:
                stepper.step()
            for (weight, pace), earlier in zip(task.paces, before, strict=True):
                weight.detach().copy_(earlier.lerp(weight.detach(), pace))
            smoothed += (loss - smoothed) * max(0.02, 1 / (1 + step - done))
            progress.set_postfix(loss=f"{smoothed:.3f}", refresh=False)
            progress.update()
            if time.monotonic() - saved > SAVE_EVERY_SECONDS:
                _save(file, module, steppers, fingerprint, step + 1, finished=False)
                saved = time.monotonic()
    module.eval()
    average(module.buffers())  # each process has its own batch statistics
    _save(file, module, [], fingerprint, steps, finished=True)


def _backward(module: nn.Module, parts: Iterator[Tensor], cpu_bfloat16: bool) -> float:
    """Set the gradients, and give the loss; both are means over the processes."""
    module.zero_grad()
    loss = torch.zeros(1)
    while True:
        with mixed_precision(cpu_bfloat16):  # the forward pass alone
            part = next(parts, None)
        if part is None:
            break
        part.backward()
        loss += part.detach()
    if processes() > 1:  # another's share of the batch may have reached a weight that ours did not
        for weight in module.parameters():
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        average([loss, *(weight.grad for weight in module.parameters() if weight.grad is not None)])
    return loss.item()


def _order(weights: NDArray[np.float64], count: int, seed: int) -> NDArray[np.int64]:
    """Shuffled passes, in each of which an item comes up `weight` times on average."""
    random = np.random.default_rng(seed)
    passes: list[NDArray[np.int64]] = []
    while sum(map(len, passes)) < count:
        repeats = (weights + random.random(len(weights))).astype(np.int64)
        passes.append(random.permutation(np.repeat(np.arange(len(weights)), repeats)))
    return np.concatenate(passes)[:count]


def _save(
    file: Path,
    module: nn.Module,
    steppers: list[torch.optim.Optimizer],
    fingerprint: str,
    step: int,
    *,
    finished: bool,
) -> None:
    if rank():
        return
    tensors = {f"module/{name}": value for name, value in module.state_dict().items()}
    for number, stepper in enumerate(steppers):
        for index, state in stepper.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{name}": value for name, value in state.items()}
    notes = {"format": FORMAT_VERSION, "settings": fingerprint, "step": step, "finished": finished}
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, save(tensors, {name: str(note) for name, note in notes.items()}))


def _load(
    file: Path, module: nn.Module, steppers: list[torch.optim.Optimizer], fingerprint: str
) -> tuple[int, bool]:
    remedy = "delete it to train that stage anew, or choose another --out"
    try:
        with safe_open(file, "pt") as stored:
            notes = stored.metadata()
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(f"{file} is damaged ({error}): {remedy}") from error
    if notes["format"] != str(FORMAT_VERSION):
        raise ModelError(f"{file} was written by a newer cwatr: upgrade, or {remedy}")
    if notes["settings"] != fingerprint:
        raise ModelError(f"{file} was trained with other data or settings: {remedy}")
    module.load_state_dict({name: tensors.pop(f"module/{name}") for name in module.state_dict()})
    states = [stepper.state_dict() for stepper in steppers]
    for key, value in tensors.items():
        number, index, name = key.split("/")
        states[int(number)]["state"].setdefault(int(index), {})[name] = value
    for stepper, state in zip(steppers, states, strict=True):
        stepper.load_state_dict(state)
    return int(notes["step"]), notes["finished"] == "True"
