"""Write a self-contained bundle, of a named model or from a checkpoint."""

import argparse
import sys
from pathlib import Path

from cwatr.cli.options import add_options, options_of
from cwatr.runtime.store.bundle import BUNDLE
from cwatr.runtime.store.named import NamedModel
from cwatr.runtime.store.registry import MODELS, find_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        metavar="NAME|CHECKPOINT",
        help=f"{', '.join(MODELS)}, or the folder that `cwatr train` wrote, which needs PyTorch",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    add_options(parser, ["names"])


def run(options: argparse.Namespace) -> int:
    from cwatr.runtime.store.staging import check_destination

    check_destination(options.out, BUNDLE)
    names = [*(options_of(options)["names"] or ())]
    if isinstance(model := find_model(options.model), NamedModel):
        from cwatr.runtime.build.first_run import export_named

        export_named(model, options.out, names)
    else:
        from cwatr.export.bundle import export

        for graph, errors in export(model, options.out, names).items():
            report = ", ".join(f"{error:.1e} in {variant}" for variant, error in errors.items())
            print(f"cwatr: {graph} differs from PyTorch by {report}", file=sys.stderr)
    print(f"cwatr: wrote {options.out}", file=sys.stderr)
    return 0
