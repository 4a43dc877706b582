"""A stand-in for onnxruntime-gpu: the CPU library, reading and writing the stand-in's memory."""

from types import SimpleNamespace

import onnx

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

    def __init__(self, library, file, options, providers, enable_fallback, **more):
        ((self.provider, settings),) = providers
        self.library, self.stream = library, int(settings["user_compute_stream"])
        assert "enable_cuda_graph" not in settings, "its own graphs are kept per thread, for ever"
        self.runs, model = 0, onnx.load_from_string(file)
        assert model.opset_import[0].version < 19, "Equal and Pad would run on the CPU"
        copies = (x for x in model.graph.node if x.op_type in ("Identity", "ScatterElements"))
        self.in_place = {node.input[0] for node in copies}
        self.session = onnxruntime().InferenceSession(file, options, **more)

    def get_providers(self):
        return [self.provider if self.library.has_cudnn else "CPUExecutionProvider"]

    def disable_fallback(self):
        self.session.disable_fallback()

    def run_with_iobinding(self, binding, options):
        cuda = self.library.cuda
        assert self.runs >= 2 or self.stream not in cuda.captures, "its second run allocates"
        self.runs += 1
        cuda.counts["executions"] += 1
        library, session = self.library, self.session
        is_replayed = self.stream in cuda.captures

        def work():
            library.tamper(
                cuda.compute(session, binding.inputs, binding.outputs, self.in_place), is_replayed
            )

        work.kind = "callback" if self.library.frees_by_callback else "kernel"
        cuda.enqueue(self.stream, work)


def onnxruntime_gpu(cuda):
    real = onnxruntime()
    library = SimpleNamespace(
        cuda=cuda,
        __version__=real.__version__,
        has_cudnn=True,
        frees_by_callback=False,
        tamper=lambda outputs, is_replayed: None,
        SessionOptions=real.SessionOptions,
        RunOptions=real.RunOptions,
        get_available_providers=lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"],
        InferenceSession=lambda *args, **kwargs: Session(library, *args, **kwargs),
    )
    return library
