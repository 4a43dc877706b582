"""Resize arrays on the GPU, to the frames that `read_frame` makes on the CPU."""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.gpu.cuda import Arena, Stream, is_reachable, wait_for
from cwatr.runtime.engines.gpu.kernels import Kernels
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.blank import GRID
from cwatr.runtime.pictures.limits import RefusedError
from cwatr.runtime.pictures.reading import REDUCING_GAP, Frame
from cwatr.runtime.pictures.strided import Strided, is_on_gpu, of_gpu_array, of_host_array

SOURCE = Path(__file__).with_name("resize.cu")
_BYTE = np.dtype(np.uint8)
_LARGEST_UPLOAD = 3840 * 2160 * 3  # the CPU shrinks a larger array sooner than it is sent
_SLOTS, _THREADS = 16, 256


def weights(length: int, side: int, is_box: bool) -> tuple[int, NDArray[np.int32]]:
    """For one axis, the `factor` and the `table` of resize.cu: bilinear, or block means."""
    factor = 1 if is_box else max(1, int(length / side / REDUCING_GAP))
    scale = float(np.float32(length / factor)) / side
    centres, stretch = (np.arange(side)[:, None] + 0.5) * scale, max(scale, 1)
    radius = stretch / 2 if is_box else stretch
    first = np.maximum((centres - radius + 0.5).astype(int), 0)
    end = np.minimum((centres + radius + 0.5).astype(int), -(-length // factor))
    places = first + np.arange((end - first).max())
    offsets = (places - centres + 0.5) * (1 / stretch)
    shape = (offsets > -0.5) & (offsets <= 0.5) if is_box else np.maximum(1 - abs(offsets), 0)
    shares = shape * (places < end)
    fixed = shares / shares.sum(axis=1, keepdims=True) * 2**22 + 0.5
    return factor, np.hstack([first, fixed]).astype(np.int32)


class Resizer:
    """It has a stream of its own, so it works beside the model."""

    def __init__(self, side: int) -> None:
        self._side, self._stream, self._lock = side, Stream(), threading.Lock()
        self._kernels = Kernels(SOURCE.read_text(encoding="utf-8"), self._stream)
        self._squares, self._blocks = (
            Arena(self._stream, {"": (_BYTE, (_SLOTS, n, n, 3))}, pinned=True) for n in (side, GRID)
        )
        self._source = Arena(self._stream, {"": (_BYTE, (1,))}, pinned=False)
        self._axis = lru_cache(64)(partial(_uploaded_weights, self._stream))

    @staticmethod
    def takes(picture: object) -> bool:
        if isinstance(picture, np.ndarray):
            is_rgb = picture.dtype == _BYTE and picture.shape[2:] == (3,)
            return is_rgb and 0 < picture.size <= _LARGEST_UPLOAD
        return is_on_gpu(picture)

    def __call__(self, pictures: Sequence[Any]) -> list[Frame | PictureError]:
        frames: list[Frame | PictureError] = []
        for start in range(0, len(pictures), _SLOTS):
            with self._lock:
                frames += self._resize(pictures[start : start + _SLOTS])
        return frames

    def _resize(self, pictures: Sequence[Any]) -> list[Frame | PictureError]:
        side, count, squares = self._side, len(pictures), self._squares.addresses[""]
        sources: list[Strided | PictureError] = []
        try:
            for slot, picture in enumerate(pictures):
                sources.append(source := self._on_device(picture))
                if isinstance(source, Strided):
                    self._launch(source, squares + slot * side * side * 3, side)
            self._squares.download(count * side * side * 3)
            resized = Strided(squares, (side, side), (side * 3, 3, 1), None)
            self._launch(resized, self._blocks.addresses[""], GRID, count, is_box=True)
            self._blocks.download()
        finally:
            self._stream.synchronize()  # after which the caller may change its arrays
        pixels, blocks = (each.host[""][:count].copy() for each in (self._squares, self._blocks))
        return [
            Frame(pixels[slot], x.size, None, blocks[slot]) if isinstance(x, Strided) else x
            for slot, x in enumerate(sources)
        ]

    def _on_device(self, picture: Any) -> Strided | PictureError:
        if isinstance(picture, np.ndarray):
            return self._uploaded(picture)
        try:
            source = of_gpu_array(picture, self._stream.handle)
            if not is_reachable(source.address):
                raise RefusedError("it is not on the GPU that the model runs on")
        except Exception as error:  # each library has its own for what it cannot export
            return PictureError(f"<{type(picture).__name__}>", str(error))
        if source.written_on:
            wait_for(source.written_on)
        return source

    def _uploaded(self, array: NDArray[np.uint8]) -> Strided:
        is_turned = array[..., ::-1].flags.c_contiguous  # OpenCV's BGR, viewed as RGB
        source = of_host_array(array if is_turned else np.ascontiguousarray(array))
        if self._source.size < array.size:
            self._source = Arena(self._stream, {"": (_BYTE, (array.size,))}, pinned=False)
        self._source.upload_from(source.address - 2 * is_turned, array.size)
        return source._replace(address=self._source.addresses[""] + 2 * is_turned)

    def _launch(
        self, source: Strided, target: int, side: int, count: int = 1, is_box: bool = False
    ) -> None:
        job = [source.address, target, side, source.strides[2]]
        for length, stride in zip(source.size[::-1], source.strides[:2], strict=True):
            factor, taps, table = self._axis(length, side, is_box)
            job += [length, stride, factor, taps, table.addresses[""]]
        self._kernels.launch("resize", (-(-side * side * 3 // _THREADS), count), _THREADS, job)


def _uploaded_weights(
    stream: Stream, length: int, side: int, is_box: bool
) -> tuple[int, int, Arena]:
    factor, table = weights(length, side, is_box)
    arena = Arena(stream, {"": (table.dtype, table.shape)}, pinned=False)
    arena.upload_from(table.ctypes.data, table.nbytes)
    return factor, table.shape[1] - 1, arena
