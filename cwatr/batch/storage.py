"""Open a path or URL, and say why that failed without repeating the address."""

import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from cwatr.batch.items import ReadError
from cwatr.batch.kinds import HEAD_BYTES
from cwatr.batch.sources import digest_of
from cwatr.runtime.addresses import is_url, split_url

NOT_A_FILE = "a pipe, socket, device or folder, not a file"
_BUFFER, _STORE_BLOCK = 1 << 16, 8 << 20
# The names that fsspec's file systems have for what changes with a file's content.
_VERSIONS = ("ETag", "etag", "md5Hash", "blob_id", "mtime", "LastModified", "last_modified")


class Opened(NamedTuple):
    file: io.BufferedReader
    stamp: str  # empty if nothing tells whether it has changed

    def head(self) -> bytes:
        """The first bytes, which stay to be read."""
        return self.file.peek(HEAD_BYTES)[:HEAD_BYTES]


@contextmanager
def opened(location: str, timeout: float, retry: bool = True) -> Iterator[Opened]:
    raw: Any
    if not is_url(location):
        stamp = local_stamp(location)
        raw = io.FileIO(location)
    elif (url := split_url(location)).is_web:
        from cwatr.batch.web import Download

        raw = Download(url, timeout, retry)
        stamp = raw.stamp
    else:
        raw, stamp = _open_in_store(location, timeout)
    with io.BufferedReader(raw, _BUFFER) as file:
        yield Opened(file, stamp)


@contextmanager
def seekable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """The file, or a temporary copy of it."""
    if file.seekable():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy


def local_stamp(path: str) -> str:
    """With the change time, since `cp -p` and `rsync` keep the modification time."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise ReadError(NOT_A_FILE)
    return f"{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


def store_stamp(details: Mapping[str, Any]) -> str:
    version = next((details[name] for name in _VERSIONS if details.get(name)), None)
    return digest_of(f"{version} {details.get('size')}") if version else ""


def store_of(url: str, timeout: float) -> tuple[Any, str]:
    """The fsspec file system, and the path in it."""
    from fsspec import available_protocols, config
    from fsspec.core import url_to_fs

    scheme = split_url(url).scheme
    if scheme.rpartition("::")[2] not in available_protocols():
        raise ReadError("an unknown kind of URL")
    if scheme not in ("s3", "s3a"):
        store, path = url_to_fs(url)
        return store, path
    limits = {"connect_timeout": timeout, "read_timeout": timeout}
    settings = {"retries": {"mode": "standard"}} | config.conf.get("s3", {}).get(
        "config_kwargs", {}
    )
    store, path = url_to_fs(url, config_kwargs=settings | limits, use_listings_cache=False)
    store.retries = 2  # each of these tries is three of botocore's
    return store, path


def cause_of(error: Exception) -> str:
    if isinstance(error, ReadError):
        return str(error)
    if isinstance(reply := getattr(error.__cause__, "response", None), dict):  # from S3
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return f"the store answered {reply['Error'].get('Code')} (HTTP {status})"
    if isinstance(error, OSError) and error.strerror and "://" not in error.strerror:
        return error.strerror.lower()
    if isinstance(error, FileNotFoundError | PermissionError):
        return "no such file" if isinstance(error, FileNotFoundError) else "permission denied"
    return f"cannot read it ({type(error).__name__})"


def _open_in_store(url: str, timeout: float) -> tuple[Any, str]:
    store, path = store_of(url, timeout)
    try:
        details = store.info(path)
    except PermissionError:
        store.cat_file(path, 0, 1)  # S3 tells a wrong secret from a ban only in reply to a GET
        raise
    if details["type"] not in ("file", "link"):
        raise ReadError(NOT_A_FILE)
    return store.open(path, "rb", block_size=_STORE_BLOCK), store_stamp(details)
