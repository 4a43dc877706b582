"""Stream the pictures and shards that a job's inputs name."""

import glob
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from cwatr.batch.items import LISTING, Item, PassedOver, ReadError, Shard, Unit
from cwatr.batch.kinds import HEAD_BYTES, Kind, is_hidden, kind_by_content, kind_by_name
from cwatr.batch.sources import native_path, source_of, url_source
from cwatr.batch.storage import cause_of, opened, seekable, store_of, store_stamp
from cwatr.runtime.addresses import is_url, public_name, split_url
from cwatr.runtime.errors import PictureError
from cwatr.runtime.pictures.folders import pictures_named, walk

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")  # WebDataset's shard-{000..127}.tar
_PIPE = re.compile(r"-|/dev/stdin|/(dev|proc/self)/fd/\d+")  # the last from a shell's <(...)
_URL_WITHOUT_SCHEME = re.compile(r".*\?.*=|[^/]*:[^/]*@")
_LONGEST_LINE = 1 << 16

Listed = Unit | PassedOver


def is_pipe(given: str) -> bool:
    return bool(_PIPE.fullmatch(given))


def unit_at(location: str) -> Unit:
    """For an absolute path or a URL that was named one by one."""
    is_shard = (_kind_by_name(location) or _kind_by_content(location)) == "shard"
    return _unit(location, is_shard)


def resolve_entry(entry: str, origin: str) -> str:
    """Where a path or URL in a list or table leads: beside it, or into the current folder."""
    if is_url(entry):
        return entry
    if is_url(origin):  # a list from elsewhere names nothing on this machine
        folder = split_url(origin).before_query.rpartition("/")[0]
        return f"{folder}/{entry.lstrip('/')}"
    entry = native_path(entry)
    beside = os.path.abspath(os.path.join(os.path.dirname(origin), entry))
    if beside == (here := os.path.abspath(entry)) or not os.path.exists(here):
        return beside
    if os.path.exists(beside) and not os.path.samefile(beside, here):
        raise ReadError(
            f"this could be {public_name(beside)} or {public_name(here)}: give absolute paths"
        )
    return beside if os.path.exists(beside) else here


class Listing:
    """In no particular order, and without what the job itself has written to `out`."""

    def __init__(self, out: Path, timeout: float) -> None:
        self._own, self._timeout = f"{os.path.abspath(out)}{os.sep}", timeout

    def __call__(self, inputs: Iterable[str | os.PathLike[str]]) -> Iterator[Listed]:
        for each in inputs:
            given = os.fspath(each)
            if _is_sidecar(given):
                yield PassedOver(source_of(given))
            else:
                yield from _or_error(self._expand(given), given)

    def _expand(self, given: str) -> Iterator[Listed]:
        is_pattern = is_url(given) or not os.path.lexists(given)
        if is_pipe(given):
            yield from self._list(given)
        elif is_pattern and (numbers := _RANGE.search(given)):
            for number in range(int(numbers[1]), int(numbers[2]) + 1):
                each = _RANGE.sub(str(number).zfill(len(numbers[1])), given, count=1)
                yield from _or_error(self._expand(each), each)
        elif is_url(given):
            yield from self._list(given) if _kind_by_name(given) == "list" else self._remote(given)
        elif is_pattern and re.search(r"[*?[]", given):
            yield from self._glob(given)
        elif os.path.isdir(path := os.path.abspath(given)):
            yield from self._folder(path)
        elif is_pattern and (not kind_by_name(path) or _lacks_scheme(given, path)):
            yield _error(given, "no such file or folder")
        else:
            yield from self._list(path) if kind_by_name(path) == "list" else [unit_at(path)]

    def _glob(self, pattern: str) -> Iterator[Listed]:
        has_all_depths = pattern.endswith(("**", "**/*"))  # it lists what is in each folder, too
        for path in map(os.path.abspath, glob.iglob(pattern, recursive=True)):
            if not os.path.isdir(path):
                yield from self._found(path)
            elif not has_all_depths:
                yield from self._folder(path)

    def _folder(self, folder: str) -> Iterator[Listed]:
        for found in walk(folder, ("",), ordered=False, hidden=True):
            if isinstance(found, PictureError) and os.path.isdir(found.source):
                yield _error(found.source, found.cause)
            elif isinstance(found, str) and is_hidden(found):
                yield from [PassedOver(public_name(found))] * (not found.startswith(self._own))
            else:
                yield from self._found(found if isinstance(found, str) else found.source)

    def _found(self, path: str) -> Iterator[Listed]:
        if path.startswith(self._own):
            return
        kind = kind_by_name(path)
        if not kind and os.path.splitext(path)[1] in ("", ".image"):
            kind = "picture" if _kind_by_content(path) == "picture" else None
        is_input = kind in ("picture", "shard")
        yield _unit(path, kind == "shard") if is_input else PassedOver(public_name(path))

    def _remote(self, url: str) -> Iterator[Listed]:
        parts = split_url(url)
        has_wildcard = "*" in parts.address
        if not has_wildcard and (parts.is_web or _kind_by_name(url)):
            yield unit_at(url)
            return
        try:
            store, root = store_of(url, self._timeout)
            prefix = url[: url.rindex(root)] if root in url else store.unstrip_protocol("")
            files = store.glob(root, detail=True).values() if has_wildcard else _walk(store, root)
            for details in files:
                location, kind = prefix + details["name"], kind_by_name(details["name"])
                if is_hidden(location):
                    yield PassedOver(url_source(location))
                elif details["type"] == "directory":
                    continue
                elif kind in ("picture", "shard"):
                    yield _unit(location, kind == "shard", details)
                else:
                    yield unit_at(url) if location == url else PassedOver(url_source(location))
        except ImportError:
            raise  # its message names the package that this kind of address needs
        except Exception as error:  # each file system has its own
            yield _error(url, f"cannot list it: {cause_of(error)}")

    def _list(self, location: str) -> Iterator[Listed]:
        """A path or URL on each line."""
        origin = "" if is_pipe(location) else location
        try:
            for entry in self._lines(location):
                yield from self._entry(entry, origin)
        except ImportError:
            raise
        except Exception as error:  # each file system has its own
            yield _error(location, f"cannot read this list: {cause_of(error)}")

    def _lines(self, location: str) -> Iterator[str]:
        with ExitStack() as stack:
            file: IO[bytes]
            if is_pipe(location):
                descriptor = sys.stdin.fileno() if location == "-" else location
                file = stack.enter_context(open(descriptor, "rb", closefd=location != "-"))
            else:
                file = stack.enter_context(opened(location, self._timeout)).file
            file = stack.enter_context(seekable(file))
            head = file.read(HEAD_BYTES)
            if b"\0" in head and (kind := kind_by_content(head)):
                raise ReadError(f"it is a {kind}, which must be given as a file")
            file.seek(0)
            text = io.TextIOWrapper(file, json.detect_encoding(head), errors="surrogateescape")
            while line := text.readline(_LONGEST_LINE):
                if "\0" in line or len(line) == _LONGEST_LINE:
                    raise ReadError("it has zeros or a line of over 64 KiB, so it is damaged")
                for part in line.split("\ufeff"):  # where lists were joined
                    if entry := part.strip().strip('"'):
                        yield entry

    def _entry(self, entry: str, origin: str) -> Iterator[Listed]:
        try:
            location = resolve_entry(entry, origin)
        except ReadError as error:
            yield _error(os.path.join(os.path.dirname(origin), native_path(entry)), str(error))
            return
        if is_url(location) and location.endswith("/") and not split_url(location).is_web:
            yield from _or_error(self._remote(location), location)
        elif not kind_by_name(location) and os.path.isdir(location):
            yield from _or_error(self._folder(location), location)
        elif _lacks_scheme(entry, location):
            yield _error(entry, "no such file")
        else:
            yield unit_at(location)


