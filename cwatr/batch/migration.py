"""Bring an output folder of format 1 to format 2.

Format 1 had its manifest among the parts, keywords as a Parquet map, and most of each URL's query
in its records. It knew its inputs by name alone. A migration that is killed can be run again.
"""

import re
from pathlib import Path

from cwatr.batch.items import Record, renamed, unit_and_member
from cwatr.batch.parts import (
    STATE,
    index_file,
    parts_in,
    read_part,
    rebuilt_entries,
    replace_part,
    write_entries,
)
from cwatr.batch.sidecars import Sidecars
from cwatr.batch.sources import address_of, url_source
from cwatr.runtime.addresses import is_url

_DROPPED_BY_FORMAT_1 = re.compile(
    r"(?<=[?&])(x-(amz|goog)-[^=]*|[^=&]*(token|signature|secret|password|api_?key|accesskeyid)"
    r"|sig|expires)=[^&]*&?",
    re.IGNORECASE,
)


def source_in_format_1(url: str) -> str:
    """What this URL's record from format 1 is called after the migration."""
    return url_source(_DROPPED_BY_FORMAT_1.sub("", url))


def migrate_parts(out: Path, sidecars: Sidecars | None) -> None:
    """Call it under the folder's lock."""
    for part in parts_in(out):
        if index_file(part).exists():
            continue
        old, written = list(read_part(part)), part.stat().st_mtime_ns
        new = [*map(_without_secrets, old)]
        for before, after in zip(old, new, strict=True):
            if sidecars and before is not after:
                sidecars.follow(before, after)
        new = [*{record["source"]: record for record in new}.values()]
        if new == old and part.suffix == ".jsonl":
            write_entries(part, rebuilt_entries(new, written))
        else:
            replace_part(part, new, rebuilt_entries(new, written))
    for pattern in ("*.keys", "*.seals"):
        for file in (out / STATE).glob(pattern):
            file.unlink()


def _without_secrets(record: Record) -> Record:
    unit, _ = unit_and_member(record)
    if not is_url(unit) or address_of(unit) != unit or url_source(unit) == unit:
        return record
    return renamed(record, url_source(unit))
