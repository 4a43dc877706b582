"""Find the pictures in folders."""

import os
from collections.abc import Iterable, Iterator

from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.files import NOT_A_FILE
from cwatr.runtime.pictures.reading import Picture

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".hif", ".tif", ".tiff", ".gif", ".bmp", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)


def expand(inputs: Iterable[Picture | PictureError]) -> Iterator[Picture | PictureError]:
    """The inputs, with each folder replaced by its pictures at any depth, in name order."""
    for item in inputs:
        if not (isinstance(item, str | os.PathLike) and os.path.isdir(item)):
            yield item
            continue
        empty = True
        for found in walk(os.fspath(item), SUFFIXES, ordered=True):
            empty = False
            yield found
        if empty:
            yield PictureError(os.fspath(item), "no pictures in this folder")


def walk(
    folder: str,
    suffixes: tuple[str, ...],
    *,
    ordered: bool,
    hidden: bool = False,
    visited: set[str] | None = None,
) -> Iterator[str | PictureError]:
    """Unless `ordered`, a folder's names are never all in memory.

    With `hidden`, it also gives hidden files and folders, but does not enter the latter.
    """
    visited = set() if visited is None else visited
    if (real := os.path.realpath(folder)) in visited:  # a link back to a parent
        return
    visited.add(real)
    try:
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name) if ordered else entries:
                if entry.name.startswith("."):  # such as the "._photo.jpg" that macOS leaves
                    yield from [entry.path] * hidden
                elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                    yield from walk(
                        entry.path, suffixes, ordered=ordered, hidden=hidden, visited=visited
                    )
                elif entry.name.lower().endswith(suffixes):
                    is_special = not entry.is_file() and os.path.exists(entry)
                    yield PictureError(entry.path, NOT_A_FILE) if is_special else entry.path
    except OSError as error:
        yield PictureError(folder, str(error.strerror).lower())


def pictures_named(stem: str) -> list[str]:
    """The pictures that this path is, or is the beginning of up to the suffix."""
    cases = (spell(suffix) for suffix in SUFFIXES for spell in (str.lower, str.upper, str.title))
    names = [stem] * stem.lower().endswith(SUFFIXES) + [stem + suffix for suffix in cases]
    return list(filter(os.path.exists, names))
