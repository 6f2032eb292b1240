"""Pin a source table: hold its rows still in a staging table, where they can be checked.

A clone is free and instant, and takes the source's key, tags and row policies. Where BigQuery
refuses one, the copy needs another key, or a date window leaves rows out, a copy job fills the pin.

One of many new tables needs no pin. It overwrites nothing, `CREATE TABLE ... COPY` gives it any
protection that the source has gained, and it is checked once it exists.
"""

from collections.abc import Sequence

from bqsync.compare.diff import foreign_keys
from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.partitioning import WHOLE, is_special
from bqsync.model.plan import Risk, SourceAsPlanned, Step, Subject
from bqsync.model.schema import policy_tags
from bqsync.planning.builder import PlanBuilder
from bqsync.planning.security import resource_tags
from bqsync.read.resources import inherits_defaults
from bqsync.sql.metadata import clone_statement
from bqsync.sql.transfer import copy_statement
from bqsync.transfer.routes import PARTITIONS_PER_JOB, Move

_SOURCES_PER_COPY = 1200
_REASON = "rows are checked before they replace any"
# With fewer new objects in a dataset, pins cost little.
MANY_NEW_OBJECTS = 50


def can_pin_for_query(move: Move) -> bool:
    """Whether a statement may read a pin, which has the source's protection and no other."""
    source = move.source
    if not move.context.runner.starts_jobs or source.fine_grained:
        return False
    if source.reading:
        # A pin would hold the rows unmasked, or as they are now.
        return False
    same_tags = policy_tags(source.fields) == policy_tags(move.desired.fields)
    same_policies = {*move.policies} == {*move.desired.row_policies}
    fits = len(source.partitions) <= PARTITIONS_PER_JOB
    return move.copyable and _can_clone(move) and same_tags and same_policies and fits


def add_pin(builder: PlanBuilder, move: Move, partitions: Sequence[str]) -> ObjectName:
    """Add the steps that pin at least these partitions, and return the pin."""
    pin = move.context.run.staging(move.table, "pin")
    by_copy = _by_copy(builder, move, pin, partitions)
    if _can_clone(move):
        # BigQuery refuses a key on a DDL job; the clone keeps the source's.
        query = Query(clone_statement(source=move.source.name, clone=pin), move.location)
        clone = actions.Clone(source=move.source.name, table=pin, query=query)
        builder.then("pin", clone, _REASON, Risk.ADD, fallback=by_copy)
    else:
        builder.extend(by_copy)
        builder.wait_for([by_copy[-1].id])
    return pin


def _can_clone(move: Move) -> bool:
    is_alike = move.source.key == move.desired.key and not move.is_windowed
    return is_alike and not move.context.crosses and not inherits_defaults(move.sides.destination)


def _by_copy(
    builder: PlanBuilder, move: Move, pin: ObjectName, partitions: Sequence[str]
) -> tuple[Step, ...]:
    # A table that a job creates takes its dataset's defaults, which may expire its rows at once.
    creates = not inherits_defaults(move.sides.destination)
    # Only a job that creates or truncates a table can change the key.
    same_key = creates or move.source.key == move.desired.key
    if not same_key or len(partitions) > _SOURCES_PER_COPY or any(map(is_special, partitions)):
        partitions = [WHOLE]
    copy = actions.CopyToStaging(
        sources=tuple(Piece(move.source.name, name) for name in partitions),
        table=pin,
        location=move.sides.source.location,
        key=move.desired.key,
        expected=move.expected(partitions),
        creates=creates,
    )
    steps: list[Step] = []
    if not creates:
        create = actions.CreateTable(pin, Kind.TABLE, move.staging_resource(), staging=True)
        steps.append(builder.step("create pin", create, _REASON, Risk.ADD))
    step = builder.step(
        "copy to pin",
        copy,
        _REASON,
        Risk.ADD,
        needs=(steps[0].id,) if steps else builder.ready,
        # Unlike a clone, a copy would not take a key that the source has gained.
        precondition=SourceAsPlanned(planned=move.source),
        bytes_moved=move.size_bytes(partitions) if move.context.crosses else 0,
    )
    return (*steps, step)


def needs_no_pin(move: Move) -> bool:
    """Whether the table is new, one of many, unprotected, and to be just what its source is."""
    context, sides, source, desired = move.context, move.sides, move.source, move.desired
    # Only a pin can be checked for rows that were written after the instant of --as-of.
    if (
        not move.creates
        or context.crosses
        or not context.runner.starts_jobs
        or context.settings.as_of
    ):
        return False
    if source.backup_of:
        # The statement would give the table its backup's expiry.
        return False
    many = len(sides.source.objects) - len(sides.destination.objects) >= MANY_NEW_OBJECTS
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
