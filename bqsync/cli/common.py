"""Options that several commands share, and the way to print a JSON document."""

import json
import sys
from collections.abc import Mapping
from typing import Annotated

import typer

from bqsync.errors import UsageError

OUTPUT = "Output"

Json = Annotated[
    bool,
    typer.Option(
        "--json", help="Print one JSON document and nothing else.", rich_help_panel=OUTPUT
    ),
]


def print_document(document: Mapping[str, object]) -> None:
    json.dump(document, sys.stdout, indent=2)
    sys.stdout.write("\n")


def print_result(command: str, *, ok: bool, **keys: object) -> None:
    """Print the document of a command that has none in `bqsync.report.documents`."""
    from bqsync.report.envelope import envelope

    print_document(envelope(command, ok=ok) | keys)


def wants_json(form: str | None, as_json: bool) -> bool:
    """Reconcile --format with --json."""
    if as_json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} do not go together; choose one")
    return as_json or form == "json"
