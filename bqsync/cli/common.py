"""Options that several commands share, and the way to print a JSON document."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from bqsync.config.options import OPTIONS
from bqsync.version import __version__

OUTPUT = "Output"

Json = Annotated[
    bool,
    typer.Option(
        "--json", help="Print one JSON document and nothing else.", rich_help_panel=OUTPUT
    ),
]
Endpoint = Annotated[
    str | None,
    typer.Option(
        "--endpoint", metavar="URL", envvar="BQSYNC_ENDPOINT", help=OPTIONS["endpoint"].help
    ),
]
Refs = Annotated[
    list[str] | None, typer.Option("--ref", metavar="SRC=DST", help=OPTIONS["refs"].help)
]
DbtManifest = Annotated[
    Path | None,
    typer.Option(
        "--dbt-manifest",
        metavar="FILE",
        envvar="BQSYNC_DBT_MANIFEST",
        help="A dbt project's target/manifest.json.",
    ),
]


def envelope(command: str) -> dict[str, object]:
    """Return the keys that every JSON document starts with."""
    from bqsync.report.documents import FORMAT_VERSION

    return {"version": FORMAT_VERSION, "bqsync_version": __version__, "command": command}


def print_document(document: Mapping[str, object]) -> None:
    json.dump(document, sys.stdout, indent=2)
    sys.stdout.write("\n")
