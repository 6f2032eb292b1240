"""Printing results and writing reports, and the options for those that commands share."""

import json
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.errors import UsageError

if TYPE_CHECKING:
    from rich.console import Console

_log = logging.getLogger(__name__)

JSON = option(False, Topic.OUTPUT, "Print one JSON document and nothing else.", alias="json")
REPORT = option(
    None, Topic.OUTPUT, "Also write a self-contained HTML page.", "FILE.html", values.path
)


def print_document(document: Mapping[str, object]) -> None:
    json.dump(document, sys.stdout, indent=2)
    sys.stdout.write("\n")


def print_result(command: str, *, ok: bool, **keys: object) -> None:
    """Print a JSON document made of the common keys and these."""
    from bqsync.report.fields import envelope

    print_document(envelope(command, ok=ok) | keys)


def wants_json(form: str | None, as_json: bool) -> bool:
    """Reconcile --format with --json."""
    if as_json and form not in (None, "json"):
        raise UsageError(f"--json and --format {form} do not go together; choose one")
    return as_json or form == "json"


def console() -> "Console":
    from rich.console import Console

    return Console()


def check_report_path(path: Path | None, flag: str = "--report") -> None:
    """Refuse a wrong path before the run, which may take hours."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise UsageError(f"{flag}: cannot write {path}; name a file in a folder that exists")


def save_report(path: Path, page: str) -> bool:
    """Return whether the page was written. A failure is logged, so the result still prints."""
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        _log.error("The report was not written to %s: %s", path, error.strerror)
        return False
    _log.info("Wrote the report to %s", path)
    return True
