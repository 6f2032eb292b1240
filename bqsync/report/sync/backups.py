"""The runs that a backup dataset holds, as a table and as JSON."""

from collections.abc import Iterable, Sequence

from bqsync.backups.store import BackupRun
from bqsync.model.plan import Loss
from bqsync.model.schema import Json
from bqsync.model.times import time_text
from bqsync.model.words import counted
from bqsync.report.fields import envelope, iso_time, loss_fields
from bqsync.report.grids import grid
from bqsync.report.text import format_minute

_HEADINGS = ("RUN", "COMMAND", "STARTED (UTC)", "EXPIRES (UTC)", "BACKUPS", "LOST", "DESTINATIONS")


def runs_document(runs: Sequence[BackupRun]) -> Json:
    return envelope("restore", ok=True) | {"runs": [_run(run) for run in runs]}


def runs_table(runs: Sequence[BackupRun]) -> Iterable[str]:
    return grid(_HEADINGS, map(_row, runs)) if runs else ["There are no backups."]


def _row(run: BackupRun) -> tuple[str | None, ...]:
    notes = [f" (finishes {run.first_run})"] if run.first_run != run.run else []
    notes += [] if run.ended else [" (running, or cut short)"]
    return (
        run.run,
        run.command,
        format_minute(run.started),
        format_minute(run.expires) or "never",
        f"{run.objects:,}",
        _lost(run.loss),
        ", ".join(map(str, run.destinations)) + "".join(notes),
    )


def _lost(loss: Loss | None) -> str:
    if loss is None:
        return "unknown"
    figures = {
        "row": loss.rows,
        "partition": loss.partitions,
        "object": loss.objects,
        "edit": loss.edits,
    }
    return ", ".join(counted(n, noun) for noun, n in figures.items() if n) or "nothing"


def _run(run: BackupRun) -> Json:
    return {
        "run": run.run,
        "first_run": run.first_run,
        "command": run.command,
        "destinations": [str(name) for name in run.destinations],
        "backups": run.objects,
        "started": time_text(run.started),
        "expires": iso_time(run.expires),
        "ended": run.ended,
        "loss": None if run.loss is None else loss_fields(run.loss),
    }
