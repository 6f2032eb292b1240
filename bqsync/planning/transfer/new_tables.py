"""Make a new table by one statement, where a pin for each of many would take most of the calls.

A new table overwrites nothing, and `CREATE TABLE ... COPY` gives it any key, tags and row policies
that the source has gained. So it needs no pin, and is checked once it exists.
"""

from bqsync.compare.diff import foreign_keys
from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.objects import Kind
from bqsync.model.partitioning import WHOLE
from bqsync.model.plan import Risk, Subject
from bqsync.model.schema import policy_tags
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.security import resource_tags
from bqsync.planning.transfer.routes import Move
from bqsync.sql.transfer import copy_statement

# With fewer new objects in a dataset, pins cost little.
MANY = 50


def needs_no_pin(move: Move) -> bool:
    """Whether the table is new, one of many, unprotected, and to be just what its source is."""
    context, sides, source, desired = move.context, move.sides, move.source, move.desired
    # Only a pin can be checked for rows that were written after the instant of --as-of.
    if not move.creates or context.crosses or context.settings.by_script or context.settings.as_of:
        return False
    if source.backup_of:
        # The statement would give the table its backup's expiry.
        return False
    many = len(sides.source.objects) - len(sides.destination.objects) >= MANY
    keyed = source.key or desired.key or sides.destination.default_key
    protected = keyed or source.row_policies != () or policy_tags(source.fields)
    special = source.streaming or resource_tags(source) or foreign_keys(source.resource)
    # If the statement has failed, for whatever reason, the next round takes a pin.
    first_try = Subject(Kind.TABLE, move.table) not in context.earlier
    return many and first_try and source.fields == desired.fields and not (protected or special)


def add_copy(builder: PlanBuilder, move: Move) -> str:
    source, table = move.source.name, move.table
    copy = actions.Copy(
        source=Piece(source),
        destination=Piece(table),
        location=move.location,
        key=None,
        expected=move.expected([WHOLE]),
        creates=move.creates,
        statement=Query(copy_statement(source=source, table=table), move.location),
    )
    drop = actions.Drop(Piece(table), Kind.TABLE)
    undo = builder.step("undo copy", drop, "it is not as planned", Risk.ADD)
    size_bytes = move.size_bytes([WHOLE])
    return builder.add("copy", copy, move.reason, Risk.ADD, bytes_moved=size_bytes, undo=(undo,))
