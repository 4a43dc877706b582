"""Write a self-contained bundle, from a checkpoint or of the default model."""

import argparse
import sys
from pathlib import Path

from cwatr.runtime.store.bundle import BUNDLE
from cwatr.runtime.store.registry import write_default


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        type=Path,
        nargs="?",
        help="the folder that `cwatr train` wrote (default: the built-in model; needs no PyTorch)",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")


def run(options: argparse.Namespace) -> int:
    from cwatr.runtime.store.staging import check_destination

    check_destination(options.out, BUNDLE)
    if options.checkpoint is None:
        write_default(options.out)
    else:
        from cwatr.export.bundle import export

        for graph, errors in export(options.checkpoint, options.out).items():
            report = ", ".join(f"{error:.1e} in {variant}" for variant, error in errors.items())
            print(f"cwatr: {graph} differs from PyTorch by {report}", file=sys.stderr)
    print(f"cwatr: wrote {options.out}", file=sys.stderr)
    return 0
