"""What `bqsync detach` did, for a terminal and as JSON."""

from rich.console import Console

from bqsync.model.objects import Kind
from bqsync.model.results import SyncResult
from bqsync.model.schema import Json
from bqsync.report.envelope import envelope
from bqsync.report.sync import documents, summary
from bqsync.report.sync.terminal import TerminalText

_KEYS = ("interrupted", "run", "started", "ended", "pairs", "warnings", "objects")


def detach_document(result: SyncResult, *, undo: bool, dry_run: bool) -> Json:
    whole = documents.sync_document(result)
    options = {"undo": undo, "dry_run": dry_run}
    return {**envelope("detach", ok=result.ok), **options, **{key: whole[key] for key in _KEYS}}


def show_detach(result: SyncResult, console: Console, *, undo: bool, dry_run: bool) -> None:
    page = TerminalText(console)
    for outcome in result.outcomes:
        if outcome.state.is_fault:
            reason = summary.coded_reason(outcome)
            page.prose(f"{outcome.state} {outcome.subject}: {reason}", style="bold red")
        elif outcome.subject.kind is Kind.DATASET:
            already = "not detached" if undo else "already detached"
            verb = "would be" if dry_run and outcome.reason else "is"
            page.prose(f"{outcome.subject.name} {verb} {outcome.reason or already}")
        page.warnings(outcome.warnings, 2)
    page.warnings(result.warnings)
    if result.interrupted:
        page.prose("Run the same command again to finish the work.")
    page.show()
