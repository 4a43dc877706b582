"""The cache of TensorRT engines. They suit one bundle, precision, TensorRT version and GPU."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from cwatr.runtime.engines.gpu.requirements import BATCH_SIZES
from cwatr.runtime.engines.gpu.trt_builder import build_engine
from cwatr.runtime.engines.gpu.trt_executor import TensorRtExecutor
from cwatr.runtime.engines.gpu.trt_log import LOGGER
from cwatr.runtime.engines.gpu.verify import verify
from cwatr.runtime.errors import DeviceError, ModelError
from cwatr.runtime.store.bundle import GRAPHS, Bundle
from cwatr.runtime.store.cache import cache_folder
from cwatr.runtime.store.files import Format, digest
from cwatr.runtime.store.staging import folder_lock, write_folder

ENGINES = Format("engines", 1, "run `cwatr build`")


class Engines:
    def __init__(self, bundle: Bundle, precision: str, gpu: str, tensorrt: str) -> None:
        self._bundle, self._precision = bundle, precision
        self._key = {
            "bundle": bundle.manifest["checksum"],
            "precision": precision,
            "tensorrt": tensorrt,
            "gpu": gpu,
        }
        self._model = f"{bundle.manifest['checksum'][:16]}-{precision}"
        platform = digest([tensorrt, gpu])[:12]
        self.folder = cache_folder() / "engines" / f"{self._model}-{platform}"
        self._timing_cache = self.folder.with_name(f"timings-{platform}")

    def load(self) -> TensorRtExecutor:
        """Raises DeviceError, with the cause, unless sound engines are cached."""
        if not (self.folder / ENGINES.manifest).exists():
            stale = any(self.folder.parent.glob(f"{self._model}-*/{ENGINES.manifest}"))
            cause = "are for another GPU or TensorRT version" if stale else "are not built yet"
            raise DeviceError(f"the {self._precision} engines {cause}: {ENGINES.remedy}")
        try:
            return self._open(self.folder)
        except ModelError as error:
            raise DeviceError(str(error)) from error

    def load_or_build(self, batch_sizes: Sequence[int] | None = None) -> TensorRtExecutor:
        """With `batch_sizes`, engines for other sizes are built again."""
        try:
            return self._load_with(batch_sizes)  # no lock: a ready cache may be read-only
        except DeviceError:
            pass
        try:
            with folder_lock(self.folder.parent):  # builds would disturb each other's timings
                try:
                    return self._load_with(batch_sizes)
                except DeviceError as error:
                    cause = str(error).removesuffix(f": {ENGINES.remedy}")
                    print(f"cwatr: {cause}. Building, which takes minutes", file=sys.stderr)
                self._build(batch_sizes or BATCH_SIZES)
        except OSError as error:
            raise DeviceError(
                f"cannot write engines to {self.folder.parent} ({error.strerror}): "
                "set CWATR_CACHE to a writable folder"
            ) from error
        return self.load()

    def _load_with(self, batch_sizes: Sequence[int] | None) -> TensorRtExecutor:
        executor = self.load()
        if batch_sizes and list(batch_sizes) != list(executor.batch_sizes):
            raise DeviceError("the engines are for other batch sizes")
        return executor

    def _open(self, folder: Path) -> TensorRtExecutor:
        manifest = ENGINES.read(folder)
        if manifest["key"] != self._key:
            raise ModelError(f"{folder} holds another model's or GPU's engines: {ENGINES.remedy}")
        files = {graph: ENGINES.checked(folder, manifest, f"{graph}.engine") for graph in GRAPHS}
        return TensorRtExecutor(self._bundle, files, manifest["batch_sizes"])

    def _build(self, batch_sizes: Sequence[int]) -> None:
        def engines() -> Iterator[tuple[str, bytes]]:
            LOGGER.warnings.clear()
            progress = tqdm(GRAPHS, unit="engine")
            for graph in progress:
                progress.set_description(graph)
                engine = build_engine(
                    self._bundle, graph, self._precision, batch_sizes, self._timing_cache
                )
                yield f"{graph}.engine", engine
            yield "warnings.txt", "".join(f"{line}\n" for line in LOGGER.warnings).encode()

        def check(staged: Path) -> None:
            worst = max(verify(self._bundle, self._open(staged), self._precision).values())
            print(f"cwatr: the engines differ from the CPU by {worst:.2g}", file=sys.stderr)

        description = {"key": self._key, "batch_sizes": list(batch_sizes)}
        try:
            write_folder(self.folder, ENGINES, description, engines(), check)
        except DeviceError as error:
            warned = "".join(f"\nTensorRT warned: {line}" for line in LOGGER.warnings)
            raise type(error)(f"{error}{warned}") from error
