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
from bqsync.model.plan import Loss, UnsyncableError
from bqsync.model.schema import policy_tags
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
    if not changed:
        return None
    if all(_has_only_uncopied_days(match) for match in changed):
        names = [match.destination_name.name for match in changed]
        return UnsyncableError(
            "reversed",
            f"{source} is a copy of only some days of {destination}, which would lose the other "
            f"days of {listed(names, _OBJECTS_NAMED)}; {_WAY_OUT}",
        )
    lost = [f"{m.kind} {m.destination_name.name}{_fate(context, m)}" for m in changed]
    untagged = [match.destination_name.name for match in matches if _loses_tags(match)]
    tags = f", and the policy tags of {listed(untagged, _OBJECTS_NAMED)}" if untagged else ""
    return UnsyncableError(
        "reversed",
        f"{source} is a copy of {destination}, which has changed since it was last copied; "
        f"this run would lose the changes to {listed(lost, _OBJECTS_NAMED)}{tags}; {_WAY_OUT}",
    )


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


def _has_only_uncopied_days(match: Match) -> bool:
    """Whether all that a table has beyond its copy is older than that copy, as after a window."""
    record, table = match.record, match.destination
    if not (record and table and match.source and record.describes(table)) or table.streaming:
        return False
    uncopied = table.partitions.keys() - match.own_partitions.keys()
    return bool(uncopied) and all(
        name not in record.partitions and table.partitions[name].modified_ms <= record.recorded_ms
        for name in uncopied
    )


def _fate(context: Context, match: Match) -> str:
    """Return in words what the object would lose, as far as row counts show."""
    copy, table = match.source, match.destination
    if table is None:
        return ""
    if copy is None:
        loss = Loss(rows=sum(partition.rows for partition in table.partitions.values()))
    else:
        left = {name: partition.rows for name, partition in copy.partitions.items()}
        names = [n for n in table.partitions if is_in_window(context.settings, table, n)]
        loss = Loss(
            rows=sum(max(table.partitions[n].rows - left.get(n, 0), 0) for n in names),
            partitions=sum(n not in left for n in names) if table.partitioning else 0,
        )
    parts = ", ".join(filter(None, ("" if copy else "dropped", loss.amount)))
    return f" ({parts})" if parts else ""


def _loses_tags(match: Match) -> bool:
    copy, table = match.source, match.destination
    return bool(copy and table and policy_tags(table.fields).keys() - policy_tags(copy.fields))
