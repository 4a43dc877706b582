"""What a camera makes of a still scene. The steadiness benchmark uses these too."""

import numpy as np
from PIL import Image


def noisy(picture, count, seed=0, deviation=6):
    pixels = np.asarray(picture)
    # Drawing new noise for each frame would take longer than the model does.
    noise = np.random.default_rng(seed).normal(0, deviation, pixels.size + 997 * count).round()
    noise = noise.astype(np.int16)
    for start in range(0, 997 * count, 997):
        grain = noise[start : start + pixels.size].reshape(pixels.shape)
        yield (pixels + grain).clip(0, 255).astype(np.uint8)


def shaking(picture, count, seed=0):
    """By up to 2% of the width each way, and 1 degree."""
    random = np.random.default_rng(seed)
    margin = np.array(picture.size) * 0.05
    for pixels in noisy(picture, count, seed):
        shift = tuple(random.uniform(-0.02, 0.02, 2) * picture.width)
        moved = Image.fromarray(pixels).rotate(random.uniform(-1, 1), translate=shift)
        yield np.asarray(moved.crop((*margin.round(), *(picture.size - margin).round())))


def hunting(picture, count, seed=0):
    """Auto-exposure that swings between 0.7 and 1.3 times the brightness."""
    for number, pixels in enumerate(noisy(picture, count, seed)):
        gain = 1 + 0.3 * np.sin(number / 2)
        yield (np.arange(256) * gain).clip(0, 255).astype(np.uint8)[pixels]


def with_newcomer(picture, newcomer, left=0.55):
    """Pasted in at 40% of the picture's width and height."""
    both, (width, height) = picture.copy(), picture.size
    small = newcomer.resize((width * 2 // 5, height * 2 // 5))
    both.paste(small, (round(left * width), height // 2))
    return both
