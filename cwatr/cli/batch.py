"""Caption folders, lists or shards in bulk. Run the same command again to resume."""

import argparse
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from cwatr.batch.folder import migrate
from cwatr.batch.job import FORMATS, run_batch
from cwatr.cli.options import add_options, options_of, print_record
from cwatr.runtime.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="a folder, glob, .txt list, .tar, .parquet or URL; - for a list on standard input",
    )
    add("--out", required=True, metavar="DIR")
    add("--format", choices=FORMATS, default=FORMATS[0])
    add(
        "--overwrite-sidecars", action="store_true", help="with --format txt, replace existing ones"
    )
    add("--retry-failed", action="store_true", help="try the inputs with errors again")
    add("--workers", type=int, metavar="N", help="default: 2 to 4 a GPU, or 1 a core")
    add("--rank", type=int, metavar="N", help="this job's share, from 0")
    add("--world-size", type=int, metavar="N", help="the number of shares")
    add("--ray", nargs="?", const=True, default=False, metavar="ADDRESS", help="run on Ray Data")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="for a hung picture or a silent server (default: 60)",
    )
    add("--migrate", action="store_true", help="only bring an earlier version's DIR up to date")
    add("--json", action="store_true", help="print the summary as JSON")
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.migrate == bool(options.inputs):
        raise UsageError("give one or more inputs, or --migrate without any")
    if options.migrate:
        migrate(Path(options.out).expanduser())
        return 0
    if (options.rank is None) != (options.world_size is None):
        raise UsageError("give --rank and --world-size together")
    names = "format overwrite_sidecars retry_failed workers rank world_size ray timeout".split()
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    # Slurm and Kubernetes ask before they kill, which is time enough to commit.
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        summary = run_batch(options.inputs, options.out, **given, **options_of(options))
    finally:
        signal.signal(signal.SIGTERM, previous)
    shown = {
        k: v for k, v in asdict(summary).items() if options.format == "txt" or "sidecars" not in k
    }
    print_record(shown, options.json)
    if summary.errors:
        where = f"{options.out}/errors-*"
        print(
            f"cwatr: {summary.errors} failed (see {where}); --retry-failed tries again",
            file=sys.stderr,
        )
    return 1 if summary.errors else 0
