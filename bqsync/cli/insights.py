"""The options and printing that `lineage`, `usage`, `impact` and `profile` share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from bqsync.cli import exit_codes
from bqsync.cli.logs import Logs
from bqsync.cli.output import check_report_path, print_document
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.errors import UsageError

if TYPE_CHECKING:
    from bqsync.insights.history.jobs import Coverage
    from bqsync.insights.queries import QueryPreview

SQL_ONLY = option(False, Topic.OUTPUT, "Print the queries instead of running them.")
COLUMNS = option(False, Topic.OUTPUT, "Show columns too. JSON and CSV always hold them.")
REDACT = option(
    True, Topic.OUTPUT, "Hide the literals and comments in queries. Default: hide them."
)


def top_option(default: int) -> Any:
    return option(
        default, Topic.OUTPUT, "How many queries to show.", "N", values.integer, minimum=0
    )


def check_report(path: Path | None, *, sql_only: bool) -> None:
    if path and sql_only:
        raise UsageError("--report and --sql-only do not go together; choose one")
    check_report_path(path)


def log_totals(logs: Logs, command: str, coverage: "Coverage", *, ok: bool) -> None:
    summary = {
        "jobs": coverage.jobs,
        "queries": coverage.queries,
        "unparsed_queries": coverage.unparsed_queries,
        "partly_parsed_queries": coverage.partly_parsed_queries,
        "complete": coverage.is_complete,
    }
    logs.totals({"command": command, "ok": ok, "summary": summary})


def print_export(lines: Iterable[str], coverage: Iterable[str]) -> None:
    """Print a format for another program to stdout, and the coverage to stderr."""
    print_lines(lines)
    print_lines(coverage, err=True)


def print_preview(command: str, preview: "QueryPreview", as_json: bool) -> int:
    """Print the queries for --sql-only, and return the exit code."""
    from bqsync.report.insights import documents, terminal

    print_lines((f"warning: {each}" for each in preview.warnings), err=True)
    if as_json:
        print_document(documents.preview_document(command, preview))
    else:
        print_lines(terminal.preview_lines(preview))
        print_lines(preview.failures, err=True)
    return exit_codes.FAILED if preview.failures else exit_codes.DONE


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        typer.echo(line, err=err)
