"""Caption pictures for HTTP clients, and for a page in the browser."""

import argparse
import asyncio
import os

from cwatr.cli.options import add_options, options_of
from cwatr.runtime.engines.devices import check_device
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import check_count
from cwatr.runtime.pictures.limits import MAX_PIXELS
from cwatr.serve.access import TOKEN_VARIABLE, Access
from cwatr.serve.limits import Limits

_LIMITS = {  # each with its help and its highest value
    "max_body_mb": ("megabytes in a request", 1000),
    "max_megapixels": ("of a picture", MAX_PIXELS // 10**6),
    "max_waiting": ("pictures that may wait for a worker", 10**4),
    "client_timeout": ("seconds for a request's headers, and again for its body", 3600),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help=f"any but loopback needs ${TOKEN_VARIABLE}")
    add("--port", type=int, default=8000, metavar="N", help="0 takes a free one (default: 8000)")
    add("--no-token", action="store_true", help=f"listen anywhere without ${TOKEN_VARIABLE}")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a name by which clients without a token call the server; may be repeated",
    )
    add("--workers", type=int, metavar="N", help="default: as for `cwatr batch`")
    group = parser.add_argument_group("limits")
    for name, (text, _) in _LIMITS.items():
        flag, default = f"--{name.replace('_', '-')}", getattr(Limits, name)
        group.add_argument(
            flag, type=int, default=default, metavar="N", help=f"{text} (default: {default})"
        )
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    if not 0 <= options.port < 1 << 16:
        raise UsageError(f"a port is from 0 to 65535, not {options.port}")
    check_count("workers", 1 if options.workers is None else options.workers, 10**4)
    limits = Limits(**{x: check_count(x, getattr(options, x), _LIMITS[x][1]) for x in _LIMITS})
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    access = Access(options.host, token, options.no_token, options.allow_host)
    check_device(options.device, options.precision)
    model = options_of(options)
    from cwatr.serve.server import serve

    asyncio.run(serve(options.host, options.port, access, limits, model, options.workers))
    return 0
