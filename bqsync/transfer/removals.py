"""Remove the rows that a source no longer has, and let no shorter expiry remove them early."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.matches import Match
from bqsync.model.objects import Kind, Object
from bqsync.model.ordering import batches
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import SourceAsPlanned, billed
from bqsync.model.schema import Json
from bqsync.planning.builder import PlanBuilder
from bqsync.read.resources import has_expired, normal_table, partition_expiry_ms
from bqsync.sql.transfer import delete_statement
from bqsync.transfer.choose import JOBS_PER_TABLE
from bqsync.transfer.routes import PARTITIONS_PER_JOB

_REASON = "gone from the source"
_PRUNED = "outside the date window"


def remove_partitions(
    builder: PlanBuilder,
    match: Match,
    names: Sequence[str],
    key: str | None,
    pruned: Collection[str],
    *,
    calls_api: bool,
) -> None:
    """Add deletions: a free call for each partition that a decorator can name, else DML.

    Those that are `pruned` go whatever the source holds.
    """
    table, sides = match.destination, match.sides
    assert table and match.source
    # Row policies have no bearing on a deletion, so they are not read again.
    source = replace(match.source, row_policies=None)

    def justified(batch: Sequence[str]) -> tuple[str, SourceAsPlanned | None]:
        gone = tuple(name for name in batch if name not in pruned)
        return (_REASON, SourceAsPlanned(planned=source, absent=gone)) if gone else (_PRUNED, None)

    # Only DML is documented to keep row policies, and those that cannot be listed are not restored.
    by_call = calls_api and len(names) <= JOBS_PER_TABLE and table.row_policies is not None
    by_call = by_call and not table.fine_grained
    by_statement = []
    for name in names:
        if by_call and name != WHOLE and not is_special(name):
            drop = actions.Drop(Piece(table.name, name), Kind.TABLE)
            reason, assumed = justified([name])
            builder.remove(f"remove {name}", drop, reason, precondition=assumed)
        else:
            by_statement.append(name)
    for number, batch in enumerate(batches(by_statement, PARTITIONS_PER_JOB), 1):
        sql = delete_statement(
            table.name, table.partitioning, batch if table.partitioning else None
        )
        query = Query(sql, sides.destination.location, key)
        delete = actions.ChangeRows(table.name, query, tuple(batch))
        cost = billed(sum(table.partitions[name].size_bytes for name in batch))
        reason, assumed = justified(batch)
        builder.remove(
            f"delete rows {number}", delete, reason, bytes_billed=cost, precondition=assumed
        )


def keeping_expiry(resource: Json, table: Object, now: float) -> Json:
    """Return `resource`, with the table's own partition expiry if the new one would cost rows."""
    if not any(has_expired(resource, table.partitioning, name, now) for name in table.partitions):
        return resource
    timed = resource["timePartitioning"] | {"expirationMs": partition_expiry_ms(table.resource)}
    return normal_table(resource | {"timePartitioning": timed})
