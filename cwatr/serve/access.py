"""Who may call the server."""

import hmac
import ipaddress
import re
from collections.abc import Iterable, Mapping

from cwatr.runtime.errors import UsageError
from cwatr.serve.limits import HttpError

TOKEN_VARIABLE = "CWATR_TOKEN"
PUBLIC_PATHS = ("/", "/health", "/openapi.json")  # a browser or a probe has no token
_PORT = re.compile(r":\d+$")


class Access:
    def __init__(
        self, host: str, token: str = "", no_token: bool = False, allowed_hosts: Iterable[str] = ()
    ) -> None:
        """`host` is where the server listens. `allowed_hosts` are more names that it goes by."""
        address = _ip_address(host)
        if not (token or no_token or host == "localhost" or (address and address.is_loopback)):
            raise UsageError(
                f"other machines could reach {host!r}: set {TOKEN_VARIABLE} to a secret, "
                "or give --no-token to let anyone in"
            )
        if not re.fullmatch("[!-~]*", token):
            raise UsageError(f"{TOKEN_VARIABLE} must be printable ASCII without spaces")
        self._token = token.encode()
        self._names = {"localhost", *map(_without_port, (host, *allowed_hosts))}

    def check(self, path: str, headers: Mapping[str, str]) -> None:
        host = headers.get("Host", "localhost").lower()
        # Any site can point a name of its own at this address. It cannot know the token.
        if not (self._token or (name := _without_port(host)) in self._names or _ip_address(name)):
            raise HttpError(403, f"this server is not called {name!r}: see --allow-host")
        own_origin = headers.get("Origin") in (None, f"http://{host}", f"https://{host}")
        own_site = headers.get("Sec-Fetch-Site") in (None, "none", "same-origin")
        is_link = path == "/" and headers.get("Sec-Fetch-Dest") == "document"
        if not (own_origin and (own_site or is_link)):
            raise HttpError(403, "pages of other origins cannot call this server")
        if self._token and path not in PUBLIC_PATHS:
            scheme, _, token = headers.get("Authorization", "").partition(" ")
            given = token.strip().encode(errors="replace")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given, self._token):
                raise HttpError(401, "this server needs its token, as Authorization: Bearer TOKEN")


def _without_port(host: str) -> str:
    return _PORT.sub("", host.lower()).removeprefix("[").removesuffix("]")


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
