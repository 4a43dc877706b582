"""Find the reference picture that an entry of a results file is about."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from cwatr.data.samples import Sample
from cwatr.runtime.pictures.folders import SUFFIXES

_NAME_KEYS = ("source", "file_name")
_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)")


class Listed(NamedTuple):
    """A picture as one reference file lists it."""

    id: str
    sample: Sample
    image: Mapping[str, Any]


class Matcher:
    """A file name decides before an id, since tools make up ids from the numbers in names."""

    def __init__(self, listed: Iterable[Listed]) -> None:
        self._by_id: dict[str, list[Listed]] = defaultdict(list)
        self._by_stem: dict[str, list[Listed]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[Listed]] = defaultdict(list)
        self._by_name: dict[tuple[str, ...], list[Listed]] = defaultdict(list)
        for each in listed:
            self._by_id[each.id].append(each)
            if name := each.sample.file_name:
                self._by_name[_pieces(name)].append(each)
                for ending in _endings(str(each.sample.path)):
                    self._by_ending[ending].append(each)
                if each.id == name:  # it has no id of its own
                    self._by_stem[_stem(name)].append(each)

    def __call__(self, id_: str, result: Mapping[str, Any]) -> Listed:
        names = [name for key in _NAME_KEYS if isinstance(name := result.get(key), str)]
        for name in names:
            if named := self._named(name):
                return _only(named, name)
        found = self._by_id.get(id_) or self._named(id_) or self._by_stem.get(_stem(id_))
        if not found:
            raise ValueError(f"image_id {id_} is not in the references")
        match = _only(found, f"image_id {id_}")
        pictures = [name for name in names if name.lower().endswith(SUFFIXES)]
        if pictures and (own := match.sample.file_name) and _stem(pictures[0]) != _stem(own):
            raise ValueError(
                f"{pictures[0]} is not in the references, where image_id {id_} is {own}"
            )
        return match

    def _named(self, name: str) -> list[Listed]:
        """Those whose path ends in the name, or else whose name is the longest ending of it."""
        by_name = (self._by_name.get(ending) for ending in _endings(name))
        return self._by_ending.get(_pieces(name)) or next(filter(None, by_name), [])


def _only(found: Sequence[Listed], what: str) -> Listed:
    """Several files may list one picture, each with some of its fields."""
    first = found[0]
    if other := next((each.sample for each in found if each.sample is not first.sample), None):
        paths = (sample.path or "one without a file name" for sample in (first.sample, other))
        raise ValueError("{} could be the references' {} or {}".format(what, *paths))
    return first._replace(image={key: x for each in found for key, x in each.image.items()})


def _pieces(name: str) -> tuple[str, ...]:
    """A colon parts an archive from its member."""
    return tuple(piece for piece in re.split(r"[/\\:]", name) if piece not in ("", "."))


def _endings(name: str) -> list[tuple[str, ...]]:
    pieces = _pieces(name)
    return [pieces[start:] for start in range(len(pieces))]


def _stem(name: str) -> str:
    """COCO_val2014_000000000042.jpg, 000000000042.jpg and 42 are one picture."""
    last = "".join(_pieces(name)[-1:])
    stem = PurePosixPath(last).stem if last.lower().endswith(SUFFIXES) else last
    return number[1] if (number := _COCO_NAME.fullmatch(stem)) else stem
