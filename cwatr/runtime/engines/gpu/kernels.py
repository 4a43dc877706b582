"""Compile CUDA C for this GPU with NVRTC, and launch it."""

import weakref
from collections.abc import Sequence

import numpy as np
from cuda.bindings import driver, nvrtc

from cwatr.runtime.engines.gpu.cuda import Stream, architecture
from cwatr.runtime.errors import DeviceError


def compiled(source: str, target: str) -> bytes:
    """Machine code for a `target` such as "sm_87". This needs no GPU."""
    try:
        program = nvrtc.nvrtcCreateProgram(source.encode(), b"cwatr.cu", 0, [], [])[1]
    except RuntimeError as error:  # the bindings' own, when the library is absent
        raise DeviceError("CUDA's NVRTC library is missing") from error
    try:
        if int(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={target}".encode()])[0]):
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            raise DeviceError(f"NVRTC cannot compile for {target}: {log[:-1].decode()[:2000]}")
        code = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, code)
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernels:
    """Each kernel takes one structure, all of whose fields have 64 bits."""

    def __init__(self, source: str, stream: Stream) -> None:
        self._stream = stream
        stream.synchronize()  # gives this thread its context, which the driver's calls do not
        status, self._module = driver.cuModuleLoadData(compiled(source, architecture()))
        _check("cuModuleLoadData", status)
        weakref.finalize(self, driver.cuModuleUnload, self._module).atexit = False

    def launch(self, name: str, blocks: tuple[int, int], threads: int, job: Sequence[int]) -> None:
        status, kernel = driver.cuModuleGetFunction(self._module, name.encode())
        _check("cuModuleGetFunction", status)
        fields = np.array([0, *job], np.int64)
        fields[0] = (pointers := fields.ctypes.data) + fields.itemsize
        shape = *blocks, 1, threads, 1, 1
        outcome = driver.cuLaunchKernel(kernel, *shape, 0, self._stream.handle, pointers, 0)
        _check("cuLaunchKernel", outcome[0])


def _check(call: str, status: int) -> None:
    if status:
        raise DeviceError(f"{call} failed: {status!r}")
