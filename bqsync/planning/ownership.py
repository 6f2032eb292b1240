"""The guard by which bqsync destroys only what it wrote.

Rows, columns and SQL may be replaced or removed if they are as this pair left them, or equal what
replaces them. A failback reads the opposite pair's record in the same way. Anything else is held.
"""

import shlex
from collections.abc import Sequence

from bqsync.compare.changes import is_in_window, left_alone
from bqsync.compare.ownership import Ownership, find_ownership
from bqsync.model.fingerprints import QueryResults
from bqsync.model.ledger import definition_digest
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.partitioning import WHOLE, partition_order
from bqsync.model.plan import EDITED, NOT_OURS, HeldError, State
from bqsync.model.words import listed
from bqsync.planning.context import Context
from bqsync.planning.reversal import is_changed_since_copy

_PARTITIONS_NAMED = 4


def may_overwrite(context: Context, match: Match) -> bool:
    """Whether an option lets the run destroy this object, whoever wrote it."""
    spec = context.settings.spec
    return spec.allow_overwrite or (spec.allow_reverse and is_changed_since_copy(context, match))


def check_ownership(
    context: Context, match: Match, definition: str, results: QueryResults
) -> Ownership:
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
    if found.streaming and (context.settings.spec.copy_data or match.source is None):
        raise held(match, "its streaming buffer")
    if found.partitions and not is_described and _lacks_partitions(context, match, found):
        raise held(match, "its rows")
    suspects = [name for name in names if name not in match.own_partitions]
    if not suspects:
        return Ownership()
    ownership = find_ownership(context.settings, match, suspects, results)
    if ownership.foreign:
        is_altered = match.is_own and not is_described
        raise held(match, "its columns" if is_altered else _called(ownership.foreign))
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
    way_out = f"to {verb} it, run this command once with --allow-overwrite --only {_quoted(source)}"
    if match.record and match.record.copy:
        return HeldError(EDITED, f"it was edited at the destination ({what}); {way_out}")
    return HeldError(NOT_OURS, f"this pair never wrote it, and it differs from {source}; {way_out}")


def _partitions_at_risk(context: Context, match: Match, table: Object) -> list[str]:
    source, settings = match.source, context.settings
    if source is None:
        return [*table.partitions]
    if not settings.spec.copy_data:
        return []
    if source.kind is not Kind.TABLE:
        return [*table.partitions]
    kept = left_alone(settings, source, table, context.now)
    return [name for name in table.partitions if name not in kept]


def _lacks_partitions(context: Context, match: Match, table: Object) -> bool:
    source, settings = match.source, context.settings
    if source is None or source.is_uncounted or not settings.spec.copy_data:
        return False
    missing = source.partitions.keys() - table.partitions.keys()
    return any(is_in_window(settings, source, name) for name in missing)


def _called(partitions: Sequence[str]) -> str:
    if WHOLE in partitions:
        return "its rows"
    ordered = listed(sorted(partitions, key=partition_order), _PARTITIONS_NAMED)
    return f"partition {ordered}" if len(partitions) == 1 else f"partitions {ordered}"


def _quoted(name: object) -> str:
    return shlex.quote(str(name))
