"""The guard against a reversed pair: a sync from a copy back onto its source.

That is a failback if the old source is as it was when it was last copied. If it has changed since,
the sync would undo those changes. If only part of it was copied, the sync would remove the rest.
"""

from collections.abc import Sequence

from bqsync.compare.changes import is_in_window
from bqsync.compare.resources import has_expired
from bqsync.model.ledger import Record
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import UnsyncableError
from bqsync.model.words import listed
from bqsync.planning.context import Context

_OBJECTS_NAMED = 10
_WAY_OUT = "swap source and destination, or give --allow-reverse"


def reversal_refusal(
    context: Context, sides: Sides, matches: Sequence[Match]
) -> UnsyncableError | None:
    """Return the refusal of a pair that was last synced the other way, if it is no failback."""
    if context.settings.spec.allow_reverse or not sides.last_reversed_ms:
        return None
    source, destination = sides.source.name, sides.destination.name
    changed = [match for match in matches if is_changed_since_copy(context, match)]
    if partial := [m.destination_name.name for m in changed if m.record and m.record.rules]:
        return UnsyncableError(
            "reversed",
            f"{source} is a masked or filtered copy of {destination}, which would lose the "
            f"full rows of {listed(partial, _OBJECTS_NAMED)}; {_WAY_OUT}",
        )
    if names := [f"{match.kind} {match.destination_name.name}" for match in changed]:
        return UnsyncableError(
            "reversed",
            f"{source} is a copy of {destination}, which has changes or days that were never "
            f"copied; this run would lose those of {listed(names, _OBJECTS_NAMED)}; {_WAY_OUT}",
        )
    return None


def is_changed_since_copy(context: Context, match: Match) -> bool:
    """Whether the destination was last this object's source, and is not as it was copied."""
    record, found = match.record, match.destination
    if record and record.is_reversed and record.copy:
        return _has_changed(context, match, record)
    if found is None or match.is_own:
        return False
    # What a filter left out is older than the last copy, and is kept as someone else's.
    return 0 < match.sides.last_reversed_ms < found.created_ms or bool(record and record.rules)


def _has_changed(context: Context, match: Match, record: Record) -> bool:
    table = match.destination
    if table is None:
        return match.source is not None
    if match.problem:
        return False
    if record.rules or record.intent or table.streaming or not record.describes(table):
        return True
    if table.kind is not Kind.TABLE:
        return False
    settings, copies = context.settings, match.source.partitions if match.source else {}
    deleted = (
        name
        for name, entry in record.partitions.items()
        if entry.destination and name in copies and name not in table.partitions
        if not has_expired(table.resource, table.partitioning, name, context.now)
    )
    uncopied = table.partitions.keys() - match.own_partitions.keys()
    every_day = match.source is None or settings.spec.prune_outside_window
    return any(every_day or is_in_window(settings, table, n) for n in (*deleted, *uncopied))
