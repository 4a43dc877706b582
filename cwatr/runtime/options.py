"""Every option of captioning, defined once.

The typed dictionaries give Python its keywords. The command line, batch jobs and the ROS node
read `OPTIONS`, so a new option needs one line here and the code that uses it.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, TypedDict, TypeVar, cast, get_type_hints

from cwatr.runtime.decoding.search import MAX_BEAMS
from cwatr.runtime.engines.devices import DEVICES, PRECISIONS
from cwatr.runtime.errors import UsageError
from cwatr.runtime.output.results import MIN_OBJECT_SCORE
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.lexicon import MAX_GIVEN
from cwatr.runtime.tuning import DEFAULT_DETAIL, DETAILS

Model = str | os.PathLike[str] | None
Words = Iterable[str] | str | None

T = TypeVar("T", bound=Mapping[str, object])
_NAME_WORDS, _LONGEST_NAME = 6, 80


@dataclass(frozen=True)
class Option:
    help: str
    type: Callable[[str], Any]  # of one value on a command line
    metavar: str
    check: Callable[[str, Any], Any]  # from the name and a value to its one form, fit for JSON
    default: Any = None
    flag: str | None = None  # if it is not the name

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, list)


def check_count(name: str, value: int, most: int) -> int:
    if not isinstance(value, Integral) or not 1 <= value <= most:
        raise UsageError(f"{name} must be a whole number from 1 to {most}, not {value!r}")
    return int(value)


def _count(help: str, most: int, default: int | None = None) -> Option:
    return Option(help, int, "N", lambda name, value: check_count(name, value, most), default)


def _score(help: str, default: float) -> Option:
    def check(name: str, value: Any) -> float:
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise UsageError(f"{name} must be from 0 to 1, not {value!r}")
        return float(value)

    return Option(help, float, "S", check, default)


def _choice(help: str, choices: Sequence[str], default: str | None = None) -> Option:
    def check(name: str, value: str) -> str:
        if value not in choices:
            raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        return value

    return Option(help, str, "|".join(choices), check, default)


def _phrases(help: str, flag: str, most: int) -> Option:
    def check(name: str, value: Any) -> list[str]:
        texts = [*value] if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if len(texts) > most:
            raise UsageError(f"at most {most} words or phrases can be {name}")
        for text in texts:
            if not isinstance(text, str) or not split_words(text):
                raise UsageError(f"{name} takes words or phrases, not {text!r}")
        return [*dict.fromkeys(" ".join(split_words(text)) for text in texts)]

    return Option(f"{help}; may be repeated", str, "WORD", check, [], flag)


def _check_names(name: str, value: Any) -> list[str]:
    texts = [*value] if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise UsageError(f"{name} takes words or phrases, not {wrong[0]!r}")
    parts = (" ".join(part.split()) for text in texts for part in text.split(","))
    labels = [*dict.fromkeys(filter(None, parts))]
    if len(labels) > MAX_GIVEN:
        raise UsageError(f"at most {MAX_GIVEN} names can be given, not {len(labels)}")
    for label in labels:
        if label.startswith("@"):
            raise UsageError(f"{label!r} is no name: only the command line reads names from a file")
        if len(label) > _LONGEST_NAME or not 1 <= len(split_words(label)) <= _NAME_WORDS:
            limits = f"1 to {_NAME_WORDS} words and at most {_LONGEST_NAME} characters"
            raise UsageError(f"a name has {limits}, unlike {label[: 2 * _LONGEST_NAME]!r}")
    return labels


def _switch(help: str) -> Option:
    def check(name: str, value: Any) -> bool:
        if not isinstance(value, bool):
            raise UsageError(f"{name} must be true or false, not {value!r}")
        return value

    return Option(help, bool, "", check, False)


class Controls(TypedDict, total=False):
    """What each call may ask of its results. None leaves a control as it is."""

    detail: Annotated[str | None, _choice("how many attributes", [*DETAILS], DEFAULT_DETAIL)]
    required: Annotated[Words, _phrases("a word or phrase to include", "--require", 4)]
    banned: Annotated[Words, _phrases("a word or phrase to leave out", "--ban", 1000)]
    max_words: Annotated[int | None, _count("the most words in a caption", 10**6)]
    n_best: Annotated[int | None, _count("captions to give", MAX_BEAMS, 1)]
    beams: Annotated[int | None, _count("1 is greedy (default: the model's own)", MAX_BEAMS)]
    min_score: Annotated[float | None, _score("a less sure caption comes back empty", 0.0)]
    min_object_score: Annotated[float | None, _score("drop less sure objects", MIN_OBJECT_SCORE)]
    names: Annotated[
        Words, Option("your own names for things, with commas", str, "A,B|@FILE", _check_names, [])
    ]
    embeddings: Annotated[bool | None, _switch("add each picture's embedding to its result")]


class LoadOptions(Controls, total=False):
    """How a model is loaded. Controls given here are the defaults of every call."""

    device: Annotated[str | None, _choice("where the model runs", DEVICES, "auto")]
    precision: Annotated[str | None, _choice("default: int8 on a CPU, else fp16", PRECISIONS)]
    threads: Annotated[int | None, _count("CPU threads (default: the cores, up to 8)", 256)]


class Options(LoadOptions, total=False):
    """All the arguments of `Captioner.load`."""

    model: Annotated[
        Model,
        Option("a built-in model or a bundle", str, "base|small|DIR", lambda _, x: os.fspath(x)),
    ]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Options, include_extras=True).items()
}


def resolve(kind: type[T], given: Mapping[str, object], defaults: Mapping[str, object] = {}) -> T:
    """Every option of `kind`: as given and checked, or from `defaults`, or its own default."""
    names = kind.__annotations__
    if unknown := [name for name in given if name not in names]:
        raise TypeError(f"unexpected keyword {unknown[0]!r}: the options are {', '.join(names)}")
    values = {name: defaults.get(name, OPTIONS[name].default) for name in names}
    values |= {name: OPTIONS[name].check(name, x) for name, x in given.items() if x is not None}
    return cast(T, values)
