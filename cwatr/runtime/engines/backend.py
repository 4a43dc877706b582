"""What the search and the captioner need from an inference engine.

The graphs are wired by tensor name: an output feeds every later input of its name, and the step
graph's `next_state_N` is its `state_N` of the following step.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cwatr.runtime.engines.gpu.resizer import Resizer

Tensors = Mapping[str, NDArray[Any]]
Pixels = NDArray[np.uint8]  # [side, side, 3]

StageTimer = Callable[[str], None]  # told each stage's name when that stage is over

PERCEPTION_GRAPHS = ("backbone", "detector", "attributes")
PERCEPTION_OUTPUTS = (
    "boxes",
    "scores",
    "labels",
    "attribute_scores",
    "tag_scores",
    "keyword_scores",
    # A model with a lexicon has these too.
    "names",
    "name_forms",
    "word_logits",
    "embedding",
)
STEP_OUTPUTS = ("log_probs", "candidates")
NEXT = "next_"
GIVEN = "given_"  # inputs for the user's own names: the same for a whole batch, and 0 without any
NO_NAMES: Tensors = MappingProxyType({})


def untimed(stage: str) -> None:
    pass


class Stepper(Protocol):
    def step(self, inputs: Tensors) -> tuple[NDArray[Any], NDArray[Any]]:
        """The `STEP_OUTPUTS`. An input that is left out keeps its last value."""


class Run(Stepper, Protocol):
    """One batch, perceived. The KV cache stays inside."""

    @property
    def perception(self) -> Tensors:
        """Those of the `PERCEPTION_OUTPUTS` that the model has. They outlive the run."""

    def prefill(self) -> None:
        """Let a device start on this early. The first step sees to it otherwise."""


class Backend(Protocol):
    @property
    def batch_size(self) -> int:
        """The most pictures that one run takes."""

    @property
    def resizer(self) -> "Resizer | None": ...

    def run(
        self,
        pixels: Sequence[Pixels],
        beams: int,
        timer: StageTimer = untimed,
        given: Tensors = NO_NAMES,
    ) -> AbstractContextManager[Run]:
        """Safe to call from several threads. `given` has all of the `GIVEN` inputs, or none."""

    def for_throughput(self) -> "Backend":
        """The backend that gets through many pictures fastest when runs overlap."""

    def after_fork(self) -> "Backend":
        """One that works in a forked child, which has none of its parent's threads."""
