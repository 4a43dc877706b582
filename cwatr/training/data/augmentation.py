"""New views of cached pictures. The backbone must see each anew, so this is work for a GPU."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_LEAST_SEEN = 0.3  # of a box's area; with less in view it is no longer an object


class Views(NamedTuple):
    """Each view's window on its picture, in fractions of it. A mirror has a negative width."""

    centres: Tensor  # [B, 2]
    sizes: Tensor

    @classmethod
    def random(cls, count: int, least: float, most: float) -> "Views":
        """With sides between `least` and `most`. Above 1, the picture gets a grey margin."""
        shares = 0.75 * torch.rand(count, 1) + 0.25 * torch.rand(count, 2)
        sizes = least * (most / least) ** shares
        centres = 0.5 + (torch.rand(count, 2) - 0.5) * (1 - sizes)
        sizes[:, 0] *= 2 * torch.randint(2, (count,)) - 1
        return cls(centres, sizes)

    def of_pixels(self, pixels: Tensor) -> Tensor:
        """uint8 [B, side, side, 3], in and out."""
        image = pixels.permute(0, 3, 1, 2).float() - 128
        windows = torch.cat([self.sizes.diag_embed(), 2 * self.centres[..., None] - 1], dim=2)
        with torch.autocast(pixels.device.type, enabled=False):
            grid = F.affine_grid(windows, list(image.shape), align_corners=False)
            seen = F.grid_sample(image, grid, "bicubic", align_corners=False)
        return (seen + 128.5).clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    def of_boxes(self, boxes: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes [N, 4] of the pictures `owners` [N], as the views show them, and which they do."""
        corners = (boxes.view(-1, 2, 2) - self.centres[owners, None]) / self.sizes[owners, None]
        low, high = (corners + 0.5).aminmax(dim=1)
        whole = (high - low).prod(1)
        low, high = low.clamp(0, 1), high.clamp(0, 1)
        return torch.cat([low, high], dim=1), (high - low).prod(1) > _LEAST_SEEN * whole
