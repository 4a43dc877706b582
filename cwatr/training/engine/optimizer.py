"""Muon for hidden matrices and AdamW for the rest: runs are short, and Muon needs fewer steps."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_WIDEST = 768  # BERT's; making a wider step orthogonal would take a CPU many seconds


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal. PyTorch's own works in bfloat16, which most CPUs emulate."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        groups = [{"params": list(parameters)}]  # as a group, there may be none
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                update = _orthogonal(weight.grad.lerp(velocity, group["momentum"]))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                # This factor gives the update the size of AdamW's, so they share one rate.
                weight.sub_(update, alpha=group["lr"] * 0.2 * max(weight.shape) ** 0.5)


def _orthogonal(matrix: Tensor) -> Tensor:
    """(M Mᵀ)^(-1/2) M, damped so that directions of pure noise are not blown up."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-20)
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    whitening: Tensor = (vectors * (values.relu() + 1e-5).rsqrt()) @ vectors.T
    return whitening @ matrix


def optimizers(
    module: nn.Module, lr: float, weight_decay: float, bfloat16: bool = False
) -> list[torch.optim.Optimizer]:
    hidden = [
        layer.weight
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear) and not name.removesuffix(".linear").endswith("head")
        if 16 <= min(layer.weight.shape) <= _WIDEST
    ]
    rest = [p for p in module.parameters() if all(p is not weight for weight in hidden)]
    return [
        torch.optim.Muon(hidden, lr, weight_decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")
        if bfloat16
        else Muon(hidden, lr, weight_decay),
        torch.optim.AdamW(rest, lr * 2, betas=(0.9, 0.98), weight_decay=0, fused=True),
    ]
