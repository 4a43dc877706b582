"""A stand-in for onnxruntime-gpu: the CPU library, reading and writing the stand-in's memory."""

from types import SimpleNamespace

from cwatr.runtime.engines.sessions import onnxruntime


class Binding:
    def __init__(self):
        self.inputs, self.outputs = {}, {}

    def bind_input(self, name, device, index, dtype, shape, address):
        assert device == "cuda"
        self.inputs[name] = address, dtype, shape

    def bind_output(self, name, device, index, dtype, shape, address):
        assert device == "cuda"
        self.outputs[name] = address, dtype, shape


class Session:
    io_binding = Binding

    def __init__(self, library, file, options, providers, enable_fallback):
        ((self.provider, settings),) = providers
        self.library, self.stream = library, int(settings["user_compute_stream"])
        self.captured = {} if settings["enable_cuda_graph"] == "1" else None
        if self.captured is not None and not library.cuda.can_capture:
            raise RuntimeError("some nodes are not on the CUDA provider")
        self.session = onnxruntime().InferenceSession(file, options)

    def get_providers(self):
        return [self.provider if self.library.has_cudnn else "CPUExecutionProvider"]

    def disable_fallback(self):
        self.session.disable_fallback()

    def run_with_iobinding(self, binding, options):
        cuda = self.library.cuda
        if self.captured is not None:  # a replay uses the addresses that its id first had
            binding = self.captured.setdefault(
                options.get_run_config_entry("gpu_graph_id"), binding
            )
            cuda.counts["replays"] += 1
        cuda.enqueue(
            self.stream, lambda: cuda.compute(self.session, binding.inputs, binding.outputs)
        )


def onnxruntime_gpu(cuda):
    real = onnxruntime()
    library = SimpleNamespace(
        cuda=cuda,
        has_cudnn=True,
        SessionOptions=real.SessionOptions,
        RunOptions=real.RunOptions,
        get_available_providers=lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"],
        InferenceSession=lambda *args, **kwargs: Session(library, *args, **kwargs),
    )
    return library
