"""A worker process as the job sees it: requests go in, and replies or its loss come back."""

import itertools
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

from cwatr.batch.places import Place
from cwatr.batch.worker import Ready
from cwatr.runtime.errors import CwatrError

WORKER = "from cwatr.batch.worker import main; main()"


class LostError(Exception):
    """The worker died, hung or failed in a way that a picture may have caused."""


class Process:
    def __init__(self, place: Place) -> None:
        # Our own path, and not the current folder, so that it imports what the job imported.
        command = [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = {[*map(str, sys.path)]!a}; {WORKER}",
        ]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **place.environment}
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment)
        self._replies: dict[int, Future[Any]] = {}
        self._numbers, self._writing = itertools.count(), threading.Lock()
        self._ended: Future[Any] = Future()
        self._cause: str | None = None
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            self.ready: Ready = self.call(place.setup, timeout=None)
        except BaseException as error:
            self.kill()
            if isinstance(error, LostError):
                raise CwatrError(f"a worker cannot start: {error}") from error
            raise

    @property
    def alive(self) -> bool:
        return self._process.returncode is None and not self._ended.done()

    def call(self, request: object, timeout: float | None) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = Future()
        watchdog = threading.Timer(timeout or 0, self.kill, [f"it took over {timeout} s"])
        watchdog.daemon = True
        if timeout:
            watchdog.start()
        try:
            with self._writing, suppress(OSError, ValueError):  # `_listen` finds out why
                assert self._process.stdin
                pickle.dump((number, request), self._process.stdin)
                self._process.stdin.flush()
            wait([reply, self._ended], return_when=FIRST_COMPLETED)
        finally:
            watchdog.cancel()
            del self._replies[number]
        outcome = (reply if reply.done() else self._ended).result()
        if isinstance(outcome, Exception):
            raise outcome if isinstance(outcome, CwatrError | ImportError) else LostError(outcome)
        return outcome

    def kill(self, cause: str | None = None) -> None:
        self._cause = self._cause or cause
        self._process.kill()
        self._process.wait()

    def _listen(self) -> None:
        process = self._process
        assert process.stdin
        assert process.stdout
        with process.stdout, suppress(EOFError, KeyError, pickle.UnpicklingError):
            while True:
                number, outcome = pickle.load(process.stdout)
                self._replies[number].set_result(outcome)
        self.kill()
        with self._writing, suppress(OSError):
            process.stdin.close()
        self._ended.set_result(
            LostError(self._cause or f"it died with status {process.returncode}")
        )


class Worker:
    """A process that is started when needed, and again after it is lost."""

    def __init__(self, place: Place) -> None:
        self.place, self._starting = place, threading.Lock()
        self._process: Process | None = None
        self._closed = False

    @property
    def alive(self) -> bool:
        return bool(self._process and self._process.alive)

    def process(self) -> Process:
        with self._starting:
            if self._closed:
                raise CwatrError("the job has stopped")
            if not (self._process and self._process.alive):
                self._process = Process(self.place)
            return self._process

    def close(self) -> None:
        with self._starting:
            self._closed = True
            if self._process:
                self._process.kill()
