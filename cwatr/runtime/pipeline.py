"""From decoded frames to results: perception, search, then the result's fields.

`Captioner` is the face that users see. Streams, batch jobs and benchmarks, which read pictures
in their own ways, get this object from `captioner.pipeline_of`.
"""

import os
from collections.abc import Sequence

import numpy as np

from cwatr.runtime.decoding.filters.base import Hypothesis
from cwatr.runtime.decoding.search import Search
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines.backend import PERCEPTION_OUTPUTS, Backend, StageTimer, untimed
from cwatr.runtime.options import Controls, resolve
from cwatr.runtime.output.builder import ResultBuilder
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.blank import why_blank, with_contrast
from cwatr.runtime.pictures.reading import Frame
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.tuning import Tuning


class Pipeline:
    def __init__(self, bundle: Bundle, backend: Backend, defaults: Controls) -> None:
        self.bundle, self.backend, self._defaults = bundle, backend, defaults
        self._process = os.getpid()
        self._default_request = Request.of(bundle, defaults)
        self._search = Search(bundle.vocabulary, bundle.max_tokens)
        tuning = Tuning.of(bundle.manifest)
        self._bias = WordBias(bundle.vocabulary, tuning)
        self._builder = ResultBuilder(bundle.vocabulary, tuning)

    def request(self, controls: Controls | None = None) -> Request:
        """Check the controls once, for any number of runs."""
        if not controls:
            return self._default_request
        return Request.of(self.bundle, resolve(Controls, controls, self._defaults))

    def run(
        self,
        frames: Sequence[Frame],
        request: Request,
        timer: StageTimer = untimed,
        *,
        overlapped: bool = False,
    ) -> list[Result]:
        """For `backend.batch_size` frames at most. `overlapped` says that others run beside it."""
        if os.getpid() != self._process:
            self.backend, self._process = self.backend.after_fork(), os.getpid()
        backend = self.backend.for_throughput() if overlapped else self.backend
        reasons = [why_blank(frame.pixels, frame.size) for frame in frames]
        scenes = [frame for frame, reason in zip(frames, reasons, strict=True) if not reason]
        results = iter(self._infer(scenes, request, timer, backend) if scenes else ())
        return [
            Result("", 0.0, [], [], frame.size, frame.source, reason=reason)
            if reason
            else next(results)
            for frame, reason in zip(frames, reasons, strict=True)
        ]

    def _infer(
        self, frames: Sequence[Frame], request: Request, timer: StageTimer, backend: Backend
    ) -> list[Result]:
        pixels, count = np.stack([with_contrast(frame.pixels) for frame in frames]), len(frames)
        timer("preprocess")
        with backend.run(pixels, request.rules.beams, timer) as run:
            perception = {name: run.perception[name] for name in PERCEPTION_OUTPUTS}
            hypotheses: Sequence[Sequence[Hypothesis]] = [()] * count
            if not request.objects_only:
                bias = self._bias(perception, count, request.detail)
                hypotheses = self._search(run, count, request.rules, bias)
            rows = ({name: x[row] for name, x in perception.items()} for row in range(count))
            parts = zip(rows, frames, hypotheses, strict=True)
            return [self._builder(*each, request) for each in parts]
