"""A cutover, as text for a terminal, as a JSON document and as a page."""

from collections.abc import Iterator
from dataclasses import asdict

from rich.console import Console

from bqsync.model.cutover import Cutover, Stage
from bqsync.model.schema import Json
from bqsync.model.times import time_text
from bqsync.model.words import counted
from bqsync.report.fields import cost_fields, envelope, pair_fields
from bqsync.report.sync import documents, html, summary, terminal
from bqsync.report.text import format_minute

_FAILURES = {
    Stage.SYNC: "the last sync failed",
    Stage.VERIFY: "the copy was not proved equal",
    Stage.CHECK: "the source has changed since the proof",
    Stage.DETACH: "a destination was not detached",
}


def cutover_document(result: Cutover) -> Json:
    return envelope("cutover", ok=result.ok) | {
        "rehearsal": result.is_rehearsal,
        "failed": result.failed and result.failed.value,
        "detached": bool(result.detach and result.detach.ok),
        "started": time_text(result.started),
        "ended": time_text(result.ended),
        "pairs": pair_fields(result.pairs),
        "obstacles": [
            {"name": str(each.name), "reason": each.reason, "writers": list(each.writers)}
            for each in result.obstacles
        ],
        "sync": result.sync and documents.sync_document(result.sync),
        "proof": result.proof and documents.proof_document(result.proof),
        "repoint": list(result.repoint),
        "schedules": [asdict(schedule) for schedule in result.schedules],
        "cost": cost_fields(result.cost),
        "warnings": list(result.warnings),
    }


def cutover_page(result: Cutover) -> str | None:
    """Return the proof, or the sync if the cutover got no further."""
    if result.proof is None:
        return html.sync_page(result.sync) if result.sync else None
    notes = [_headline(result), *_obstacles(result), *_reuse(result), *result.warnings]
    return html.proof_page(result.proof, failure="" if result.ok else "Not cut over", notes=notes)


def show_cutover(result: Cutover, console: Console) -> None:
    """Print each stage, and end with what is left for a person."""
    if result.sync:
        terminal.show_sync(result.sync, console)
        console.print()
    if result.proof:
        terminal.show_proof(result.proof, console)
        console.print()
    page = terminal.TerminalText(console)
    page.warnings(result.warnings)
    for line in _reuse(result):
        page.prose(line)
    page.prose(f"In all: {summary.spending(result.cost, moves=bool(result.cost.bytes_moved))}")
    page.prose(_headline(result), style="bold green" if result.ok else "bold red")
    for line in _obstacles(result):
        page.prose(line, 2)
    if result.ok:
        _show_tasks(page, result)
    else:
        page.prose("Stop any writers and fix the rest, then run the same command again.")
    page.show()


def _show_tasks(page: terminal.TerminalText, result: Cutover) -> None:
    page.gap()
    page.prose("After the cutover:" if result.is_rehearsal else "Left to do:", style="bold")
    for pair in result.pairs:
        page.prose(f"Repoint writers and readers from {pair.source} to {pair.destination}.", 2)
    for user in result.repoint:
        page.prose(user, 4)
    for each in result.schedules:
        if each.was_disabled:
            page.line((f"  Scheduled query {each.name} is stopped. If its copy is to run:", ""))
        else:
            page.line((f"  Stop scheduled query {each.name}, and start its copy:", ""))
            page.line((f"    {each.stop}", ""))
        page.line((f"    {each.start}", ""))
    page.prose("Before you drop the source, check that it is unused:", 2)
    pairs = " ".join(map(str, result.pairs))
    page.line((f"    bqsync impact {pairs} --since 14d --exit-code", ""))


def _headline(result: Cutover) -> str:
    if result.failed:
        what = "The rehearsal" if result.is_rehearsal else "The cutover"
        return f"{what} stopped: {_FAILURES[result.failed]}."
    if result.is_rehearsal:
        return "Rehearsed: the copy is equal to its source, and was not detached."
    return "Cut over: the copy is equal to its source, and is detached."


def _obstacles(result: Cutover) -> Iterator[str]:
    for each in result.obstacles:
        writers = f"; written by {', '.join(each.writers)}" if each.writers else ""
        yield f"{each.name}: {each.reason}{writers}"


def _reuse(result: Cutover) -> Iterator[str]:
    partitions = [
        p for each in (result.proof.objects if result.proof else ()) for p in each.partitions
    ]
    if times := [p.checked for p in partitions if p.is_reused and p.checked]:
        yield (
            f"Not hashed again: {len(times):,} of {counted(len(partitions), 'partition')}, "
            f"unchanged since checked at {format_minute(min(times))} UTC or later."
        )
