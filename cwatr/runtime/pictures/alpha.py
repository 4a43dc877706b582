"""Lay a transparent picture on a background that leaves it visible."""

import numpy as np
from PIL import Image

_SAMPLE = (96, 96)
_LIGHT, _MOST_LIGHT = 224, 0.4  # a grey level, and the share of what is drawn that may reach it


def flattened(colour: Image.Image, alpha: Image.Image) -> Image.Image:
    """On white, unless much of it is white: then on a grey that shows black lines too."""
    least, most = alpha.getextrema()
    if least == 255:
        return colour
    grey = np.asarray(colour.resize(_SAMPLE, Image.Resampling.NEAREST).convert("L"))
    if most == 0 and np.ptp(grey):  # screen grabbers leave an unused fourth channel at zero
        return colour
    weight = np.asarray(alpha.resize(_SAMPLE, Image.Resampling.NEAREST))
    is_light = weight[grey >= _LIGHT].sum() > _MOST_LIGHT * weight.sum()
    result = Image.new("RGB", colour.size, "grey" if is_light else "white")
    result.paste(colour, mask=alpha)
    return result
