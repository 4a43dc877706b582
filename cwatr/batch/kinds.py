"""Tell pictures, shards and lists apart, by their names or their first bytes."""

import os
import re
from typing import Literal

from cwatr.runtime.pictures.folders import SUFFIXES

Kind = Literal["picture", "shard", "list"]

HEAD_BYTES = 512
PARQUET_MAGIC = b"PAR1"
COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}  # to the module's name

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "picture": SUFFIXES,
    "shard": (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".parquet"),
    "list": (".txt", ".lst", ".list"),
}
# Stricter than a decoder's own test, which takes any text that starts with "BM" or "P1".
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0"
    rb"|....ftyp(avi[fs]|hei[cmsx]|hev[cx]|m[is]f1)|\0\0\0\x0cjP  |\xff\x4f\xff\x51"
    rb"|P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s",
    re.DOTALL,
)


def kind_by_name(name: str) -> Kind | None:
    name = name.lower()
    return next((kind for kind, suffixes in _SUFFIXES.items() if name.endswith(suffixes)), None)


def kind_by_content(head: bytes) -> Kind | None:
    if _PICTURE.match(head):
        return "picture"
    is_shard = head.startswith((PARQUET_MAGIC, *COMPRESSIONS)) or head[257:262] == b"ustar"
    return "shard" if is_shard else None


def is_hidden(name: str) -> bool:
    return os.path.basename(name).startswith(".")


def label_of(name: str) -> str:
    """What a file that is passed over is counted as."""
    if is_hidden(name):
        return "hidden"
    suffix = os.path.splitext(name)[1].lower()
    return suffix if re.fullmatch(r"\.[a-z][a-z\d]{0,9}|\.7z", suffix) else "other file"
