"""Where a caller's array lies, on the host or on a GPU. Nothing here reads a pixel."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.pictures.limits import RefusedError, check_size

_DLPACK_ON_GPU = (2, 13)  # its codes for CUDA's device memory and managed memory
_DLPACK_UINT8 = [1, 8, 1, 0]  # unsigned, 8 bits, one lane
_DEFAULT_STREAM = 1


class SupportsDlpack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class SupportsCudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


GpuArray = SupportsDlpack | SupportsCudaArray


class Strided(NamedTuple):
    address: int  # of the first pixel's red
    size: tuple[int, int]  # width, height
    strides: tuple[int, int, int]  # bytes to the next row, column and channel
    owner: object  # keeps the memory alive
    written_on: int | None = None  # a stream that may not have finished with it


class _DlTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_on_gpu(picture: object) -> bool:
    if hasattr(picture, "__dlpack_device__") and not isinstance(picture, np.ndarray):
        return picture.__dlpack_device__()[0] in _DLPACK_ON_GPU
    return hasattr(picture, "__cuda_array_interface__")


def of_host_array(array: NDArray[np.uint8]) -> Strided:
    return _strided(array.ctypes.data, array.shape, array.strides, array)


def of_gpu_array(array: Any, stream: int) -> Strided:
    """For reading on `stream`. DLPack comes first, as only there PyTorch waits for its writes."""
    if hasattr(array, "__dlpack__"):
        capsule = array.__dlpack__(stream=stream)  # left unconsumed, so it frees its own tensor
        tensor = _DlTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        _need_bytes([*tensor.dtype] == _DLPACK_UINT8)
        strides = tensor.strides[: tensor.ndim] if tensor.strides else None
        address = (tensor.data or 0) + tensor.byte_offset
        return _strided(address, tensor.shape[: tensor.ndim], strides, capsule)
    fields = array.__cuda_array_interface__
    _need_bytes(fields["typestr"][1:] == "u1")
    found = _strided(fields["data"][0], fields["shape"], fields.get("strides"), array)
    return found._replace(written_on=fields.get("stream", _DEFAULT_STREAM))


def _need_bytes(has_bytes: bool) -> None:
    if not has_bytes:
        raise RefusedError("expected uint8 values from 0 to 255")


def _strided(
    address: int, shape: Sequence[int], strides: Sequence[int] | None, owner: object
) -> Strided:
    shape = tuple(shape)
    if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        remedy = ": pass frame[..., :3]" if shape[2:] == (4,) else ""
        raise RefusedError(
            f"expected shape (height, width, 3) with channels last, got {shape}{remedy}"
        )
    check_size(shape[1], shape[0])
    strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    channel = strides[2] if shape[2:] == (3,) else 0  # grey is read three times
    return Strided(address, (shape[1], shape[0]), (strides[0], strides[1], channel), owner)
