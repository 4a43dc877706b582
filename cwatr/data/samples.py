"""What annotation files say of a picture, whatever their format."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cwatr.runtime.errors import DataError

Box = tuple[float, float, float, float]  # x0, y0, x1, y1 as fractions of the picture


@dataclass(frozen=True, slots=True)
class Instance:
    label: str
    box: Box
    crowd: bool = False
    score: float = 1.0
    attributes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Region:
    box: Box
    attributes: tuple[str, ...]
    phrases: tuple[str, ...]


@dataclass(slots=True)
class Sample:
    """All that the files say of one picture."""

    id: str
    file_name: str | None  # None: words and boxes with no picture
    boxed: bool = False  # listed in a file of boxes, so having none means that there are none
    captions: list[str] = field(default_factory=list)
    instances: list[Instance] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the width and height that its boxes were drawn on
    path: Path | None = None  # where its picture should be
    domain: str | None = None  # nocaps' in-domain, near-domain or out-domain
    mentioned: list[Instance] = field(default_factory=list)  # of a prediction: its caption's boxes
    subjects: list[str] = field(default_factory=list)  # what it shows, without saying where
    split: str | None = None  # train, val or test, if its dataset says so

    def check_upright(self, size: tuple[int, int]) -> None:
        """Some labelling tools ignore EXIF rotation, and their boxes would land elsewhere."""
        if self.size == size[::-1] != size:
            raise DataError(
                f"{self.file_name} is {size[0]}x{size[1]} when upright, but its boxes are for "
                f"{size[1]}x{size[0]}: remove its EXIF rotation, or label the upright picture"
            )


def find_pictures(samples: Sequence[Sample]) -> list[Path]:
    """Each sample's file; missing ones are named before any work starts."""
    paths = [sample.path or Path(f"<image {sample.id}>") for sample in samples]
    if missing := [path for path in paths if not path.is_file()]:
        listed = ", ".join(map(str, missing[:5]))
        hint = " (name their folder with --images)" if len(missing) == len(paths) else ""
        raise DataError(f"{len(missing)} of {len(paths)} pictures are missing{hint}: {listed}")
    return paths


def area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def iou(a: Box, b: Box) -> float:
    shared = area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))
    return shared / max(area(a) + area(b) - shared, 1e-9)
