"""From a caller's array to a PIL image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.runtime.pictures.limits import RefusedError, check_size


def from_array(array: NDArray[Any]) -> Image.Image:
    if array.dtype != np.uint8:
        raise RefusedError(f"expected uint8 values from 0 to 255, got {array.dtype}")
    if array.ndim not in (2, 3) or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise RefusedError(
            f"expected shape (height, width, 3) with channels last, got {array.shape}"
        )
    check_size(array.shape[1], array.shape[0])
    if array.shape[2:] == (3,) and array[..., ::-1].flags.c_contiguous:  # OpenCV's, turned round
        return Image.frombytes("RGB", array.shape[1::-1], array[..., ::-1].data, "raw", "BGR")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