def _walk(store: Any, folder: str) -> Iterator[dict[str, Any]]:
    """fsspec's own `walk` hides errors, such as a wrong secret."""
    for details in store.ls(folder, detail=True):
        name = details["name"].rstrip("/")
        is_inside = name != folder.rstrip("/") and not is_hidden(name)
        yield from _walk(store, name) if details["type"] == "directory" and is_inside else [details]


def _unit(location: str, is_shard: bool, details: dict[str, Any] | None = None) -> Unit:
    source = url_source(location) if is_url(location) else public_name(location)
    stamp, size = (store_stamp(details), details.get("size") or 0) if details else ("", 0)
    if not is_shard:
        return Item({"source": source}, location, stamp)
    with suppress(OSError):  # reading it gives the cause
        size = size or os.path.getsize(location)
    return Shard(source, location, size, stamp)


def _error(location: str, cause: str) -> Item:
    if _lacks_scheme(location, location):
        source = url_source(f"http://{location}").removeprefix("http://")
    else:
        source = "-" if is_pipe(location) else source_of(location)
    return Item({"source": source}, None, LISTING).failed(cause)


def _or_error(found: Iterable[Listed], location: str) -> Iterator[Listed]:
    is_empty = True
    for each in found:
        is_empty &= isinstance(each, PassedOver)
        yield each
    if is_empty:
        yield _error(location, "no pictures or shards are there")


def _lacks_scheme(entry: str, location: str) -> bool:
    """Such as host/a.jpg?token=1, whose secrets must not be recorded as a missing file's name."""
    is_like_url = not is_url(location) and _URL_WITHOUT_SCHEME.match(entry)
    return bool(is_like_url) and not os.path.lexists(location)


def _is_sidecar(given: str) -> bool:
    """A caption that the shell's `photos/*` took along. A list may share a picture's stem, too."""
    if not (given.lower().endswith(".txt") and pictures_named(given[:-4])):
        return False
    with suppress(OSError, ReadError), opened(given, 0) as stream:
        head = stream.head()
        lines = head.decode(json.detect_encoding(head), "ignore").splitlines()
        return not any(is_url(x) or kind_by_name(x.strip().strip('"')) for x in lines)
    return False


def _kind_by_name(location: str) -> Kind | None:
    """A URL may have the name in its query, as in /download?file=a.tar."""
    if not is_url(location):
        return kind_by_name(location)
    url = split_url(location)
    names = [url.address, *(x.strip('"') for x in re.split("[&;]", unquote(url.query)))]
    return next(filter(None, map(kind_by_name, names)), None)


def _kind_by_content(location: str) -> Kind | None:
    """For a URL, the worker that fetches it finds out."""
    if is_url(location):
        return None
    with suppress(OSError, ReadError), opened(location, 0) as stream:
        return kind_by_content(stream.head())
    return None
