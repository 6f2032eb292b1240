"""What a cutover records of its proof, and which of that a later cutover may rely on."""

from collections.abc import Iterable

from bqsync.model.ledger import Checked, Checks, Version, record_key
from bqsync.model.matches import Match
from bqsync.model.objects import Object
from bqsync.model.proof import PartitionProof, Verdict
from bqsync.model.times import to_ms
from bqsync.read.recorded import rules_label


def may_have_upserts(table: Object) -> bool:
    """Whether a stream may have changed rows in place, which no time or count shows."""
    has_key = "primaryKey" in table.resource.get("tableConstraints", {})
    return has_key and (table.streaming or "maxStaleness" in table.resource)


def still_proved(match: Match) -> dict[str, Checked]:
    """Return the partitions that were proved equal, and that neither side has changed since."""
    source, copy, ledger = match.source, match.destination, match.sides.destination.ledger
    old = ledger.checks.get(record_key(match.kind, match.destination_name)) if ledger else None
    if not (source and copy and old) or source.is_volatile:
        return {}
    live, now = source.current, checks_of(match, ())
    if any(t.fine_grained or t.is_iceberg or may_have_upserts(t) for t in (live, copy)):
        return {}
    if _identity(old) != _identity(now):
        return {}
    same = {
        name: checked
        for name, checked in old.partitions.items()
        if checked.source == live.partitions.get(name)
        and checked.destination == copy.partitions.get(name)
    }
    # A column that is dropped and added again loses its values, and may move no partition's time.
    is_altered = now.original.modified_ms != old.original.modified_ms
    return {} if is_altered and len(same) == len(old.partitions) == len(live.partitions) else same


def checks_of(match: Match, partitions: Iterable[PartitionProof]) -> Checks:
    """Return the record of a table's equal partitions, with both sides as before their scans."""
    source, copy = match.source, match.destination
    assert source and copy
    stored = source.current.partitions
    return Checks(
        source=match.source_name,
        destination=match.destination_name,
        original=Version.of(source),
        copy=Version.of(copy),
        rules=rules_label(source),
        partitions={
            p.id: Checked(stored[p.id], copy.partitions[p.id], p.source.rows, to_ms(p.checked))
            for p in partitions
            if p.verdict is Verdict.EQUAL and p.source and p.checked
            if p.id in stored and p.id in copy.partitions
        },
    )


def _identity(checks: Checks) -> tuple[object, ...]:
    tables = ((side.definition, side.created_ms) for side in (checks.original, checks.copy))
    return checks.source, checks.rules, *tables
