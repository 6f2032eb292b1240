"""Find what has been written to the sources since they were read for the proof."""

from collections.abc import Iterator, Sequence

from bqsync.compare.scans import run_scans
from bqsync.model.cutover import Obstacle
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match, match_objects
from bqsync.model.names import ObjectName
from bqsync.model.objects import Inventory, Kind, Object
from bqsync.model.plan import UnsyncableError
from bqsync.read.inventory import read_inventory
from bqsync.read.preflight import preflight
from bqsync.session.session import Session
from bqsync.verification.findings import Findings


def writes_since(session: Session, findings: Sequence[Findings]) -> list[Obstacle]:
    """Return the source objects that are not as they were proved."""
    streamed = list(_streamed_into(session, findings))
    now = read_inventory(session, preflight(session, moves_rows=False), with_ledger=False)
    if unread := [Obstacle(name=s.source.name, reason=s.problem) for s in now.sides if s.problem]:
        return unread
    before = {_key(f.match): f.match.source.current for f in findings if f.match.source}
    after = {_key(match): match.source for match in _selected(session, now)}
    changes = (
        Obstacle(name=key[1], reason=reason)
        for key in before | after
        if (reason := _change(before.get(key), after.get(key)))
    )
    return list({each.name: each for each in (*changes, *streamed)}.values())


def _key(match: Match) -> tuple[Kind, ObjectName]:
    return match.kind, match.source_name


def _selected(session: Session, inventory: Inventory) -> Iterator[Match]:
    matches = (match for sides in inventory.sides for match in match_objects(sides))
    return (match for match in matches if match.source and session.settings.selects(match))


def _change(before: Object | None, after: Object | None) -> str | None:
    if before is None or after is None:
        return f"it was {'created' if after else 'dropped'} after the last sync"
    if after.problem:
        return f"it could not be read again: {after.problem}"
    if definition_digest(before) != definition_digest(after):
        return "its definition was changed after the last sync"
    if before.kind is Kind.TABLE and _state(before) != _state(after):
        stored = ", or its buffered rows were stored" if before.streaming else ""
        return f"it was written to after the last sync{stored}"
    return None


def _state(table: Object) -> tuple[object, ...]:
    return table.created_ms, table.modified_ms, table.partitions, table.streaming


def _streamed_into(session: Session, findings: Sequence[Findings]) -> Iterator[Obstacle]:
    """Count the rows of each table that has a buffer, of which metadata has only an estimate."""
    counts = [(f, f.rows.source_count()) for f in findings if f.rows and f.rows.source.streaming]
    run_scans(session, [scan for _, scan in counts])
    for found, scan in counts:
        name = found.match.source_name
        proved = {p.id: p.source.rows for p in found.partitions if p.source}
        try:
            if {id_: each.rows for id_, each in scan.fingerprints().items()} != proved:
                yield Obstacle(name=name, reason="rows were streamed into it after the last sync")
        except UnsyncableError as error:
            yield Obstacle(name=name, reason=str(error))
