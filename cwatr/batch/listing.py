"""Stream the pictures and shards that a job's inputs name."""

import glob
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cwatr.batch.items import Item, Shard, cause_of, is_remote, loose, open_location
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.folders import SUFFIXES, pictures_named, walk

TARS, PARQUET = (".tar", ".tar.gz", ".tgz"), (".parquet",)
_WANTED, _LISTS = (*SUFFIXES, *TARS, *PARQUET), (".txt", ".lst", ".list")
_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")  # WebDataset's shard-{000..127}.tar


def listing(inputs: Iterable[str], out: Path) -> Iterator[Item | Shard]:
    """In no particular order, and without what the job itself has written to `out`."""
    own = f"{os.path.abspath(out)}{os.sep}"
    for given in inputs:
        if given.lower().endswith(".txt") and pictures_named(given[:-4]):
            continue  # a sidecar that the shell's `photos/*` took along, and no list
        empty = True
        for found in _expand(given, own):
            empty = False
            yield found
        if empty:
            yield loose(_absolute(given), "no pictures or shards are there")


def _absolute(location: str) -> str:
    return location if is_remote(location) else os.path.abspath(location)


def _unit(location: str) -> Item | Shard:
    name = location.partition("?")[0] if is_remote(location) else location
    return Shard(location) if name.lower().endswith(TARS + PARQUET) else loose(location)


def _expand(given: str, own: str) -> Iterator[Item | Shard]:
    if is_remote(given) or not os.path.lexists(given):
        if numbers := _RANGE.search(given):
            for number in range(int(numbers[1]), int(numbers[2]) + 1):
                yield from _expand(_RANGE.sub(str(number).zfill(len(numbers[1])), given, 1), own)
            return
        if not is_remote(given) and re.search(r"[*?[]", given):
            for path in map(os.path.abspath, glob.iglob(given, recursive=True)):
                # "**" lists a folder and what is in it; the ledger drops what comes twice.
                yield from _folder(path, own) if os.path.isdir(path) else _found([path], own)
            return
    location = _absolute(given)
    if location.lower().endswith(_LISTS):
        yield from _list(location, own)
    elif is_remote(location):
        yield from _remote(location)
    else:
        yield from _folder(location, own) if os.path.isdir(location) else [_unit(location)]


def _folder(folder: str, own: str) -> Iterator[Item | Shard]:
    return _found(walk(folder, _WANTED, ordered=False), own)


def _found(paths: Iterable[str | PictureError], own: str) -> Iterator[Item | Shard]:
    for path in paths:
        if isinstance(path, PictureError):
            yield loose(path.source, path.cause)
        elif path.lower().endswith(_WANTED) and not path.startswith(own):
            yield _unit(path)


def _remote(url: str) -> Iterator[Item | Shard]:
    is_web = url.startswith(("http://", "https://"))
    if "*" not in url and (is_web or url.lower().endswith(_WANTED)):
        yield _unit(url)
        return
    from fsspec.core import url_to_fs

    try:
        filesystem, root = url_to_fs(url)
        prefix = url[: url.rindex(root)] if root in url else filesystem.unstrip_protocol("")
        walked = (f"{top}/{name}" for top, _, names in filesystem.walk(root) for name in names)
        for path in filesystem.glob(root) if "*" in root else walked:
            if path.lower().endswith(_WANTED) and not path.rpartition("/")[2].startswith("."):
                yield _unit(prefix + path)
    except ImportError:
        raise  # its message names the package that this kind of address needs
    except Exception as error:  # each file system has its own
        yield loose(url, f"cannot list it ({cause_of(error)})")


def _list(location: str, own: str) -> Iterator[Item | Shard]:
    """A path or URL on each line. A relative one is from the list's folder, or the current one."""
    folder = os.path.dirname(location)
    try:
        with open_location(location) as file:
            encoding = json.detect_encoding(file.read(4))
            file.seek(0)
            for line in io.TextIOWrapper(file, encoding, errors="surrogateescape"):
                if entry := line.strip().strip('"'):
                    yield from _entry(entry, folder, own)
    except (OSError, UnicodeError) as error:
        yield loose(location, f"cannot read this list ({cause_of(error)})")


def _entry(entry: str, folder: str, own: str) -> Iterator[Item | Shard]:
    if is_remote(entry):
        yield _unit(entry)
    elif is_remote(folder):  # a list from elsewhere names nothing on this machine
        yield _unit(f"{folder}/{entry.lstrip('/')}")
    else:
        beside, here = os.path.abspath(os.path.join(folder, entry)), os.path.abspath(entry)
        present = [path for path in (beside, here) if beside != here and os.path.exists(path)]
        path = present[0] if present else beside
        if len(present) == 2 and not os.path.samefile(beside, here):
            yield loose(path, f"the list could also mean {here}: give absolute paths")
        elif not path.lower().endswith(_WANTED) and os.path.isdir(path):
            yield from _folder(path, own)
        else:
            yield _unit(path)
