"""Replace a table by a complete staging table, and deal with what a killed run left behind."""

from collections.abc import Iterator

from bqsync.model import actions
from bqsync.model.actions import Piece, Query
from bqsync.model.ledger import record_key
from bqsync.model.matches import Match
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind, Object, Sides
from bqsync.model.plan import HeldError, NoNewRowPolicy, Outcome, Risk, State, Step, Subject
from bqsync.model.schema import Json, without
from bqsync.model.source import Source
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.planning.context import Context
from bqsync.planning.desired import Desired
from bqsync.planning.kept_labels import is_holder
from bqsync.planning.losses import Losses
from bqsync.planning.ownership import check_swap
from bqsync.planning.records import resumed_record
from bqsync.planning.security import resource_tags
from bqsync.sql.metadata import rename_statement
from bqsync.state.labels import is_ready, replaced_by
from bqsync.state.rules import only_rules_label

_RESUMED = "an earlier run was stopped while swapping in a complete copy"
_LEFTOVER = "left by an earlier run"


def create_replacement(
    builder: PlanBuilder,
    staging: ObjectName,
    desired: Desired,
    old: Object,
    reason: str,
    labels: Json,
) -> Json:
    """Add the step that creates the staging table, and return that table's resource.

    Besides its rules label it gets only `labels`, which could not be read again from the source.
    """
    # A table with a primary key cannot be renamed, so keys come after the swap.
    resource = without(desired.resource, "tableConstraints", "labels", "expirationTime")
    labels = labels | only_rules_label(desired.resource).get("labels", {})
    resource |= resource_tags(old) | ({"labels": labels} if labels else {})
    create = actions.CreateTable(staging, Kind.TABLE, resource, staging=True)
    builder.then("create replacement", create, reason, Risk.ADD)
    return resource


def swap(builder: PlanBuilder, match: Match, staging: Object, reason: str) -> None:
    """Put a complete staging table in the place of the destination, which may not exist yet."""
    name, old = match.destination_name, match.destination
    ready = actions.MarkReady(staging=staging.name, replaces=name, is_new=old is None)
    assumed = None
    if old and old.kind is Kind.TABLE and old.row_policies is not None:
        assumed = NoNewRowPolicy(name, frozenset(policy.name for policy in old.row_policies))
    builder.then("mark ready", ready, "the replacement is complete", Risk.ADD, precondition=assumed)
    _exchange(builder, match.sides, staging, name, old, reason)
    drop = actions.DropStaging(staging.name)
    builder.tidy("drop replacement", drop, "if unfinished", builder.ready)


def unfinished_swaps(context: Context, sides: Sides) -> Iterator[ObjectPlan]:
    """Plan each ready table's swap, whatever the filters say, as it may be the only copy."""
    destination = sides.destination
    tables = {o.name: o for o in destination.objects if o.kind.namespace is Kind.TABLE}
    copies: dict[ObjectName, list[Object]] = {}
    # Staging names sort by the time of their run, so the newest copy of a table comes last.
    for table in sorted(destination.staging, key=lambda table: table.name):
        if table.kind is Kind.TABLE and (name := replaced_by(table)):
            copies.setdefault(name, []).append(table)
    for name, (*older, newest) in copies.items():
        outcome = Outcome(
            subject=Subject(Kind.TABLE, name),
            source=sides.source.name.child(name.name),
            state=State.REPLACED,
            reason=_RESUMED,
        )
        builder = PlanBuilder(ObjectPlan(outcome=outcome, in_sync=False))
        match = Match(
            sides=sides,
            kind=Kind.TABLE,
            source_name=sides.source.name.child(name.name),
            destination_name=name,
            source=Source.of(newest),
            destination=tables.get(name),
            record=sides.records.get(record_key(Kind.TABLE, name)),
        )
        try:
            check_swap(context, match)
        except HeldError as error:
            yield builder.build().given_up(error)
            continue
        for staging in older:
            drop = actions.Drop(Piece(staging.name), Kind.TABLE, successor=newest.name)
            builder.then(f"drop {staging.name.name}", drop, "a newer copy is ready", Risk.DESTROY)
        _exchange(builder, sides, newest, name, tables.get(name), _RESUMED)
        builder.note(record=resumed_record(context, match, newest, builder.steps))
        plan = builder.build()
        yield Losses.of(context, match).added_to(plan) if match.destination else plan


