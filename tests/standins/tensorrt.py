"""A stand-in for the tensorrt module. Its engines really compute, with ONNX Runtime on the CPU."""

import enum
import functools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from cwatr.runtime.engines.sessions import onnxruntime

_ORT = onnxruntime()  # a test may hide it from cwatr
DTYPES = {"tensor(float)": "f4", "tensor(int64)": "i8", "tensor(uint8)": "u1"}


@functools.lru_cache(maxsize=10)
def _session(file):
    options = _ORT.SessionOptions()
    options.intra_op_num_threads = 1
    return _ORT.InferenceSession(file, options)


class ILogger:
    Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO", start=0)


class Profile(dict):
    def set_shape(self, name, least, usual, most):
        assert np.all(np.less_equal(least, usual) & np.less_equal(usual, most))
        self[name] = [least, most]


class Config:
    def __init__(self):
        self.profiles, self.timings, self.tf32 = [], None, True
        self.add_optimization_profile = self.profiles.append

    def clear_flag(self, flag):
        assert flag == "TF32"
        self.tf32 = False

    def create_timing_cache(self, blob):
        return blob if blob.strip(b"+") == b"" else None

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings = cache
        return True

    def get_timing_cache(self):
        return SimpleNamespace(serialize=lambda: self.timings + b"+")  # one per engine built


class Context:
    def __init__(self, trt, file, profiles):
        self.trt, self.file, self.session, self.profiles = trt, file, _session(file), profiles
        self.profile, self.shapes, self.addresses, self.warm = profiles[0], {}, {}, False

    def set_optimization_profile_async(self, index, stream):
        self.profile, self.shapes = self.profiles[index], {}
        return True

    def set_input_shape(self, name, shape):
        least, most = self.profile[name]
        self.shapes[name], self.warm = shape, False
        return bool(np.all(np.less_equal(least, shape) & np.less_equal(shape, most)))

    def get_tensor_shape(self, name):
        sizes = {}
        for value in self.session.get_inputs():
            for label, size in zip(value.shape, self.shapes[value.name], strict=True):
                assert sizes.setdefault(label, size) == size, f"two sizes for {label}"
        # Only prefill's `slots` is computed inside a graph: the step engine's profile tells it.
        if "beams" in sizes and "slots" not in sizes:
            (_, fewest, least), (_, beams, most) = self.trt.state_profile
            sizes["slots"] = least + (most - least) * (sizes["beams"] - fewest) // (beams - fewest)
        shape = next(value.shape for value in self.session.get_outputs() if value.name == name)
        return tuple(size if isinstance(size, int) else sizes[size] for size in shape)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return address != 0 and address % 256 == 0

    def execute_async_v3(self, stream):
        trt, cuda = self.trt, self.trt.cuda
        assert stream != 0, "the default stream cannot be captured"
        assert self.warm or stream not in cuda.captures, "captured before its first run"
        if trt.failing:
            trt.logger.log(ILogger.Severity.ERROR, trt.failing)
            return False
        self.warm = True
        cuda.counts["executions"] += 1
        inputs, outputs = (
            {v.name: (self.addresses[v.name], DTYPES[v.type], shape(v.name)) for v in values}
            for values, shape in (
                (self.session.get_inputs(), self.shapes.get),
                (self.session.get_outputs(), self.get_tensor_shape),
            )
        )

        def work():
            computed = cuda.compute(self.session, inputs, outputs)
            if trt.tampered in self.file:
                trt.tamper(computed)

        cuda.enqueue(stream, work)
        return True


class TensorRt:
    ILogger, IExecutionContext, Dims = ILogger, Context, list
    BuilderFlag = SimpleNamespace(TF32="TF32")
    NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)

    def __init__(self, cuda):
        self.__version__, self.cuda = "10.3.0", cuda
        self.builds, self.failing, self.tamper = 0, None, lambda outputs: None
        self.tampered = ".onnx"  # part of the names of the files whose engines `tamper` sees

    def Builder(self, logger):
        self.logger = logger
        return SimpleNamespace(
            create_network=lambda flags: {"strongly_typed": flags == 2},
            create_builder_config=Config,
            create_optimization_profile=Profile,
            build_serialized_network=self._build,
        )

    def OnnxParser(self, network, logger):
        return SimpleNamespace(parse_from_file=lambda file: not network.update(file=file))

    def Runtime(self, logger):
        self.logger = logger
        return SimpleNamespace(deserialize_cuda_engine=self._deserialize)

    def _build(self, network, config):
        assert network["strongly_typed"]
        self.builds, self.tf32 = self.builds + 1, config.tf32
        self.logger.log(ILogger.Severity.WARNING, f"a cast in {Path(network['file']).name}")
        for index in range(20):
            self.logger.log(ILogger.Severity.WARNING, f"Make sure input {index} has Int64 binding.")
        self.logger.log(ILogger.Severity.INFO, "chatter")
        return json.dumps([self.__version__, network["file"], config.profiles]).encode()

    def _deserialize(self, blob):
        version, file, profiles = json.loads(blob)
        if version != self.__version__:
            return None
        if "state_0" in profiles[0]:
            self.state_profile = profiles[0]["state_0"]
        return SimpleNamespace(create_execution_context=lambda: Context(self, file, profiles))
