"""The feature cache: the frozen backbone sees each picture once."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from cwatr.data.samples import Sample
from cwatr.export.templates import trace
from cwatr.models.config import BackboneConfig
from cwatr.runtime.build.graphs import fill
from cwatr.runtime.build.int8 import to_dynamic_int8
from cwatr.runtime.engines.sessions import cpu_session
from cwatr.runtime.pictures.reading import least_side, read_frame, read_upright
from cwatr.training.engine.devices import mixed_precision, on_gpu

FORMAT_VERSION = 1
_CHUNK = 128  # pictures between two writes to disk
_LEAST_CROP = 0.78  # of each side; a smaller one would often lose what the captions name


class FeatureCache:
    """An append-only file of fixed-size records, so a kill costs the last chunk at most."""

    def __init__(self, folder: Path, backbone: nn.Module, config: BackboneConfig) -> None:
        self._backbone, self._side = backbone, config.side
        described = " ".join([repr(config), *map(str, config.merge)])
        identity = hashlib.sha256(described.encode()).hexdigest()[:12]
        self.file = folder / f"features-v{FORMAT_VERSION}-{identity}.bin"
        self.record = np.dtype(
            [
                ("key", "V16"),
                ("scale", "<f4", (config.channels,)),
                ("features", "i1", (1 + config.grid**2, config.channels)),
                ("pixels", "u1", (config.side, config.side, 3)),
            ]
        )
        self.records: NDArray[Any] = np.empty(0, self.record)

    def add(self, samples: Sequence[Sample], paths: Sequence[Path], view: int = 0) -> list[int]:
        """Extract what is not cached yet, and give each picture's row.

        Each `view` above 0 is another crop, and the odd ones are flipped from left to right.
        """
        keys = [_key(path, view) for path in paths]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.file.with_suffix(".lock")):
            rows = self._open()
            items = zip(keys, samples, paths, strict=True)
            if missing := [item for item in items if item[0] not in rows]:
                self._extract(missing, view)
                rows = self._open()
        return [rows[key] for key in keys]

    def features(self, rows: NDArray[np.int64]) -> Tensor:
        codes = torch.as_tensor(self.records["features"][rows])
        return codes.float().mul_(torch.as_tensor(self.records["scale"][rows])[:, None])

    def summaries(self, rows: NDArray[np.int64]) -> Tensor:
        """The class tokens alone, [rows, 1, C]."""
        codes = self.records["features"][:, 0][rows]
        return torch.as_tensor(codes * self.records["scale"][rows])[:, None]

    def pixels(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.as_tensor(self.records["pixels"][rows])

    @torch.no_grad()
    def extract(self, pixels: Tensor) -> Tensor:
        """Features of pixels that need not be cached."""
        with mixed_precision(on_cpu=True):
            features: Tensor = self._backbone(pixels)
        return features.float()

    def _open(self) -> dict[bytes, int]:
        with self.file.open("ab") as file:
            count = file.tell() // self.record.itemsize
            file.truncate(count * self.record.itemsize)  # a record that a kill cut short
        if count:
            self.records = np.memmap(self.file, self.record, "r", shape=(count,))
        return {key.tobytes(): row for row, key in enumerate(self.records["key"])}

    def _extract(self, items: list[tuple[bytes, Sample, Path]], view: int) -> None:
        run = None if on_gpu() else self._on_cpu()

        def read(item: tuple[bytes, Sample, Path]) -> NDArray[np.uint8]:
            if view:
                crop = _random_crop(item[2], self._side, seed=item[0])
                return crop[:, ::-1] if view % 2 else crop
            frame = read_frame(item[2], self._side)
            item[1].check_upright(frame.size)
            return frame.pixels

        with (
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
            self.file.open("ab") as file,
            tqdm(total=len(items), desc="features", unit="picture") as progress,
        ):
            for start in range(0, len(items), _CHUNK):
                chunk = items[start : start + _CHUNK]
                records = np.empty(len(chunk), self.record)
                records["key"] = [key for key, _, _ in chunk]
                records["pixels"] = pixels = np.stack([*pool.map(read, chunk)])
                if run:
                    features = torch.as_tensor(np.vstack([*pool.map(run, pixels[:, None])]))
                else:
                    features = self.extract(torch.as_tensor(pixels))
                scale = features.abs().amax(1).clamp(min=1e-8) / 127
                records["scale"] = scale.cpu().numpy()
                records["features"] = (features / scale[:, None]).round().char().cpu().numpy()
                file.write(records.data)
                file.flush()
                progress.update(len(chunk))

    def _on_cpu(self) -> Callable[[NDArray[np.uint8]], NDArray[Any]]:
        """The INT8 graph is faster than PyTorch, and the heads learn the noise they will meet."""
        backbone = self._backbone
        example = {"pixels": torch.zeros(2, self._side, self._side, 3, dtype=torch.uint8)}
        template = trace(backbone, backbone, example, ["features"], {"pixels": {0: "batch"}})
        weights = {name: value.numpy() for name, value in backbone.state_dict().items()}
        session = cpu_session(to_dynamic_int8(fill(template, weights)).SerializeToString(), 1)
        return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _random_crop(path: Path, side: int, seed: bytes) -> NDArray[np.uint8]:
    image, _ = read_upright(path, least_side(side))
    random = np.random.default_rng([*seed])
    size = np.ceil(random.uniform(_LEAST_CROP, 1, 2) * image.size).astype(int)
    corner = random.integers(np.array(image.size) - size, endpoint=True)
    crop = image.crop((*corner.tolist(), *(corner + size).tolist()))
    return read_frame(crop, side).pixels


def _key(path: Path, view: int) -> bytes:
    status = path.stat()
    identity = (str(path.resolve()), status.st_size, status.st_mtime_ns)
    return hashlib.sha256(repr(identity).encode() + b"+" * view).digest()[:16]
