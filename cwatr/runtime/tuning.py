"""The constants that are tuned for each model, from the `tuning` key of its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cwatr.runtime.errors import ModelError


class Level(NamedTuple):
    """Added to a word's log-probability: for no support at all, and for full support."""

    colour: tuple[float, float]
    adjective: tuple[float, float]
    action: tuple[float, float]


DETAILS = {
    "plain": Level((-4.5, -4.5), (-4, -4), (-2.5, -2.5)),
    "normal": Level((-1, 1.5), (0, 0), (0, 0)),
    "rich": Level((-1, 6), (0, 4), (0, 0)),
}
DEFAULT_DETAIL = "normal"


@dataclass(frozen=True)
class Tuning:
    """What a manifest leaves out has the value of 0.2.0, so these defaults never change."""

    # In a manifest: {"rich": {"colour": [-1, 5]}}
    details: Mapping[str, Level] = field(default_factory=lambda: DETAILS)
    detail_objects: int = 6  # this many of the surest objects lend their attributes
    detail_object_score: float = 0.4  # an object of this score gives full support
    detail_keyword_score: float = 0.08  # and so does a keyword of this one
    doubt: float = 3.0  # off the log-probability of a class's name, if it has no box at all
    doubt_free_score: float = 0.2  # a box of this score removes the doubt
    min_tag_score: float = 0.65
    min_attribute_score: float = 0.4
    min_keyword_score: float = 0.05
    min_mention_score: float = 0.12  # the caption is a second witness, so a faint box will do
    score_scale: float = 1.5  # score = probability per token * tanh(this * its keywords' scores)
    # The rest is for a model with a lexicon.
    name_bonus: Mapping[str, float] = field(default_factory=dict)  # for the best name, by category
    given_bonus: float = 3.0  # for one of the user's own names
    taught: Sequence[str] = ()  # names from fine-tuning, which count as the user's own
    sure_name_score: float = 0.4  # a name with this share gets all of its bonus
    boxed_discount: float = 0.0  # of that bonus, times the score of the best box of a class
    end_bonus: float = 0.0  # for ending a caption that gets all of that bonus
    name_doubt: float = 0.0  # off the log-probability of a name that fits no better than average
    doubt_free_logit: float = 5.0

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> "Tuning":
        try:
            values = dict(manifest.get("tuning", {}))
            details = DETAILS | {
                name: DETAILS[name]._replace(**{k: (a, b) for k, (a, b) in level.items()})
                for name, level in values.pop("details", {}).items()
            }
            return cls(details, **values)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"this version of cwatr cannot read the model's tuning ({error}): upgrade cwatr"
            ) from error
