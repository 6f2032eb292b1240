"""The guards by which bqsync destroys only what it wrote.

Rows, columns and SQL may be replaced or removed if they are as this pair left them, or equal what
replaces them. Anything else is held.

A sync from a copy back onto its source is a failback if that source is as it was when last copied.
If it has changed since, or only part of it was copied, the whole pair is refused as reversed.
"""

import shlex
from collections.abc import Sequence

from bqsync.compare.changes import is_in_window, left_alone
from bqsync.compare.ownership import Ownership, find_ownership
from bqsync.compare.scans import Comparing
from bqsync.model.ledger import Record, definition_digest
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.partitioning import partitions_named
from bqsync.model.plan import EDITED, NOT_OURS, HeldError, Loss, State, UnsyncableError
from bqsync.model.schema import policy_tags
from bqsync.model.words import listed
from bqsync.planning.context import Context
from bqsync.read.resources import has_expired
from bqsync.state.labels import is_detached

_OBJECTS_NAMED = 10


def may_overwrite(context: Context, match: Match) -> bool:
    """Whether an option lets the run destroy this object, whoever wrote it."""
    settings = context.settings
    return settings.allow_overwrite or (
        settings.allow_reverse and is_changed_since_copy(context, match)
    )


def check_ownership(context: Context, match: Match, definition: str) -> Comparing[Ownership]:
    """Raise HeldError if syncing this object would destroy what this pair did not write.

    `definition` is the digest that it is to have. It is empty if the object is to be dropped.
    """
    found, record = match.destination, match.record
    if found is None or may_overwrite(context, match):
        return Ownership()
    if match.source is None and not match.is_own:
        reason = "only at the destination, and bqsync did not write it, so it is kept"
        raise HeldError(NOT_OURS, reason, State.SKIPPED)
    is_described = record is not None and record.describes(found)
    if found.kind is not Kind.TABLE:
        if not is_described and definition_digest(found) != definition:
            raise held(match, "its definition")
        return Ownership()
    names = _partitions_at_risk(context, match, found)
    if found.streaming and (context.settings.copy_data or match.source is None):
        raise held(match, "its streaming buffer")
    if found.partitions and not is_described and _lacks_partitions(context, match, found):
        raise held(match, "its rows")
    suspects = [name for name in names if name not in match.own_partitions]
    if not suspects:
        return Ownership()
    ownership = yield from find_ownership(context.settings, match, suspects)
    if ownership.foreign:
        is_altered = match.is_own and not is_described
        raise held(match, "its columns" if is_altered else partitions_named(ownership.foreign))
    return ownership


def check_swap(context: Context, match: Match) -> None:
    """Raise HeldError unless the object that a ready table is to replace is as it was recorded."""
    found, record = match.destination, match.record
    if found is None or may_overwrite(context, match):
        return
    if found.kind is not Kind.TABLE:
        if not (record and record.describes(found)):
            raise held(match, "its definition")
    elif found.problem or found.streaming or found.partitions.keys() - match.own_partitions.keys():
        raise held(match, "its rows")


def is_unknown(match: Match) -> bool:
    """Whether the destination is a table with rows, of which the ledger knows nothing."""
    table = match.destination
    return bool(table and table.partitions and not match.is_own)


def held(match: Match, what: str) -> HeldError:
    """Return the refusal of an object that someone else wrote. `what` is the part that shows it."""
    source = match.source_name
    verb = "drop" if match.source is None else "overwrite"
    only = shlex.quote(str(source))
    way_out = f"to {verb} it, run this command once with --allow-overwrite --only {only}"
    # The destination may be the good copy, as after a failover, so what keeps it comes first.
    if match.record and match.record.copy:
        keep = "to keep the edit, run `bqsync detach`, or carry it back with --reverse"
        return HeldError(EDITED, f"it was edited at the destination ({what}); {keep}; {way_out}")
    keep = "to keep it, rename it or give --exclude"
    return HeldError(
        NOT_OURS, f"this pair never wrote it, and it differs from {source}; {keep}; {way_out}"
    )


