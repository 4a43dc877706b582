"""A worker process: reads, decodes and captions chunks of items, which come pickled on stdin."""

import os
import pickle
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

from cwatr.batch.fetching import fetch, look_at_file
from cwatr.batch.items import Item, Unit
from cwatr.runtime.captioner import Captioner, pipeline_of
from cwatr.runtime.engines.devices import Choice
from cwatr.runtime.errors import CwatrError, DeviceError, PictureError
from cwatr.runtime.options import Options
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.reading import Frame, read_frame
from cwatr.runtime.request import Request

CHUNKS_AT_ONCE = 2  # one is decoded while the other is captioned
_FETCHERS = 16
_OUT_OF_MEMORY = re.compile("out of memory|GPU memory|failed to allocate", re.IGNORECASE)


class Setup(NamedTuple):
    options: Options
    decoders: int
    engine: "Callable[[Setup], Engine] | None" = None  # in place of `Engine`


class Ready(NamedTuple):
    choice: Choice
    batch_size: int


class Fetch(NamedTuple):
    """A request of its own, since a slow download is no hang."""

    items: list[Item]
    timeout: float


class Done(NamedTuple):
    items: list[Item]
    inference_seconds: float


class Engine:
    def __init__(self, setup: Setup) -> None:
        captioner = Captioner.load(**setup.options)
        self._pipeline = pipeline_of(captioner)
        if captioner.device != "cpu" or setup.options.get("names"):
            captioner.warm_up()  # this may take longer than a picture is allowed to
        self.batch_size = self._pipeline.backend.batch_size
        choice = Choice(captioner.device, captioner.precision, captioner.reason)
        self.ready = Ready(choice, self.batch_size)
        self._fetchers, self._decoders = (
            ThreadPoolExecutor(_FETCHERS),
            ThreadPoolExecutor(setup.decoders),
        )
        self._inference = threading.Lock()
        # A CPU worker shares its core with its decoder, so the wall clock would count both.
        alone = captioner.device == "cpu" and captioner.threads == 1
        self._clock = time.thread_time if alone else time.perf_counter

    def answer(self, request: Any) -> object:
        return self.fetch(request) if isinstance(request, Fetch) else self(request)

    def fetch(self, request: Fetch) -> list[Unit]:
        return list(self._fetchers.map(lambda item: fetch(item, request.timeout), request.items))

    def __call__(self, items: Sequence[Item]) -> Done:
        read = list(self._decoders.map(self._decode, self._fetchers.map(look_at_file, items)))
        frames = [frame for _, frame in read if frame]
        with self._inference:
            start = self._clock()
            results = self.caption(frames, self._pipeline.request())
            seconds = self._clock() - start
        records = (result.to_dict() for result in results)
        return Done([item.finished(next(records)) if x else item for item, x in read], seconds)

    def caption(
        self, frames: Sequence[Frame], request: Request, overlapped: bool = False
    ) -> list[Result]:
        results: list[Result] = []
        while len(results) < len(frames):
            results += self._caption(frames[len(results) :][: self.batch_size], request, overlapped)
        return results

    def _decode(self, item: Item) -> tuple[Item, Frame | None]:
        if item.content is None:
            return item, None
        try:
            return item, read_frame(item.content, self._pipeline.bundle.side)
        except PictureError as error:
            return item.failed(error.cause), None

    def _caption(self, frames: Sequence[Frame], request: Request, overlapped: bool) -> list[Result]:
        """Nothing, and smaller batches from now on, if the GPU is out of memory."""
        try:
            return self._pipeline.run(frames, request, overlapped=overlapped)
        except DeviceError as error:
            if len(frames) == 1 or not is_out_of_memory(error):
                raise
        self.batch_size = len(frames) // 2
        print(f"cwatr: out of GPU memory, so batches are now {self.batch_size}", file=sys.stderr)
        return []


def is_out_of_memory(error: DeviceError) -> bool:
    return bool(_OUT_OF_MEMORY.search(str(error)))


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """A request is (number, setup, fetch or items), and its reply (number, outcome or error)."""
    writing, engine = threading.Lock(), None

    def handle(number: int, request: Any) -> None:
        nonlocal engine
        outcome: object
        try:
            if engine:
                outcome = engine.answer(request)
            else:
                engine = (request.engine or Engine)(request)
                outcome = engine.ready
        except Exception as error:
            ours = isinstance(error, CwatrError | ImportError)
            outcome = error if ours else RuntimeError(f"{type(error).__name__}: {error}")
        with writing:
            pickle.dump((number, outcome), replies)
            replies.flush()

    handlers = ThreadPoolExecutor(CHUNKS_AT_ONCE)
    while True:
        handlers.submit(handle, *pickle.load(requests))


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # the parent decides what they mean
        signal.signal(number, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the replies
    try:
        serve(sys.stdin.buffer, replies)
    except (EOFError, pickle.UnpicklingError):  # the job has ended, or was killed
        os._exit(0)  # without waiting for a thread that hangs
