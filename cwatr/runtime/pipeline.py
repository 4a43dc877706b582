"""From decoded frames to results: perception, search, then the result's fields.

`Captioner` is the face that users see. Streams, batch jobs and benchmarks, which read pictures
in their own ways, get this object from `captioner.pipeline_of`.
"""

import os
from collections.abc import Sequence
from functools import lru_cache, partial

from cwatr.runtime.decoding.filters.base import Hypothesis
from cwatr.runtime.decoding.search import Search
from cwatr.runtime.decoding.word_bias import WordBias
from cwatr.runtime.engines.backend import PERCEPTION_OUTPUTS, Backend, StageTimer, untimed
from cwatr.runtime.errors import PictureError
from cwatr.runtime.names.given import GivenNames
from cwatr.runtime.options import OPTIONS, Controls, Words, resolve
from cwatr.runtime.output.builder import ResultBuilder
from cwatr.runtime.output.results import Result
from cwatr.runtime.pictures.blank import why_each_blank, with_contrast
from cwatr.runtime.pictures.reading import Frame, Picture, read_frame
from cwatr.runtime.request import Request
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.runtime.tuning import Tuning

_NAME_LISTS = 8  # that stay prepared


class _Language:
    """All that depends on the vocabulary, and so on the user's own names."""

    def __init__(self, bundle: Bundle, names: Sequence[str]) -> None:
        given, tuning = GivenNames(bundle, names), Tuning.of(bundle.manifest)
        self.vocabulary, self.inputs = given.vocabulary, given.inputs
        self.search = Search(self.vocabulary, bundle.max_tokens)
        self.bias = WordBias(self.vocabulary, tuning)
        self.builder = ResultBuilder(self.vocabulary, tuning)


class Pipeline:
    def __init__(self, bundle: Bundle, backend: Backend, defaults: Controls) -> None:
        self.bundle, self.backend, self._defaults = bundle, backend, defaults
        self._process = os.getpid()
        self._language = lru_cache(_NAME_LISTS)(partial(_Language, bundle))
        self._default_request = self._checked(defaults)

    @property
    def vocabulary(self) -> Vocabulary:
        """With the names that the model was loaded with."""
        return self._language(self._default_request.names).vocabulary

    def names_to_download(self, names: Words) -> list[str]:
        """Those that are neither in the lexicon, nor in the bundle, nor in the cache."""
        return GivenNames(self.bundle, OPTIONS["names"].check("names", names or ())).to_download

    def request(self, controls: Controls | None = None) -> Request:
        """Check the controls once, for any number of runs."""
        if not controls:
            return self._default_request
        return self._checked(resolve(Controls, controls, self._defaults))

    def _checked(self, controls: Controls) -> Request:
        language = self._language(tuple(controls["names"] or ()))
        return Request.of(self.bundle, controls, language.vocabulary)

    def read(self, picture: Picture, timer: StageTimer = untimed) -> Frame:
        """`read_frame`, on the GPU where that is faster."""
        if not self.resizes(picture):
            return read_frame(picture, self.bundle.side, timer)
        if isinstance(frame := self.resize([picture])[0], PictureError):
            raise frame
        return frame

    def resizes(self, picture: object) -> bool:
        return bool((resizer := self._own_backend().resizer) and resizer.takes(picture))

    def resize(self, pictures: Sequence[object]) -> list[Frame | PictureError]:
        """Pictures that it `resizes`, all at once."""
        return resizer(pictures) if (resizer := self._own_backend().resizer) else []

    def _own_backend(self) -> Backend:
        if os.getpid() != self._process:
            self.backend, self._process = self.backend.after_fork(), os.getpid()
        return self.backend

    def run(
        self,
        frames: Sequence[Frame],
        request: Request,
        timer: StageTimer = untimed,
        *,
        overlapped: bool = False,
    ) -> list[Result]:
        """For `backend.batch_size` frames at most. `overlapped` says that others run beside it."""
        backend = self._own_backend().for_throughput() if overlapped else self._own_backend()
        reasons = why_each_blank(
            [x.pixels for x in frames], [x.size for x in frames], [x.block_means for x in frames]
        )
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
        pixels, count = [with_contrast(frame.pixels) for frame in frames], len(frames)
        language = self._language(request.names)
        timer("preprocess")
        with backend.run(pixels, request.rules.beams, timer, language.inputs) as run:
            outputs = run.perception
            perception = {name: outputs[name] for name in PERCEPTION_OUTPUTS if name in outputs}
            hypotheses: Sequence[Sequence[Hypothesis]] = [()] * count
            if not request.objects_only:
                run.prefill()
                bias = language.bias(perception, count, request.detail)
                hypotheses = language.search(run, count, request.rules, bias)
        return language.builder(perception, frames, hypotheses, request)
