"""Caption files for `--format txt`: beside a local picture, and else in the output folder."""

import errno
import os
from pathlib import Path
from urllib.parse import quote

from cwatr.batch.items import Item, Record
from cwatr.batch.parts import caption_digest
from cwatr.batch.progress import Summary
from cwatr.batch.sources import path_of
from cwatr.batch.storage import cause_of
from cwatr.runtime.addresses import is_url
from cwatr.runtime.pictures.folders import pictures_named
from cwatr.runtime.store.files import sha256, write_atomically

_LONGEST = 1 << 16  # a longer file is not one of ours


class Sidecars:
    def __init__(self, out: Path, overwrite: bool, summary: Summary) -> None:
        self._out, self._overwrite, self._summary = out, overwrite, summary

    def write(self, item: Item, earlier_caption: str | None = None) -> Item:
        """Gives the item, or an error if this one file cannot be written.

        A sidecar that still has the job's earlier caption (a digest) is the job's to replace.
        """
        text = item.fields.get("text")
        if text is None and earlier_caption is None:
            return item
        try:
            path = self._path(item.fields, count=bool(text))
            present = _text_in(path)
            is_ours = present is not None and caption_digest(present) == earlier_caption
            if not text:  # an empty file would teach a model that reads it an empty caption
                if is_ours:
                    path.unlink()
            elif present == text:  # as after a killed run
                pass
            elif is_ours or self._overwrite or not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, f"{text}\n".encode())
            else:
                self._summary.sidecars_kept += 1
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            names = {
                name: x for name, x in item.fields.items() if name in ("source", "shard", "key")
            }
            return item._replace(fields=names).failed(
                f"cannot write its sidecar ({cause_of(error)})"
            )
        return item

    def follow(self, old: Record, new: Record | None) -> None:
        """A record is renamed, or dropped."""
        if not old.get("text"):
            return
        if not _is_local(old) and (path := self._path(old)).exists():
            if new:
                (target := self._path(new)).parent.mkdir(exist_ok=True)
                path.replace(target)
            elif _text_in(path) == old["text"]:
                path.unlink()
            if not any(os.scandir(path.parent)):
                path.parent.rmdir()
        elif new:
            self.write(Item(new, None))

    def _path(self, record: Record, count: bool = False) -> Path:
        if not _is_local(record):
            return self._in_output(record)
        path = path_of(record["source"])
        stem = os.path.splitext(path)[0]
        if all(other == path or _is_same(other, path) for other in pictures_named(stem)):
            return Path(f"{stem}.txt")
        self._summary.sidecars_renamed += count
        return Path(f"{path}.txt")

    def _in_output(self, record: Record) -> Path:
        """Names come from strangers' archives, so each is one escaped piece of a path."""
        parent = record.get("shard") or record["source"].rpartition("/")[0]
        name = quote(record["source"][len(parent) :].lstrip(":/"), safe="")
        name = name if len(name) < 200 else f"{name[:150]}-{sha256(name.encode())[:16]}"
        folder = f"{quote(Path(parent).name, safe='')[:80]}-{sha256(parent.encode())[:12]}"
        return self._out / "txt" / folder / f"{name}.txt"


def _is_local(record: Record) -> bool:
    return "shard" not in record and not is_url(record["source"])


def _is_same(other: str, path: str) -> bool:
    """On a file system that ignores case, a.JPG is a.jpg. A link to it is another picture."""
    return other.lower() == path.lower() and os.path.exists(path) and os.path.samefile(other, path)


def _text_in(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file.read(_LONGEST).decode(errors="replace").removesuffix("\n")