def _partitions_at_risk(context: Context, match: Match, table: Object) -> list[str]:
    source, settings = match.source, context.settings
    if source is None:
        return [*table.partitions]
    if not settings.copy_data:
        return []
    if source.kind is not Kind.TABLE:
        return [*table.partitions]
    kept = left_alone(settings, source, table, context.now)
    return [name for name in table.partitions if name not in kept]


def _lacks_partitions(context: Context, match: Match, table: Object) -> bool:
    source, settings = match.source, context.settings
    if source is None or source.is_uncounted or not settings.copy_data:
        return False
    missing = source.partitions.keys() - table.partitions.keys()
    return any(is_in_window(settings, source, name) for name in missing)


def reversal_refusal(
    context: Context, sides: Sides, matches: Sequence[Match]
) -> UnsyncableError | None:
    """Return the refusal of a pair that was last synced the other way, if it is no failback."""
    if context.settings.allow_reverse or not sides.last_reversed_ms:
        return None
    source, destination = sides.source.name, sides.destination.name
    changed = [match for match in matches if is_changed_since_copy(context, match)]
    if partial := [m.destination_name.name for m in changed if m.record and m.record.rules]:
        return UnsyncableError(
            "reversed",
            f"{source} is a masked or filtered copy of {destination}, which would lose the "
            f"full rows of {listed(partial, _OBJECTS_NAMED)}; {_way_out(sides)}",
        )
    if not changed:
        return None
    if all(_has_only_uncopied_days(match) for match in changed):
        names = [match.destination_name.name for match in changed]
        return UnsyncableError(
            "reversed",
            f"{source} is a copy of only some days of {destination}, which would lose the other "
            f"days of {listed(names, _OBJECTS_NAMED)}; {_way_out(sides)}",
        )
    lost = [f"{m.kind} {m.destination_name.name}{_fate(context, m)}" for m in changed]
    untagged = [match.destination_name.name for match in matches if _loses_tags(match)]
    tags = f", and the policy tags of {listed(untagged, _OBJECTS_NAMED)}" if untagged else ""
    return UnsyncableError(
        "reversed",
        f"{source} is a copy of {destination}, which has changed since it was last copied; "
        f"this run would lose the changes to {listed(lost, _OBJECTS_NAMED)}{tags}; "
        f"{_way_out(sides)}",
    )


def _way_out(sides: Sides) -> str:
    """Advise on a reversed pair. Either side may be the good copy, so comparing comes first."""
    compare = f"see what differs with `bqsync verify {sides.pair}`"
    overwrite = f"to overwrite {sides.destination.name}, give --allow-reverse"
    if is_detached(sides.source.labels):
        return f"{compare}, and save what {sides.source.name} lacks; then, {overwrite}"
    return (
        f"{compare}; if {sides.destination.name} is the good copy, swap source and destination; "
        f"{overwrite}"
    )


def is_changed_since_copy(context: Context, match: Match) -> bool:
    """Whether the destination was last this object's source, and is not as it was copied."""
    record, found = match.record, match.destination
    if record and record.is_reversed and record.copy:
        return _has_changed(context, match, record)
    if found is None or match.is_own:
        return False
    # What a filter left out is older than the last copy, and is kept as someone else's.
    return 0 < _last_copied_ms(match.sides) < found.created_ms or bool(record and record.rules)


def _last_copied_ms(sides: Sides) -> int:
    """When the opposite pair last wrote. A failback's own records must not move that back."""
    if not (sides.last_reversed_ms and sides.source.ledger):
        return sides.last_reversed_ms
    records = sides.source.ledger.records.values()
    times = (
        r.recorded_ms for r in records if f"{r.source}.".startswith(f"{sides.destination.name}.")
    )
    return max(sides.last_reversed_ms, *times, 0)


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
    every_day = match.source is None or settings.prune_outside_window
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
