"""Get a picture's bytes and their digest, so that one that has a record is not captioned again."""

from cwatr.batch.items import MAX_PICTURE_BYTES, TOO_LARGE, Item, Shard, Unit
from cwatr.batch.kinds import kind_by_content
from cwatr.batch.sources import digest_of, digest_of_file
from cwatr.batch.storage import cause_of, local_stamp, opened
from cwatr.runtime.addresses import is_url

_MOST_OF_OTHERS = 32 << 20  # bytes of what does not look like a picture, such as a video stream


def is_remote(item: Item) -> bool:
    return isinstance(item.content, str) and is_url(item.content)


def fetch(item: Item, timeout: float) -> Unit:
    """The item with its bytes in place of its URL, or the shard that it turns out to be."""
    if not is_remote(item):
        return item
    url = str(item.content)
    try:
        # A URL that has its record is only checked for a change, which is not worth a wait.
        with opened(url, timeout, retry=not item.known_stamp) as stream:
            item = item._replace(stamp=stream.stamp)
            if stream.stamp and stream.stamp == item.known_stamp:
                return item.finished({})
            kind = kind_by_content(stream.head())
            if kind == "shard" and "shard" not in item.fields:
                return Shard(item.source, url, stamp=stream.stamp)
            data, most = bytearray(), MAX_PICTURE_BYTES if kind else _MOST_OF_OTHERS
            while block := stream.file.read(1 << 20):
                data += block
                if len(data) > most:
                    return item.failed(TOO_LARGE if kind else "not a picture")
        content = bytes(data)
        return item._replace(content=content).with_digest(digest_of(content))
    except ImportError:
        raise
    except Exception as error:  # each file system has its own
        return item._replace(stamp="").failed(cause_of(error))


def look_at_file(item: Item) -> Item:
    """An error from here has no stamp, so the next run tries again."""
    if not isinstance(item.content, str):
        return item
    try:
        stamp = local_stamp(item.content)
        return item._replace(stamp=stamp).with_digest(digest_of_file(item.content))
    except Exception as error:
        return item._replace(stamp="").failed(cause_of(error))
