"""Stream the pictures of a tar, and account for every block of it."""

import io
import tarfile
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from typing import IO, Any

from cwatr.batch.items import MAX_PICTURE_BYTES, TOO_LARGE, Item, ReadError, Shard
from cwatr.batch.kinds import COMPRESSIONS, HEAD_BYTES, kind_by_content, kind_by_name, label_of
from cwatr.batch.sources import native_path
from cwatr.runtime.addresses import public_name

_END_MARKER, _LARGEST_RECORD = 2 * tarfile.BLOCKSIZE, 1 << 20
_RAW_PHOTOS = (".arw", ".cr2", ".dng", ".nef", ".pef")  # they start like a TIFF


class _Archive(tarfile.TarFile):
    zeros = 0  # the bytes of zeros since the last member
    start = 0  # of this archive, among several that were joined

    def check_padding(self, end: int) -> None:
        """Zeros close an archive and fill its last record. More stand where data is missing."""
        size, filling = end - self.start, self.zeros - _END_MARKER
        # Records are 10 KiB, or by `tar -b` a power of two, which then divides the size.
        record = size & -size if size % tarfile.RECORDSIZE else 0
        if filling >= max(tarfile.RECORDSIZE + 1, min(record, _LARGEST_RECORD)):
            raise damaged(f"only zeros from byte {end - self.zeros}, as in an unfinished download")


class _Header(tarfile.TarInfo):
    """tarfile stops without a word at zeros, and at a header that is cut or garbled."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # a block of zeros
                archive.zeros += tarfile.BLOCKSIZE
                if archive.zeros > _LARGEST_RECORD + _END_MARKER:
                    archive.check_padding(archive.offset + tarfile.BLOCKSIZE)
            elif type(error).__name__ == "EmptyHeaderError" and archive.zeros:  # the end
                archive.check_padding(archive.offset)
            else:
                raise damaged(f"{error} at byte {archive.offset}") from None
            raise
        if archive.zeros:
            if archive.zeros < _END_MARKER:
                raise damaged(f"a header of zeros before byte {header.offset}")
            archive.check_padding(header.offset)
            archive.start, archive.zeros = header.offset, 0
        return header


class _Compressed(io.RawIOBase):
    """gzip passes over any number of zeros at the end, though they may stand for a last stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zeros = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        if not data and self._zeros > tarfile.RECORDSIZE:
            raise damaged("it ends in zeros, as in an unfinished download")
        rest = len(data.rstrip(b"\0"))
        self._zeros = len(data) - rest + (0 if rest else self._zeros)
        return data


def damaged(detail: object) -> ReadError:
    return ReadError(f"damaged or truncated shard ({detail})")


def read_tar(file: io.BufferedReader, shard: Shard, passed_over: Counter[str]) -> Iterator[Item]:
    """A picture that ends in zeros waits for the next header, as the zeros may be a hole."""
    waiting: list[Item] = []
    for item in _members(file, shard, passed_over):
        yield from waiting
        waiting = []
        if item and isinstance(item.content, bytes) and item.content.endswith(b"\0"):
            waiting = [item]
        elif item:
            yield item
    yield from waiting


def _members(
    file: io.BufferedReader, shard: Shard, passed_over: Counter[str]
) -> Iterator[Item | None]:
    """None for a member that is no picture."""
    head, names = file.peek(HEAD_BYTES), Counter[str]()
    module = next((x for magic, x in COMPRESSIONS.items() if head.startswith(magic)), None)
    # Unlike tarfile's own, these readers go on after the first compressed stream.
    is_plain = not module or head[257:262] == b"ustar"
    stream = file if is_plain else import_module(str(module)).open(_Compressed(file))
    options: dict[str, Any] = {"tarinfo": _Header, "ignore_zeros": True, "encoding": "utf-8"}
    with _Archive.open(fileobj=stream, mode="r|", bufsize=1 << 14, **options) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isdir():
                continue
            name = public_name(native_path(member.name)).removeprefix("./")
            folder, slash, base = name.rpartition("/")
            content = archive.extractfile(member) if member.isfile() else None
            start = content.read(HEAD_BYTES) if content else b""
            if not _is_picture(base, start):
                passed_over[label_of(name)] += 1
                yield None
                continue
            unique = name
            while names[unique]:
                names[name] += 1
                unique = f"{name}#{names[name]}"
            names[unique] += 1
            item = shard.member(unique, folder + slash + base.partition(".")[0], None)
            yield _read(item, member, start, content)
    if file.read(1):
        raise damaged("other data follows the compressed archive")


def _is_picture(name: str, start: bytes) -> bool:
    if name.startswith("._") or name.lower().endswith(_RAW_PHOTOS):  # the first: macOS's metadata
        return False
    return "picture" in (kind_by_name(name), kind_by_content(start))


def _read(item: Item, member: tarfile.TarInfo, start: bytes, rest: IO[bytes] | None) -> Item:
    if rest is None:
        return item.failed("a link or device, not a file")
    if member.size > MAX_PICTURE_BYTES:
        return item.failed(TOO_LARGE)
    return item._replace(content=start + rest.read())
