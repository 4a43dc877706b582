"""The public entry point: pictures in, results out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cwatr.runtime.decoding.detail import DEFAULT_DETAIL
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines.backend import SEEN, Backend, Lap, untimed
from cwatr.runtime.engines.cores import default_threads
from cwatr.runtime.engines.devices import Choice, open_backend
from cwatr.runtime.errors import BatchError, PictureError, UsageError
from cwatr.runtime.options import Controls, check_count, check_score
from cwatr.runtime.output.builder import Reader
from cwatr.runtime.output.results import MIN_OBJECT_SCORE, Result
from cwatr.runtime.pictures.blank import why_blank, with_contrast
from cwatr.runtime.pictures.folders import expand
from cwatr.runtime.pictures.reading import Frame, Picture, probe_pictures, read_frame
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.registry import with_bundle
from cwatr.runtime.threads import in_order

_IMMUTABLE = (str, os.PathLike, bytes)
_FEW_BATCHES = 8  # up to here, setting up for throughput would cost more than it gains


class Request(NamedTuple):
    rules: Rules
    detail: str | None  # None: objects alone, with no caption


class Captioner:
    """A loaded model. Make one with `Captioner.load()`; threads may share it."""

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        choice: Choice,
        *,
        threads: int,
        beams: int | None = None,
        detail: str = DEFAULT_DETAIL,
        min_object_score: float = MIN_OBJECT_SCORE,
    ) -> None:
        self.bundle, self.threads = bundle, threads
        self._backend: Backend | None = backend
        self.device, self.precision, self.reason = choice
        self.beams = bundle.beams if beams is None else beams
        self.detail, self.min_object_score = detail, min_object_score
        self._search = Search(bundle.vocabulary, bundle.max_tokens)
        self._bias, self._reader = WordBias(bundle.vocabulary), Reader(bundle.vocabulary)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | None = None,
        *,
        device: str = "auto",
        precision: str | None = None,
        beams: int | None = None,
        detail: str = DEFAULT_DETAIL,
        min_object_score: float = MIN_OBJECT_SCORE,
        threads: int | None = None,
    ) -> "Captioner":
        """Load a bundle folder, or the default model, whose first use downloads the backbone."""
        threads = default_threads() if threads is None else check_count("threads", threads, 256)
        check_score(min_object_score)

        def start(bundle: Bundle) -> "Captioner":
            Controls(bundle.beams, detail).updated(beams=beams).rules(bundle)  # before a long build
            backend, choice = open_backend(bundle, device, precision, threads)
            return cls(
                bundle,
                backend,
                choice,
                threads=threads,
                beams=beams,
                detail=detail,
                min_object_score=min_object_score,
            )

        return with_bundle(model, start)

    def caption(self, picture: Picture, **controls: Any) -> Result:
        """Caption a path, encoded bytes, a PIL image or an RGB uint8 array.

        The controls are `beams`, `detail`, `required`, `banned`, `max_words` and `n_best`.
        """
        request = self.request(**controls)
        return self.answer([read_frame(picture, self.bundle.side)], request)[0]

    def detect(self, picture: Picture) -> Result:
        """Objects, attributes, tags and keywords, without the time for a caption."""
        request = self.request()._replace(detail=None)
        return self.answer([read_frame(picture, self.bundle.side)], request)[0]

    def caption_batch(self, pictures: Iterable[Picture] | Picture, **controls: Any) -> list[Result]:
        """One result per picture, in order. A folder stands for the pictures in it.

        If some are unreadable the others still finish, and `BatchError.results` holds them all.
        """
        outcomes = list(self.caption_each(pictures, **controls))
        if errors := [outcome for outcome in outcomes if isinstance(outcome, PictureError)]:
            cause = f"{errors[0].cause} ({len(errors)} of {len(outcomes)} pictures failed)"
            raise BatchError(errors[0].source, cause, outcomes) from errors[0]
        return [outcome for outcome in outcomes if isinstance(outcome, Result)]

    def caption_each(
        self, pictures: Iterable[Picture | PictureError] | Picture, **controls: Any
    ) -> Iterator[Result | PictureError]:
        """Like `caption_batch`, but lazy, and an unreadable picture yields its error."""
        request, pictures, size = self.request(**controls), _as_many(pictures), self.batch_size
        overlap = self.threads if size == 1 else 1  # a GPU takes one batch at a time
        with ThreadPoolExecutor(self.threads) as readers, ThreadPoolExecutor(overlap) as runners:

            def reading(item: Picture | PictureError) -> Future[Frame | PictureError]:
                future = readers.submit(self._read, item)
                # A generator may fill its buffer with the next frame, and a PIL image that is
                # listed twice must not be loaded by two threads: those are read one by one.
                listed_array = isinstance(item, np.ndarray) and isinstance(pictures, Sequence)
                if not (listed_array or isinstance(item, _IMMUTABLE)):
                    future.result()
                return future

            frames = in_order(map(reading, expand(pictures)), ahead=max(size, self.threads))
            batches = iter(lambda: list(islice(frames, size)), [])
            for batch in islice(batches, _FEW_BATCHES):
                yield from self._answer_readable(batch, request, self._open_backend())

            def answering(batch: Sequence[Frame | PictureError]) -> Future[list[Any]]:
                backend = self._open_backend().for_throughput()
                return runners.submit(self._answer_readable, batch, request, backend)

            for outcomes in in_order(map(answering, batches), ahead=overlap):
                yield from outcomes

    def warm_up(self) -> None:
        """Spend the first run's extra time now, not on the first real picture."""
        self.caption(probe_pictures(1, self.bundle.side)[0])

    def close(self) -> None:
        """Release the model's memory and threads. Calls that are under way still finish."""
        self._backend = None

    def __enter__(self) -> "Captioner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # What follows serves cwatr's own stream, batch and benchmark code.

    @property
    def batch_size(self) -> int:
        return self._open_backend().batch_size

    def request(self, **controls: Any) -> Request:
        asked = Controls(self.beams, self.detail).updated(**controls)
        return Request(asked.rules(self.bundle), asked.detail)

    def answer(
        self,
        frames: Sequence[Frame],
        request: Request,
        lap: Lap = untimed,
        backend: Backend | None = None,
    ) -> list[Result]:
        """For `batch_size` frames at most."""
        backend = backend or self._open_backend()
        reasons = [why_blank(frame.pixels) for frame in frames]
        scenes = [frame for frame, reason in zip(frames, reasons, strict=True) if not reason]
        results = iter(self._run(scenes, request, lap, backend) if scenes else ())
        return [
            Result("", 0.0, [], [], frame.size, frame.source, reason=reason)
            if reason
            else next(results)
            for frame, reason in zip(frames, reasons, strict=True)
        ]

    def _run(
        self, frames: Sequence[Frame], request: Request, lap: Lap, backend: Backend
    ) -> list[Result]:
        pixels, count = np.stack([with_contrast(frame.pixels) for frame in frames]), len(frames)
        lap("preprocess")
        with backend.run(pixels, request.rules.beams, lap) as run:
            seen = {name: run.seen[name] for name in SEEN if name in run.seen}
            found: Sequence[Sequence[Any]] = [()] * count
            if request.detail:
                bias = self._bias(seen, count, request.detail)
                found = self._search(run, count, request.rules, bias)
            rows = ({name: x[row] for name, x in seen.items()} for row in range(count))
            parts = zip(rows, frames, found, strict=True)
            return [self._reader(*each, self.min_object_score) for each in parts]

    def _open_backend(self) -> Backend:
        if (backend := self._backend) is None:
            raise UsageError("this captioner is closed")
        return backend

    def _read(self, item: Picture | PictureError) -> Frame | PictureError:
        try:
            return item if isinstance(item, PictureError) else read_frame(item, self.bundle.side)
        except PictureError as error:
            return PictureError(error.source, error.cause)  # its traceback holds the pixels

    def _answer_readable(
        self, batch: Sequence[Frame | PictureError], request: Request, backend: Backend
    ) -> list[Result | PictureError]:
        frames = [item for item in batch if isinstance(item, Frame)]
        results = iter(self.answer(frames, request, backend=backend))
        return [next(results) if isinstance(item, Frame) else item for item in batch]


def _as_many(
    pictures: Iterable[Picture | PictureError] | Picture,
) -> Iterable[Picture | PictureError]:
    """A path, bytes and an array are iterable too, but not over pictures."""
    if isinstance(pictures, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        return [pictures]
    if isinstance(pictures, np.ndarray) and pictures.ndim != 4:
        return [pictures]
    return pictures
