"""Quicker ways to a reduced copy of a large JPEG or HEIC. Each gives None if it does not apply."""

import io
import math
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import IO, Any

from PIL import Image
from pillow_heif import open_heif

from cwatr.runtime.engines.cores import usable_cores
from cwatr.runtime.pictures.deep import read_all
from cwatr.runtime.pictures.jpeg import (
    BASELINE,
    END,
    INTERVAL,
    JPEG,
    JPEG_END,
    SCAN,
    segments_of,
)
from cwatr.runtime.pictures.limits import own_pixel_limit

_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_LEAST_PIXELS, _MOST_BANDS = 3_000_000, 4

_Layers = list[tuple[int, ...]]  # each component's id, and its sampling across and down


def reduced_heif(image: Image.Image, stream: IO[bytes], at_least: int) -> Image.Image | None:
    """Rows are averaged in libheif's own buffer, which spares Pillow's copy of it."""
    if image.mode != "RGB" or min(image.size) < 2 * at_least:
        return None
    heif = open_heif(read_all(stream), remove_stride=False)
    pixels, (width, height) = heif.data, heif.size
    if heif.size != image.size:  # its header was wrong
        return None
    factor = min(width, height) // at_least
    rows = Image.frombuffer("L", (3 * width, height), pixels, "raw", "L", heif.stride, 1)
    fewer = rows.reduce((1, factor))
    small = Image.frombytes("RGB", (width, fewer.height), fewer.tobytes()).reduce((factor, 1))
    small.info = image.info
    return small


def reduced_jpeg(image: Any, stream: IO[bytes], size: tuple[int, int]) -> Image.Image | None:
    """The pixels that `image`, of that full size, would load after its `draft`."""
    scale = image.decoderconfig[0]
    if scale == 1 or size[0] * size[1] < _LEAST_PIXELS:
        return None
    if "progressive" in image.info:
        parts = _without_fine_scans(read_all(stream), image.layer) if scale == 8 else []
    else:
        parts = _bands(read_all(stream), image.layer, size)
    if not parts:
        return None
    with ThreadPoolExecutor(len(parts)) as threads:
        bands = [*threads.map(lambda part: _decoded(part, scale), parts)]
    whole, top = Image.new(image.mode, image.size), 0
    for band in bands:
        whole.paste(band, (0, top))
        top += band.height
    whole.info = image.info
    return whole


def _decoded(jpeg: bytes, scale: int) -> Image.Image:
    with own_pixel_limit():
        image = Image.open(io.BytesIO(jpeg), formats=["JPEG"])
    image.draft(None, (image.width // scale, image.height // scale))
    image.load()
    return image


def _without_fine_scans(jpeg: bytes, layers: _Layers) -> list[bytes]:
    """At an eighth of the size, a component of full resolution needs only its DC coefficients.

    Its first other scan stays, as libjpeg blurs a picture that has none.
    """
    full = {layer[0] for layer in layers if layer[1:3] == _largest_sampling(layers)}
    kept, seen = [JPEG], set[int]()
    for segment, following in pairwise(segments_of(jpeg)):
        head = jpeg[segment.start : segment.end]
        is_fine = segment.marker == SCAN and head[-3] > 0 and head[5] in full
        if not (is_fine and head[5] in seen):
            kept.append(jpeg[segment.start : following.start])
        if is_fine:
            seen.add(head[5])
        if following.marker == END:
            return [b"".join([*kept, JPEG_END])]
    return []


def _bands(jpeg: bytes, layers: _Layers, size: tuple[int, int]) -> list[bytes]:
    """A JPEG for each core. A scan can be split at restart markers, which many cameras write."""
    segments, heads = segments_of(jpeg), {}
    for segment in segments:
        heads[segment.marker] = segment
        if segment.marker == SCAN:
            break
    if not {BASELINE, INTERVAL, SCAN} <= heads.keys():
        return []
    frame, restart, scan = heads[BASELINE], heads[INTERVAL], heads[SCAN]
    after = next(segments, None)
    interval = int.from_bytes(jpeg[restart.start + 4 : restart.end], "big")  # in MCUs
    if not (interval and after and after.marker == END and jpeg[scan.start + 4] == len(layers)):
        return []
    across, down = (8 * x for x in _largest_sampling(layers)) if len(layers) > 1 else (8, 8)
    columns, rows = math.ceil(size[0] / across), math.ceil(size[1] / down)
    starts = [scan.end, *(x.end() for x in _RESTART.finditer(jpeg, scan.end, after.start))]
    if len(starts) != math.ceil(columns * rows / interval):
        return []
    # A band starts with a row of MCUs, and where the markers' numbers start again from 0.
    step, count = math.lcm(columns, 8 * interval) // columns, min(usable_cores(), _MOST_BANDS)
    tops = sorted({rows * band // count // step * step for band in range(count)})
    offsets = [*(starts[top * columns // interval] for top in tops), after.start + 2]
    heights = [b - a for a, b in pairwise([*(top * down for top in tops), size[1]])]
    before, behind = jpeg[: frame.start + 5], jpeg[frame.start + 7 : scan.end]
    return [
        b"".join([before, height.to_bytes(2, "big"), behind, jpeg[start : end - 2], JPEG_END])
        for height, (start, end) in zip(heights, pairwise(offsets), strict=True)
    ]


def _largest_sampling(layers: _Layers) -> tuple[int, int]:
    return max(layer[1] for layer in layers), max(layer[2] for layer in layers)