def restore_iam(builder: PlanBuilder, trial: ObjectName, kind: Kind, name: ObjectName) -> None:
    """Give an object the IAM policy that a trial view kept for it, and drop the trial."""
    restore = actions.RestoreIam(staging=trial, table=name)
    builder.then(f"restore IAM from {trial.name}", restore, "it was dropped", Risk.ADD)
    drop = actions.DropStaging(trial, kind)
    builder.tidy(f"drop {trial.name}", drop, "it is no longer needed", builder.ready)


def restore_kept_iam(builder: PlanBuilder, match: Match) -> None:
    """Finish the replacement of a view by a run that was killed after it dropped the old one."""
    for trial in match.sides.destination.staging:
        if trial.kind is not Kind.TABLE and replaced_by(trial) == match.destination_name:
            restore_iam(builder, trial.name, trial.kind, match.destination_name)
            builder.note_change("an earlier run was stopped before it restored its IAM policy")


def remove_leftovers(builder: PlanBuilder, context: Context, sides: Sides) -> None:
    """Remove the staging tables and files of earlier runs."""
    sources = {found.name.name for found in sides.source.objects}
    for table in sides.destination.staging:
        if context.settings.keep_labels and is_holder(table):
            continue
        label, name = f"sweep {table.name.name}", replaced_by(table)
        if not is_ready(table.resource):
            builder.tidy(label, actions.DropStaging(table.name, table.kind), _LEFTOVER)
        elif name is None:
            builder.warn(
                f"{table.name} is a complete copy, but its friendly name no longer says of which "
                "table; rename it or drop it"
            )
        elif table.kind is not Kind.TABLE and name.name not in sources:
            builder.tidy(label, actions.Drop(Piece(table.name), table.kind), _LEFTOVER)
    for folder in context.inventory.folders.get(sides.destination.name, ()):
        builder.tidy(f"sweep {folder}", actions.RemoveFiles(folder), _LEFTOVER)


def _exchange(
    builder: PlanBuilder,
    sides: Sides,
    staging: Object,
    name: ObjectName,
    old: Object | None,
    reason: str,
) -> None:
    if old:
        drop = actions.Drop(Piece(name), old.kind, successor=staging.name)
        builder.then("drop old", drop, reason, Risk.DESTROY)
    # BigQuery refuses a key on a DDL job; the table keeps its own.
    query = Query(rename_statement(staging=staging.name, table=name), sides.destination.location)
    builder.then(
        "swap",
        actions.Rename(staging=staging.name, table=name, query=query),
        "the replacement takes its name",
        Risk.ADD,
        fallback=_copy_into_place(builder, sides, staging, name),
    )


def _copy_into_place(
    builder: PlanBuilder, sides: Sides, staging: Object, name: ObjectName
) -> tuple[Step, ...]:
    """Return the steps to take if a quota, or a policy that demands keys, forbids the rename."""
    # A copy may inherit its dataset's partition expiry, and is not sure to keep row policies.
    expires = sides.destination.get("defaultPartitionExpirationMs")
    protected = staging.problem or staging.row_policies != ()
    if protected or (expires and "timePartitioning" in staging.resource):
        return ()
    copy = actions.CopyIntoPlace(
        staging=staging.name, table=name, location=sides.destination.location, key=staging.key
    )
    steps: dict[str, actions.Action] = {
        "copy into place": copy,
        "restore IAM": actions.RestoreIam(staging=staging.name, table=name),
        "drop copied staging": actions.Drop(Piece(staging.name), Kind.TABLE),
    }
    reason = "BigQuery refused the rename"
    return tuple(builder.step(label, action, reason, Risk.ADD) for label, action in steps.items())


def drop_of(destination: Object) -> actions.Drop:
    routine_type = destination.resource.get("routineType", "")
    return actions.Drop(Piece(destination.name), destination.kind, routine_type=routine_type)
