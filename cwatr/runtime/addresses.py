"""Name a path or URL in output, without the credentials that it may hold."""

import os
import re
from typing import NamedTuple

_PLAIN_HOST = re.compile(r"(\[[^\]]*\]|[^:@]*)(:\d+)?")
_SURE_HOST = r"(?:(?:localhost|\[[\w:.%]+\]|\d+(?:\.\d+){3})(?::\d+)?|[\w.-]+:\d+)(?![^/?#])"
_DOMAIN = r"[\w-]+(?:\.[\w-]+)+"
# In these, the name before the @ is a container, and part of where the object is.
_CONTAINER_SCHEMES = ("abfs", "abfss", "az", "oci", "wasb", "wasbs")
_WEB_SCHEMES = ("http", "https")


class Url(NamedTuple):
    """Only `scheme` and `address` are safe to show."""

    scheme: str  # in lower case
    credentials: str  # "user:password", or a token
    address: str
    query: str  # with the ?, ; or & that starts it
    before_query: str  # with the credentials

    @property
    def is_web(self) -> bool:
        return self.scheme in _WEB_SCHEMES


def is_url(location: str) -> bool:
    return "://" in location


def split_url(url: str) -> Url:
    """Unlike urllib's, it also copes with a password whose /, ?, # or @ is not escaped."""
    start, _, rest = url.partition("://")
    scheme, credentials = start.lower(), ""
    if link := re.match(r"([^?]*?::)([a-z][a-z\d]+://.*)", url):  # zip://a.jpg::https://host/b.zip
        inner = split_url(link[2])
        return Url(
            scheme,
            "",
            public_name(link[1]) + inner.address,
            inner.query,
            link[1] + inner.before_query,
        )
    if scheme == "file":
        return Url(scheme, "", url, "", url)
    if (at := _end_of_credentials(rest)) >= 0:
        credentials, rest = rest[:at], rest[at + 1 :]
    if scheme in _CONTAINER_SCHEMES and credentials and ":" not in credentials:
        credentials, rest = "", f"{credentials}@{rest}"
    prefix = url.removesuffix(rest)
    if scheme in _WEB_SCHEMES:
        rest = rest.partition("#")[0]
    # Servers also take parameters as ";session=1", and some cameras as "&password=1".
    has_parameters = scheme in _WEB_SCHEMES or scheme.startswith(("rtsp", "rtmp"))
    query = re.search(r"\?|[;&][\w.-]+=" if has_parameters else r"\?", rest)
    cut = query.start() if query else len(rest)
    if "://" in rest[:cut]:  # a proxy's path
        inner = split_url(rest)
        return Url(
            scheme,
            credentials,
            f"{start}://{inner.address}",
            inner.query,
            prefix + inner.before_query,
        )
    return Url(scheme, credentials, f"{start}://{rest[:cut]}", rest[cut:], prefix + rest[:cut])


def public_name(location: str) -> str:
    """Valid UTF-8 in any locale, and for a URL without its credentials and its whole query."""
    name = split_url(location).address if is_url(location) else location
    if name.isascii():
        return name
    try:
        raw = os.fsencode(name)
    except UnicodeEncodeError:  # text that did not come from this locale's file system
        raw = name.encode(errors="surrogateescape")
    return raw.decode(errors="backslashreplace")


def _end_of_credentials(rest: str) -> int:
    """Where the @ before the host is, or -1. A path may have one too, as in photo@2x.jpg."""
    authority = re.split("[/?#]", rest, maxsplit=1)[0]
    at = authority.rfind("@")
    host = authority[at + 1 :]
    if at < 0 and _PLAIN_HOST.fullmatch(host):
        could_be_login = ":" in host and "." not in host and not host.startswith(("localhost", "["))
        later = re.search(f"@{_SURE_HOST}", rest) if could_be_login else None
        return later.start() if later else -1
    if at >= 0 and re.fullmatch(f"{_SURE_HOST}|{_DOMAIN}", host):
        return at
    if later := re.search(f"@(?:{_SURE_HOST}|{_DOMAIN}/)", rest):
        return later.start()
    return at if at >= 0 else rest.rfind("@")
