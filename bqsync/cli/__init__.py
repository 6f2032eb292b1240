"""The command line. It reads options and prints results; every decision is made below it."""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit code."""
    from bqsync.cli.app import run

    return run(list(sys.argv[1:] if arguments is None else arguments))
