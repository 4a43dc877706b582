"""The server's part of a worker process: each chunk of pictures brings its own controls."""

from functools import lru_cache
from typing import Any, NamedTuple, cast

from PIL import Image

from cwatr.batch.worker import Engine, Setup
from cwatr.runtime.errors import PictureError, UsageError
from cwatr.runtime.options import Controls
from cwatr.runtime.pictures.limits import TooLargeError, lower_pixel_limit
from cwatr.runtime.pictures.reading import Frame, probe_pictures, read_frame
from cwatr.runtime.request import Request
from cwatr.serve.query import Query

_QUERIES = 32  # that stay prepared


class Work(NamedTuple):
    query: Query
    pictures: list[bytes]
    overlapped: bool  # other workers are busy too


class Failure(NamedTuple):
    status: int
    cause: str


Outcome = dict[str, Any] | Failure


class ServingEngine(Engine):
    def __init__(self, setup: Setup, megapixels: int, shares_cores: bool = False) -> None:
        """With `shares_cores`, it uses all its threads only while the other workers are idle."""
        super().__init__(setup)
        lower_pixel_limit(megapixels)
        self._too_large = Failure(413, f"larger than the limit of {megapixels} megapixels")
        self._shares_cores, self._own_names = shares_cores, {*(setup.options.get("names") or ())}
        self._request = lru_cache(_QUERIES)(self._checked)
        side = self._pipeline.bundle.side
        probe = read_frame(probe_pictures(1, side)[0], side)
        for overlapped in {False, shares_cores}:
            self.caption([probe], self._pipeline.request(), overlapped)

    def answer(self, request: Work) -> list[Outcome]:
        checked = self._request(request.query)
        read = list(self._decoders.map(self._read, request.pictures))
        frames = [each for each in read if isinstance(each, Frame)]
        with self._inference:
            results = iter(self.caption(frames, checked, request.overlapped and self._shares_cores))
        return [next(results).to_dict() if isinstance(each, Frame) else each for each in read]

    def _checked(self, query: Query) -> Request:
        controls = cast(Controls, dict(query))
        if names := controls.get("names"):
            unknown = [
                x for x in self._pipeline.names_to_download(names) if x not in self._own_names
            ]
            if unknown:
                raise UsageError(
                    f"the name {unknown[0]!r} would need a download: "
                    "start the server with it in --names"
                )
        return self._pipeline.request(controls)

    def _read(self, picture: bytes) -> Frame | Failure:
        try:
            return read_frame(picture, self._pipeline.bundle.side)
        except PictureError as error:
            too_large = isinstance(error.__cause__, TooLargeError | Image.DecompressionBombError)
            return self._too_large if too_large else Failure(422, error.cause)
