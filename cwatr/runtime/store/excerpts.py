"""Download some neighbouring tensors of a safetensors file, and none of the rest.

A safetensors file is 8 bytes of header length, a JSON header, and the tensors' data. An excerpt is
such a file too. It lies in the hub's assets cache, which all of a user's programs share.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from filelock import FileLock
from huggingface_hub import cached_assets_path, constants, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff
from tqdm import tqdm

from cwatr.runtime.store.files import digest, file_sha256

WEIGHT_FILE = "model.safetensors"
_LENGTH, _LONGEST_HEADER = 8, 100_000_000  # bytes, as the format sets them
_NOTES = "__metadata__"
_BLOCK = 1 << 20

Read = Callable[[int, int], Iterable[bytes]]  # a file's bytes from a start to a stop


def excerpt(source: Mapping[str, Any], again: bool) -> Path | None:
    """The tensors with the source's prefix, or None if what came was damaged.

    They are copied from the whole file if the hub's cache has it, unless that failed before.
    """
    repository, revision, checksum = source["repository"], source["revision"], source["sha256"]
    file = cached_assets_path("cwatr", repository, revision) / f"{checksum}.safetensors"
    if _is_sound(file, checksum):  # no lock: a ready cache may be read-only
        return file
    with FileLock(file.with_suffix(".lock")):
        if _is_sound(file, checksum):  # another process has just finished it
            return file
        whole = (
            None if again else try_to_load_from_cache(repository, WEIGHT_FILE, revision=revision)
        )
        url = hf_hub_url(repository, WEIGHT_FILE, revision=revision)
        read = partial(_read_file, Path(whole)) if isinstance(whole, str) else partial(_get, url)
        unfinished = file.with_suffix(".partial")
        try:
            _continue(unfinished, read, source["prefix"], repository)
        except (EOFError, ValueError):
            if again or not isinstance(whole, str):
                raise
            return None
        if not _is_sound(unfinished, checksum):
            unfinished.unlink()
            return None
        return unfinished.replace(file)


def _continue(path: Path, read: Read, prefix: str, title: str) -> None:
    """Complete the excerpt, of which `path` may hold the beginning."""
    header, data_start = _header(read)
    tensors = {n.removeprefix(prefix): x for n, x in header.items() if n.startswith(prefix)}
    offsets = [offset for tensor in tensors.values() for offset in tensor["data_offsets"]]
    if not offsets:
        raise ValueError(f"it has no tensors named {prefix}*")
    first, last = min(offsets), max(offsets)
    for tensor in tensors.values():
        tensor["data_offsets"] = [offset - first for offset in tensor["data_offsets"]]
    text = json.dumps({**tensors, _NOTES: {"header": digest(tensors)}}).encode()
    head = len(text).to_bytes(_LENGTH, "little") + text
    with path.open("a+b") as file:
        file.seek(0)
        if file.read(len(head)) != head:
            file.truncate(0)
            file.write(head)
        done = file.seek(0, 2) - len(head)
        with tqdm(desc=title, initial=done, total=last - first, unit="B", unit_scale=True) as bar:
            _append(file, read, data_start + first + done, data_start + last, bar.update)


def _append(
    file: IO[bytes], read: Read, start: int, stop: int, advance: Callable[[int], object]
) -> None:
    """A connection that breaks is opened again, for as long as each one brings something."""
    while start < stop:
        before = start
        try:
            for block in read(start, stop):
                start += file.write(block)
                advance(len(block))
        except Exception:  # the HTTP library differs between versions of the hub's client
            if start == before:
                raise


def _header(read: Read) -> tuple[dict[str, Any], int]:
    """The header, and where the data starts."""
    length = int.from_bytes(b"".join(read(0, _LENGTH)), "little")
    if not 0 < length <= _LONGEST_HEADER:
        raise ValueError("it is not a safetensors file")
    return dict(json.loads(b"".join(read(_LENGTH, _LENGTH + length)))), _LENGTH + length


def _is_sound(file: Path, checksum: str) -> bool:
    try:
        header, data_start = _header(partial(_read_file, file))
        notes = header.pop(_NOTES)
    except (EOFError, FileNotFoundError, KeyError, TypeError, ValueError):
        return False
    return notes == {"header": digest(header)} and file_sha256(file, data_start) == checksum


def _read_file(path: Path, start: int, stop: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from _cut(iter(partial(file.read, _BLOCK), b""), file.seek(start), start, stop)


def _get(url: str, start: int, stop: int) -> Iterator[bytes]:
    headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
    options: dict[str, Any] = {"timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT, "max_retries": 2}
    with http_stream_backoff("GET", url, headers=build_hf_headers() | headers, **options) as reply:
        hf_raise_for_status(reply)
        # A mirror that knows no ranges sends the file from its beginning.
        yield from _cut(reply.iter_bytes(), start if reply.status_code == 206 else 0, start, stop)


def _cut(blocks: Iterable[bytes], position: int, start: int, stop: int) -> Iterator[bytes]:
    """Of blocks that begin at `position`, the part from `start` to `stop`."""
    for block in blocks:
        yield block[max(start - position, 0) : stop - position]
        if (position := position + len(block)) >= stop:
            return
    raise EOFError("the file ends too soon")
