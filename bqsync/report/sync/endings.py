"""What `detach` and `destroy` did or would do, for a terminal and as JSON."""

from rich.console import Console

from bqsync.model.objects import Kind
from bqsync.model.plan import Outcome, State
from bqsync.model.results import SyncResult
from bqsync.model.schema import Json
from bqsync.report.fields import envelope
from bqsync.report.sync import documents, summary
from bqsync.report.sync.terminal import RUN_AGAIN, TerminalText

_KEYS = ("interrupted", "run", "started", "ended", "pairs", "warnings", "objects")


def ending_document(command: str, result: SyncResult, **options: bool) -> Json:
    whole = documents.sync_document(result)
    return envelope(command, ok=result.ok) | options | {key: whole[key] for key in _KEYS}


def show_detach(result: SyncResult, console: Console, *, undo: bool, dry_run: bool) -> None:
    page = TerminalText(console)
    for outcome in result.outcomes:
        if outcome.state.is_fault:
            _fault(page, outcome)
        elif outcome.subject.kind is Kind.DATASET:
            already = "not detached" if undo else "already detached"
            verb = "would be" if dry_run and outcome.reason else "is"
            page.prose(f"{outcome.subject.name} {verb} {outcome.reason or already}")
        page.warnings(outcome.warnings, 2)
    page.warnings(result.warnings)
    if result.interrupted:
        page.prose(RUN_AGAIN)
    page.show()


def show_destroy(result: SyncResult, console: Console, *, dry_run: bool) -> None:
    page = TerminalText(console)
    for outcome in result.outcomes:
        if outcome.state.is_fault:
            _fault(page, outcome)
        elif outcome.state is State.REMOVED:
            page.prose(f"{'would remove' if dry_run else 'removed'} {outcome.subject}")
        else:
            page.prose(f"{outcome.subject}: {outcome.reason}")
    page.warnings(result.warnings)
    if not result.plan.steps:
        page.prose("There is nothing to remove.")
    elif dry_run:
        page.prose("Nothing was changed. Give --yes to remove it.")
    elif result.interrupted:
        page.prose(RUN_AGAIN)
    page.show()


def _fault(page: TerminalText, outcome: Outcome) -> None:
    reason = summary.coded_reason(outcome)
    page.prose(f"{outcome.state} {outcome.subject}: {reason}", style="bold red")
