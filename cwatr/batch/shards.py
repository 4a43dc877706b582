"""Read a shard: every picture gets an item, and the shard either an end or an error."""

import os
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterator
from lzma import LZMAError

from cwatr.batch.items import Item, ReadError, Shard, ShardEnd
from cwatr.batch.kinds import PARQUET_MAGIC
from cwatr.batch.sources import address_of, digest_of
from cwatr.batch.storage import Opened, cause_of, opened, seekable
from cwatr.batch.tars import damaged, read_tar
from cwatr.runtime.addresses import is_url, split_url

ADDRESS_TABLE = "table of addresses"


def read_shard(shard: Shard, timeout: float) -> Iterator[Item | ShardEnd]:
    """If it is damaged: the pictures before that, and an error."""
    passed_over, count = Counter[str](), 0
    try:
        with opened(shard.location, timeout) as stream:
            stamp = stream.stamp
            for item in _items(stream, shard, passed_over, timeout):
                count += 1
                if isinstance(item.content, bytes):
                    yield item.with_digest(digest_of(item.content))
                else:
                    yield item
                    stamp = "" if item.content else stamp  # a file that it names may change
        if not count and not passed_over[ADDRESS_TABLE]:
            others = ", ".join(f"{n} {label}" for label, n in (+passed_over).most_common(5))
            raise ReadError("no pictures are in this shard" + (others and f" (only {others})"))
        yield ShardEnd(shard.source, stamp, dict(+passed_over))
    except ImportError:
        raise
    except Exception as error:  # archives, decompressors and file systems each have their own
        yield shard.failed(cause_of(damaged(error) if _is_damage(error) else error))


def _items(
    stream: Opened, shard: Shard, passed_over: Counter[str], timeout: float
) -> Iterator[Item]:
    head = stream.head()
    is_table = head.startswith(PARQUET_MAGIC) or address_of(shard.source).endswith(".parquet")
    if not is_table or head[257:262] == b"ustar":
        yield from read_tar(stream.file, shard, passed_over)
        return
    from cwatr.batch.tables import AddressTableError, read_table

    try:
        with seekable(stream.file) as file:
            yield from read_table(file, shard, passed_over)
    except AddressTableError:
        if not _has_pictures_beside(shard.location, timeout):
            raise
        passed_over[ADDRESS_TABLE] += 1


def _has_pictures_beside(location: str, timeout: float) -> bool:
    """img2dataset writes 00000.parquet beside 00000.tar, or beside a folder 00000."""
    url = split_url(location) if is_url(location) else None
    stem, query = (
        os.path.splitext(url.before_query if url else location)[0],
        url.query if url else "",
    )
    try:
        with opened(f"{stem}.tar{query}", timeout):
            return True
    except Exception:  # each file system has its own
        return os.path.isdir(stem)


def _is_damage(error: Exception) -> bool:
    """Whether it is a format's complaint, whose text holds no address."""
    kinds = (tarfile.TarError, zlib.error, LZMAError, EOFError)
    is_plain = type(error) is OSError and error.errno is None and "://" not in str(error)
    name = type(error).__name__
    return isinstance(error, kinds) or is_plain or name in ("ArrowInvalid", "BadGzipFile")
