"""Find rows of a copy whose parent is missing, although the source has it."""

from collections.abc import Sequence
from functools import partial

from bqsync.errors import BqsyncError
from bqsync.model.links import Link
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.plan import billed
from bqsync.model.source import Reading
from bqsync.model.words import counted
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session
from bqsync.sql.joins import has_parent, orphans_query
from bqsync.verification.findings import Findings


def add_orphaned_rows(
    session: Session, findings: Sequence[Findings], every: Sequence[Match]
) -> None:
    """Add a difference for each reference that has more orphans than at the source."""
    copied = {
        match.source_name: match
        for match in every
        if match.source and match.destination and match.destination.kind is Kind.TABLE
    }
    checks = {
        f"{found.match.subject}: orphans {number}": (found, link, copied[link.parent])
        for found in findings
        if found.rows
        for number, link in enumerate(found.rows.source.links)
        if link.filters and link.parent in copied and not copied[link.parent].problem
    }
    tasks = [Task(id=s, work=partial(_check, session, s, *each)) for s, each in checks.items()]
    for step, error in session.run_all("comparing", tasks).items() if tasks else ():
        if error:
            found, link, _ = checks[step]
            found.obstacles.append(f"the orphans of {link} could not be counted: {error}")


def _check(session: Session, step: str, found: Findings, link: Link, parent: Match) -> Work[None]:
    assert found.rows and parent.source and parent.destination
    source, copy, sides = found.rows.source, found.rows.destination, found.match.sides

    def count(child: Object, rows: Reading, table: Object, keys: Reading) -> Work[int]:
        sql = orphans_query(rows, child.partitioning, has_parent(link, keys, table.partitioning))
        query = session.settings.query(sides, child.name.parent, sql)
        size = billed(child.size_bytes) + billed(table.size_bytes)
        name = f"{step} in {child.name}"
        result = yield from session.jobs.read(name, sides.destination.name, query, size)
        if result.problem:
            raise BqsyncError(result.problem)
        return int(result.rows[0]["n"])

    keys = Reading(table=parent.destination.name)
    if not (
        orphans := (yield from count(copy, Reading(table=copy.name), parent.destination, keys))
    ):
        return
    rows = source.reading or Reading(table=source.name)
    is_pinned = rows.as_of_ms and parent.source.row_policies == ()
    keys = Reading(table=link.parent, as_of_ms=rows.as_of_ms if is_pinned else None)
    if orphans > (known := (yield from count(source, rows, parent.source, keys))):
        found.differences.append(
            f"it has {counted(orphans - known, 'orphan')} that the source does not have ({link})"
        )
