"""A view moves a picture's pixels and its boxes alike."""

import pytest
import torch

from cwatr.training.data.augmentation import Views


@pytest.mark.parametrize("seed", range(5))
def test_a_box_stays_around_its_pixels(seed):
    torch.manual_seed(seed)
    count, side = 16, 64
    low = torch.randint(40, (count, 2))
    corners = torch.cat([low, low + torch.randint(8, 24, (count, 2))], dim=1)
    pixels = torch.zeros(count, side, side, 3, dtype=torch.uint8)
    for picture, (x0, y0, x1, y1) in zip(pixels, corners, strict=True):
        picture[y0:y1, x0:x1] = 255
    views = Views.random(count, 0.6, 1.2)
    boxes, seen = views.of_boxes(corners / side, torch.arange(count))
    assert seen.any()
    assert (views.sizes[:, 0] < 0).any()
    for picture, box in zip(views.of_pixels(pixels)[seen], boxes[seen], strict=True):
        places = (picture[..., 0] > 160).nonzero().flip(1)
        assert (torch.cat([places.amin(0), places.amax(0) + 1]) - box * side).abs().max() < 1.5
