"""What `bqsync destroy` did or would do, for a terminal and as JSON."""

from rich.console import Console

from bqsync.model.plan import State
from bqsync.model.results import SyncResult
from bqsync.model.schema import Json
from bqsync.report.envelope import envelope
from bqsync.report.sync import documents, summary
from bqsync.report.sync.terminal import TerminalText

_KEYS = ("interrupted", "run", "started", "ended", "pairs", "warnings", "objects")


def destroy_document(result: SyncResult, *, dry_run: bool) -> Json:
    whole = documents.sync_document(result)
    return {**envelope("destroy", ok=result.ok), "dry_run": dry_run, **{k: whole[k] for k in _KEYS}}


def show_destroy(result: SyncResult, console: Console, *, dry_run: bool) -> None:
    page = TerminalText(console)
    for outcome in result.outcomes:
        if outcome.state.is_fault:
            reason = summary.coded_reason(outcome)
            page.prose(f"{outcome.state} {outcome.subject}: {reason}", style="bold red")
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
        page.prose("Run the same command again to finish the work.")
    page.show()
