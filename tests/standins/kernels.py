"""Stand-ins for NVRTC and CUDA's driver. Kernels really run: `c++` compiles them for the CPU."""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

OK = 0
_PRELUDE = """
#include <algorithm>
using std::min;
#define __global__
#define __device__
static thread_local struct { unsigned x, y; } blockIdx, blockDim, threadIdx;
"""
_LAUNCHER = """
extern "C" int size_of_NAME() { return sizeof(Job); }
extern "C" void launch_NAME(unsigned across, unsigned down, unsigned threads, Job *job) {
    blockDim.x = threads;
    for (blockIdx.y = 0; blockIdx.y < down; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < across; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) NAME(*job);
}
"""


@functools.cache
def _library(source):
    names = re.findall(r"__global__ void (\w+)", source)
    text = _PRELUDE + source + "".join(_LAUNCHER.replace("NAME", name) for name in names)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "kernels.so"
        command = ["c++", "-O2", "-shared", "-fPIC", "-xc++", "-", "-o", file]
        subprocess.run(command, input=text, text=True, check=True)
        return ctypes.CDLL(str(file))


class Nvrtc:
    """A program's machine code is its source."""

    is_installed = True

    def nvrtcCreateProgram(self, source, name, count, headers, names):
        if not self.is_installed:
            raise RuntimeError("libnvrtc.so was not found")
        return OK, source

    def nvrtcCompileProgram(self, program, count, options):
        return (OK,)

    def nvrtcGetCUBINSize(self, program):
        return OK, len(program)

    def nvrtcGetCUBIN(self, program, code):
        code[:] = program

    def nvrtcDestroyProgram(self, program):
        pass


class Driver:
    def __init__(self, cuda):
        self.cuda = cuda

    def cuModuleLoadData(self, code):
        return OK, code.decode()

    def cuModuleUnload(self, module):
        pass

    def cuModuleGetFunction(self, module, name):
        library = _library(module)
        return OK, (library[f"launch_{name.decode()}"], library[f"size_of_{name.decode()}"]())

    def cuLaunchKernel(self, kernel, x, y, z, threads, rows, layers, shared, stream, args, extra):
        assert (z, rows, layers, shared, extra) == (1, 1, 1, 0, 0)
        launch, size = kernel
        job = ctypes.string_at(ctypes.c_void_p.from_address(args).value, size)  # copied at once
        self.cuda.enqueue(stream, lambda: launch(x, y, threads, job))
        return (OK,)
