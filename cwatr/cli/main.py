"""The `cwatr` command. Exit status: 0 all done, 1 something failed, 2 a wrong call."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cwatr import __version__
from cwatr.runtime.errors import CwatrError, UsageError

_COMMANDS = (
    "caption batch stream serve names bench evaluate train export calibrate build doctor".split()
)
_EXTRA_OF = {
    **dict.fromkeys(("torch", "onnxscript", "onnx_ir", "scipy", "nltk", "transformers"), "train"),
    **dict.fromkeys(("inflect", "wordfreq"), "train"),
    **dict.fromkeys(("fsspec", "httpx2", "pyarrow", "tenacity"), "batch"),
    **dict.fromkeys(("aiohttp", "multipart", "prometheus_client"), "serve"),
    "av": "video",
    "matplotlib": "bench",
    "pycocotools": "eval",
    "ray": "ray",
}


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _restart_in_utf8()
    parser = argparse.ArgumentParser(
        prog="cwatr", description="Captions with object attributes, and the boxes behind the words."
    )
    parser.add_argument("--version", action="version", version=f"cwatr {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    arguments = sys.argv[1:] if arguments is None else arguments
    # The other commands' imports would only slow the start.
    for name in [name for name in arguments[:1] if name in _COMMANDS] or _COMMANDS:
        module = import_module(f"cwatr.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    # A file's name may not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        return int(options.run(options))
    except BrokenPipeError:  # `cwatr caption ... | head`; Python would flush once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (CwatrError, OSError) as error:
        print(f"cwatr: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except ModuleNotFoundError as error:
        if (extra := _EXTRA_OF.get(str(error.name).partition(".")[0])) is None:
            raise
        print(f"cwatr: this needs {error.name}: install cwatr's [{extra}] extra", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _restart_in_utf8() -> None:
    """File names, lists and annotations are UTF-8 whatever the locale, which under cron or in a
    container often cannot spell them. Python chooses its encodings only as it starts.
    """
    if sys.getfilesystemencoding() != "utf-8":
        os.environ["PYTHONUTF8"] = "1"  # for worker processes too
        if "utf8" not in sys._xoptions:
            os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
