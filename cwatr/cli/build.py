"""Build TensorRT engines for this GPU, and check them against the CPU."""

import argparse

from cwatr.cli.options import add_model
from cwatr.runtime.engines.devices import PRECISIONS, built_engines, engines_for
from cwatr.runtime.engines.gpu.requirements import BATCH_SIZES, require_tensorrt
from cwatr.runtime.errors import UsageError
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.store.registry import with_bundle

_LARGEST_BATCH = 512


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="default: fp16, or mixed if that fails its check"
    )
    parser.add_argument(
        "--batch-sizes",
        type=int,
        nargs="+",
        metavar="N",
        help=f"a batch is padded to the next of these (default: {' '.join(map(str, BATCH_SIZES))})",
    )


def run(options: argparse.Namespace) -> int:
    sizes = sorted(set(options.batch_sizes or ()))
    if sizes and not 1 <= sizes[0] <= sizes[-1] <= _LARGEST_BATCH:
        raise UsageError(f"batch sizes go from 1 to {_LARGEST_BATCH}")
    require_tensorrt()  # before the default model is downloaded for nothing

    def build(bundle: Bundle) -> None:
        precision = built_engines(bundle, options.precision, sizes)[1]
        print(engines_for(bundle, precision).folder)

    with_bundle(options.model, build)
    return 0
