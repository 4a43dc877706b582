"""Token merging (Bolya et al. 2023), as matrix products of fixed shapes.

Patches of sky or grass are much alike, so the tower's later layers need only one token for many.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Merging(nn.Module):
    spare: Tensor
    anchors: Tensor

    def __init__(self, grid: int, tokens: int) -> None:
        """A lattice of patches always stays, and so do those of the rest that it fits worst."""
        super().__init__()
        rows, columns = torch.arange(grid)[:, None], torch.arange(grid)
        anchored = ((columns + 2 * rows) % 4 == 0).flatten()
        self.count = tokens - int(anchored.sum())
        self.register_buffer("anchors", anchored.nonzero()[:, 0], persistent=False)
        self.register_buffer("spare", anchored * -4.0, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """[B, patches, width] -> [B, patches, tokens]: 1 where a patch joins a token."""
        x = F.layer_norm(x - x.mean(1, keepdim=True), x.shape[-1:]) * x.shape[-1] ** -0.5
        with torch.autocast(x.device.type, enabled=False):
            likeness = x.float() @ x.float().transpose(1, 2)
        anchored = likeness[:, :, self.anchors]
        own = (self.spare - anchored.amax(-1)).topk(self.count).indices[:, None]
        fits = torch.cat([anchored, likeness.gather(2, own.expand(-1, x.shape[1], -1))], dim=-1)
        places = torch.arange(fits.shape[-1], device=x.device)
        return (fits.topk(1).indices == places).float()
