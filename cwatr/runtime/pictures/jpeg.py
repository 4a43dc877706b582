"""The segments of a JPEG file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

JPEG, JPEG_END = b"\xff\xd8", b"\xff\xd9"
BASELINE, PROGRESSIVE, END, SCAN, INTERVAL = 0xC0, 0xC2, 0xD9, 0xDA, 0xDD  # markers
_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7\xff]")
_COEFFICIENTS = 64


class Segment(NamedTuple):
    marker: int
    start: int
    end: int  # in a scan, of its header


def segments_of(jpeg: bytes) -> Iterator[Segment]:
    end = len(JPEG)
    while found := _MARKER.search(jpeg, end):
        end = found.end() + int.from_bytes(jpeg[found.end() : found.end() + 2], "big")
        yield Segment(found[0][1], found.start(), end)


def lacks_refinement(jpeg: bytes) -> bool:
    """Whether it is progressive, and ends before some coefficient has got its last bit."""
    owed: set[tuple[int, int]] = set()
    for marker, start, end in segments_of(jpeg):
        head = jpeg[start:end]
        if marker == PROGRESSIVE:
            owed = {(component, i) for component in head[10::3] for i in range(_COEFFICIENTS)}
        elif marker == SCAN and end <= len(jpeg) and len(head) >= 10 and not head[-1] & 15:
            owed -= {(x, i) for x in head[5:-3:2] for i in range(head[-3], head[-2] + 1)}
    return bool(owed)
