"""The public entry point: pictures in, results out."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.devices import Choice, open_backend
from cwatr.runtime.errors import BatchError, PictureError, UsageError
from cwatr.runtime.names.given import need_lexicon
from cwatr.runtime.options import Controls, LoadOptions, Model, resolve
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.pictures.reading import Frame, Picture, probe_pictures
from cwatr.runtime.pictures.strided import is_on_gpu
from cwatr.runtime.pipeline import Pipeline
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.registry import with_bundle
from cwatr.runtime.threads import in_order

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Item = Frame | PictureError | Picture
_IMMUTABLE = (str, os.PathLike, bytes)
_GPU_RUNNERS = 2  # one batch has the GPU while another is prepared or finished
_FEW_BATCHES = 8  # up to here, setting up for throughput would cost more than it gains


class Captioner:
    """A loaded model. Make one with `Captioner.load()`; threads may share it."""

    def __init__(self, pipeline: Pipeline, choice: Choice, threads: int) -> None:
        self._pipeline: Pipeline | None = pipeline
        self.bundle, self.threads = pipeline.bundle, threads
        self.device, self.precision, self.reason = choice

    @classmethod
    def load(cls, model: Model = None, **options: Unpack[LoadOptions]) -> Captioner:
        """Load a built-in model by its name, or a bundle folder.

        The options are `device`, `precision` and `threads`, and any control of `caption` as the
        default for every call. A built-in model's first use downloads its backbone.
        """
        settings = resolve(LoadOptions, options)
        device, threads = str(settings["device"]), settings["threads"] or default_threads()

        def start(bundle: Bundle) -> Captioner:
            Request.of(bundle, settings)  # refuses wrong controls before a long build
            backend, choice = open_backend(bundle, device, settings["precision"], threads)
            return cls(Pipeline(bundle, backend, settings), choice, threads)

        return with_bundle(model, start)

    def caption(self, picture: Picture, **controls: Unpack[Controls]) -> Result:
        """Caption a path, encoded bytes, a PIL image or an RGB uint8 array, on the host or GPU."""
        pipeline = pipeline_of(self)
        request = pipeline.request(controls)
        return pipeline.run([pipeline.read(picture)], request)[0]

    def detect(self, picture: Picture, **controls: Unpack[Controls]) -> Result:
        """Objects, attributes, tags and keywords, without the time for a caption."""
        pipeline = pipeline_of(self)
        request = replace(pipeline.request(controls), objects_only=True)
        return pipeline.run([pipeline.read(picture)], request)[0]

    def caption_batch(
        self, pictures: Iterable[Picture] | Picture, **controls: Unpack[Controls]
    ) -> list[Result]:
        """One result per picture, in order. A folder stands for the pictures in it.

        If some are unreadable the others still finish, and `BatchError.results` holds them all.
        """
        outcomes = list(self.caption_each(pictures, **controls))
        if errors := [outcome for outcome in outcomes if isinstance(outcome, PictureError)]:
            cause = f"{errors[0].cause} ({len(errors)} of {len(outcomes)} pictures failed)"
            raise BatchError(errors[0].source, cause, outcomes) from errors[0]
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]

    def caption_each(
        self, pictures: Iterable[Picture | PictureError] | Picture, **controls: Unpack[Controls]
    ) -> Iterator[Result | PictureError]:
        """Like `caption_batch`, but lazy, and an unreadable picture yields its error."""
        pipeline = pipeline_of(self)  # held from here on, so that `close` lets the batch finish
        return self._each(pipeline, _as_many(pictures), pipeline.request(controls))

    @property
    def names(self) -> list[str]:
        """What the model can name, in alphabetical order."""
        return pipeline_of(self).vocabulary.names

    def embed_text(self, texts: Iterable[str] | str) -> NDArray[np.float32]:
        """A row of unit length for each text, to compare with the results' `embedding`.

        One string gives one row. The first call downloads the text tower, of 1.2 GB.
        """
        need_lexicon(self.bundle, "embed_text")
        texts = [texts] if isinstance(texts, str) else [*texts]
        if wrong := [text for text in texts if not isinstance(text, str)]:
            raise UsageError(f"embed_text takes strings, not {wrong[0]!r}")
        from cwatr.runtime.names.text_tower import embed_texts

        return embed_texts(texts)

    def warm_up(self) -> None:
        """Spend the first run's extra time now, not on the first real picture."""
        self.caption(probe_pictures(1, self.bundle.side)[0])

    def close(self) -> None:
        """Release the model's memory and threads. Calls that are under way still finish."""
        self._pipeline = None

    def __enter__(self) -> Captioner:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _each(
        self, pipeline: Pipeline, pictures: Iterable[Picture | PictureError], request: Request
    ) -> Iterator[Result | PictureError]:
        size = pipeline.backend.batch_size
        overlap, plain = (self.threads, _FEW_BATCHES) if size == 1 else (_GPU_RUNNERS, 1)
        is_listed = isinstance(pictures, Sequence | np.ndarray) or is_on_gpu(pictures)

        def start_reading(item: Picture | PictureError) -> Future[_Item]:
            if is_listed and pipeline.resizes(item):  # with the rest of its batch
                unread = Future[_Item]()
                unread.set_result(item)
                return unread
            future: Future[_Item] = readers.submit(_read, pipeline, item)
            # A generator may fill its buffer with the next frame, and a PIL image that is
            # listed twice must not be loaded by two threads: those are read one by one.
            if not ((is_listed and isinstance(item, np.ndarray)) or isinstance(item, _IMMUTABLE)):
                future.result()
            return future

        def run(items: list[_Item], overlapped: bool) -> list[Result | PictureError]:
            read = Frame | PictureError
            resized = iter(pipeline.resize([x for x in items if not isinstance(x, read)]))
            batch = [x if isinstance(x, Frame | PictureError) else next(resized) for x in items]
            readable = [item for item in batch if isinstance(item, Frame)]
            results = iter(pipeline.run(readable, request, overlapped=overlapped))
            return [next(results) if isinstance(item, Frame) else item for item in batch]

        with ThreadPoolExecutor(self.threads) as readers, ThreadPoolExecutor(overlap) as runners:
            frames = in_order(map(start_reading, expand(pictures)), ahead=max(size, self.threads))
            batches = iter(lambda: list(islice(frames, size)), [])
            for batch in islice(batches, plain):
                yield from run(batch, overlapped=False)
            running = (runners.submit(run, batch, overlapped=True) for batch in batches)
            for outcomes in in_order(running, ahead=overlap):
                yield from outcomes


def _read(pipeline: Pipeline, item: Picture | PictureError) -> Frame | PictureError:
    try:
        return item if isinstance(item, PictureError) else pipeline.read(item)
    except PictureError as error:
        return PictureError(error.source, error.cause)  # its traceback holds the pixels


def pipeline_of(captioner: Captioner) -> Pipeline:
    """For cwatr's own code that brings decoded frames."""
    if (pipeline := captioner._pipeline) is None:
        raise UsageError("this captioner is closed")
    return pipeline


def _as_many(
    pictures: Iterable[Picture | PictureError] | Picture,
) -> Iterable[Picture | PictureError]:
    """A path, bytes and an array are iterable too, but not over pictures."""
    if isinstance(pictures, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        return [pictures]
    if hasattr(pictures, "__dlpack__") or is_on_gpu(pictures):
        is_stack = len(getattr(pictures, "shape", ())) == 4
        return cast("Iterable[Picture]", pictures if is_stack else [pictures])
    return cast("Iterable[Picture | PictureError]", pictures)
