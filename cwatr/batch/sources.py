"""The `source` that names an input in records and state.

A URL's query may be secret, yet may also say which picture is meant. So digests stand in for it:
`ADDRESS?~DIGEST` for the parameters that select a picture, and `#~DIGEST` for those that may be
a signature. URLs that differ only in the latter are a family, and count as one picture if their
bytes are equal. A parameter that is misjudged here is still never shown.
"""

import hashlib
import os
import re
from urllib.parse import unquote

from cwatr.batch.kinds import kind_by_name
from cwatr.runtime.addresses import is_url, public_name, split_url

# Left out altogether, so that a new signature gives the same source. A URL that has the
# parameters on the left is signed in a known way, and those on the right belong to its signature.
_SIGNATURES = {
    (): r"x-(amz|goog)-.*|.*(password|passwd|pwd)",  # a password could be guessed from its digest
    ("signature", "expires"): r"signature|expires|.*access(key)?id",  # S3, Google
    ("signature", "key-pair-id"): r"signature|expires|policy|key-pair-id",  # CloudFront
    ("sig", "sv"): r"sig|s[eprstv]|s[ip]p|spr|srt|si|sk(oid|tid|[estv])",  # Azure
}
_MAYBE_SIGNATURE = re.compile(
    r"token|sig|key|auth|jwt|hmac|secret|session|credential|policy|expir|^exp$"
)
_SELECTOR = re.compile(r"(^|[_-]|image|photo|version)id$|^(url|src|file|filename|path|name)$")
_SIGNED = re.compile(r"#~[\da-f]{16}$")
_DIGESTS = re.compile(r"(\?~[\da-f]{16})?(#~[\da-f]{16})?$")


def source_of(location: str | os.PathLike[str]) -> str:
    """The `source` of the record for this path or URL."""
    location = os.fspath(location)
    return url_source(location) if is_url(location) else public_name(os.path.abspath(location))


def url_source(url: str) -> str:
    address = public_name(url)
    pairs = [pair for pair in re.split("[?&;]", split_url(url).query) if pair]
    names = [unquote(pair.partition("=")[0]).lower() for pair in pairs]
    ignored = "|".join(rest for needed, rest in _SIGNATURES.items() if {*needed} <= {*names})
    names_a_file = kind_by_name(address) is not None
    digested: dict[str, list[str]] = {"?~": [], "#~": []}
    for name, pair in zip(names, pairs, strict=True):
        if not re.fullmatch(ignored, name):
            may_sign = _MAYBE_SIGNATURE.search(name) or (
                names_a_file and not _SELECTOR.search(name)
            )
            digested["#~" if may_sign else "?~"].append(pair)
    return address + "".join(
        mark + digest_of("&".join(each))[:16] for mark, each in digested.items() if each
    )


def family_of(source: str) -> str:
    return _SIGNED.sub("", source) if "#~" in source else source


def address_of(source: str) -> str:
    """Without the digests."""
    return _DIGESTS.sub("", source, count=1) if is_url(source) else source


def path_of(source: str) -> str:
    """The local file that a source names, also if the name is not UTF-8."""
    path = native_path(source)
    if "\\x" not in source or os.path.lexists(path):
        return path
    escaped = re.compile(rb"\\x([89a-f][\da-f])")
    return os.fsdecode(escaped.sub(lambda match: bytes([int(match[1], 16)]), source.encode()))


def native_path(text: str) -> str:
    """A name from a list or table, as this locale spells it. Names on disk are taken as UTF-8."""
    return text if text.isascii() else os.fsdecode(text.encode(errors="surrogateescape"))


def owner_of(source: str, world_size: int) -> int:
    """By name alone, so that ranks agree however their listings differ."""
    return int(digest_of(family_of(source)), 16) % world_size if world_size > 1 else 0


def digest_of(content: str | bytes) -> str:
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:24]


def digest_of_file(path: str) -> str:
    running = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            running.update(block)
    return running.hexdigest()[:24]


def folder_identity(source: str) -> str:
    """The same for every path that leads to the folder. Empty if it is not there."""
    try:
        status = os.stat(path_of(source))
    except OSError:
        return ""
    return f"{status.st_dev}-{status.st_ino}"
