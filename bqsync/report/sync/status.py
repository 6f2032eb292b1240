"""A status, as text for a terminal and as a JSON document."""

from collections import Counter
from datetime import timedelta

from rich.console import Console

from bqsync.model.schema import Json
from bqsync.model.status import Activity, DatasetStatus, ObjectStatus, Standing, Status
from bqsync.model.times import time_text
from bqsync.model.words import counted
from bqsync.report.fields import cost_fields, envelope, iso_time
from bqsync.report.sync.terminal import TerminalText
from bqsync.report.text import format_bytes, format_minute

_STYLES = {
    Standing.NOT_CHECKED: "bold red",
    Standing.EDITED: "magenta",
    Standing.NEVER_SYNCED: "yellow",
    Standing.BEHIND: "yellow",
    Standing.STREAMING: "cyan",
    Standing.IN_SYNC: "green",
    Standing.SKIPPED: "dim",
}
_ACTIVITIES = {
    Activity.RUNNING: "A run is in progress.",
    Activity.UNFINISHED: "The last run did not finish.",
}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def show_status(status: Status, console: Console) -> None:
    """Print each dataset with its objects, the worst last, and then the totals."""
    page = TerminalText(console)
    for dataset in status.datasets:
        pair = f"{dataset.pair.source} -> {dataset.pair.destination}: "
        page.line((pair, "bold"), (dataset.state, _STYLES[dataset.state]), (_details(dataset), ""))
        if dataset.run in _ACTIVITIES:
            page.prose(_ACTIVITIES[dataset.run], 2, "cyan")
        for state in reversed(Standing):
            for each in (each for each in dataset.objects if each.state is state):
                page.line(
                    (f"  {state:<13}", _STYLES[state]),
                    (str(each.subject), ""),
                    (_details(each), "dim"),
                )
                page.prose(_reason(each), 15)
        page.gap()
    page.warnings(status.warnings)
    page.gap()
    counts = ", ".join(f"{count:,} {state}" for state, count in _counts(status).items() if count)
    page.prose(counts or "No objects are selected.", style="bold")
    page.prose(_lag_line(status), style="bold red" if status.is_late else "")
    page.show()


def status_document(status: Status) -> Json:
    return envelope("status", ok=status.ok) | {
        "checked": time_text(status.checked),
        "summary": {
            **{state.name.lower(): count for state, count in _counts(status).items()},
            "lag_seconds": status.lag.total_seconds(),
            "max_lag_seconds": None if status.max_lag is None else status.max_lag.total_seconds(),
            "late": status.is_late,
        },
        "datasets": [
            {
                "source": str(dataset.pair.source),
                "destination": str(dataset.pair.destination),
                "run": dataset.run.value,
                **_fields(dataset, status),
                "objects": [
                    {"kind": each.subject.kind.value, "destination": str(each.subject.name)}
                    | _fields(each, status)
                    | {"last_written": iso_time(each.last_written)}
                    | {"reason": each.reason}
                    for each in dataset.objects
                ],
            }
            for dataset in status.datasets
        ],
        "cost": cost_fields(status.cost),
        "warnings": list(status.warnings),
    }


def _fields(found: DatasetStatus | ObjectStatus, status: Status) -> Json:
    return {
        "state": found.state.value,
        "since": iso_time(found.since),
        "recovery_point": iso_time(found.recovery_point),
        "lag_seconds": status.waited(found.waiting_since).total_seconds(),
        "rows_waiting": found.rows_waiting,
        "bytes_waiting": found.bytes_waiting,
        "shallow": found.shallow,
    }


def _counts(status: Status) -> dict[Standing, int]:
    counts = Counter(each.state for each in status.objects)
    return {state: counts[state] for state in Standing}


def _details(found: DatasetStatus | ObjectStatus) -> str:
    rows = f"{counted(found.rows_waiting, 'row')} ({format_bytes(found.bytes_waiting)}) waiting"
    point = found.recovery_point if found.state is Standing.NOT_CHECKED else None
    parts = (
        point and f"recovery point {point:%Y-%m-%d %H:%M:%S} UTC",
        found.since and f"since {format_minute(found.since)} UTC",
        rows if found.rows_waiting else None,
        "shallow check" if found.shallow else None,
    )
    return "".join(f", {part}" for part in parts if part)


def _reason(found: ObjectStatus) -> str:
    if found.state in (Standing.BEHIND, Standing.NOT_CHECKED) and found.last_written:
        return f"{found.reason}; the copy was last written {format_minute(found.last_written)} UTC"
    return found.reason


def _lag_line(status: Status) -> str:
    undated = sum(o.state is Standing.BEHIND and not o.waiting_since for o in status.objects)
    note = f" Metadata has no time for the changes to {counted(undated, 'object')}."
    if not any(each.waiting_since for each in status.objects):
        return note.strip() if undated else ""
    limit = ""
    if status.max_lag is not None:
        limit = f", {'over' if status.is_late else 'within'} the limit of {_span(status.max_lag)}"
    return f"The oldest change has waited {_span(status.lag)}{limit}.{note if undated else ''}"


def _span(span: timedelta) -> str:
    """Spell a length of time in its two largest units, as in 2 d 5 h."""
    parts: list[str] = []
    seconds = int(span.total_seconds())
    for unit, length in _UNITS:
        count, seconds = divmod(seconds, length)
        if count or parts:
            parts.append(f"{count} {unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0 s"
