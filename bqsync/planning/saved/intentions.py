"""Reduce a plan to its intentions: when it is saved, and again to compare with the saved ones."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from bqsync.config.spec import Spec
from bqsync.model import actions
from bqsync.model.matches import Match, match_objects
from bqsync.model.objects import Kind, Object, RowPolicy
from bqsync.model.partitioning import WHOLE, partitioned_alike
from bqsync.model.plan import (
    MOVING,
    Outcome,
    PartitionState,
    Plan,
    Risk,
    State,
    Step,
    Subject,
    UnsyncableError,
)
from bqsync.model.schema import Json
from bqsync.model.scratch import digest
from bqsync.model.times import time_text
from bqsync.planning.context import Context
from bqsync.planning.saved.file import Assumed, Intention, SavedPlan
from bqsync.planning.swaps import unfinished_swaps
from bqsync.read.resources import normal_routine, normal_table

_KEPT = (*MOVING, PartitionState.SAME, PartitionState.SHALLOW)


def intentions_of(context: Context, plan: Plan) -> Iterator[Intention]:
    """Yield an intention for each object that the plan writes to, or cannot sync."""
    all_sides = context.inventory.sides
    matches = {m.subject: m for sides in all_sides for m in match_objects(sides)}
    resumed = {swap.subject for sides in all_sides for swap in unfinished_swaps(context, sides)}
    steps: dict[Subject, list[Step]] = defaultdict(list)
    for step in (step for step in plan.steps if step.risk is not Risk.READ):
        steps[step.subject].append(step)
    for outcome in sorted(plan.outcomes, key=lambda outcome: str(outcome.subject.name)):
        subject = outcome.subject
        bare = Intention(subject=subject, state=outcome.state, reason=outcome.reason)
        if outcome.state.is_fault:
            yield bare
        elif subject in resumed:
            old = matches[subject].destination if subject in matches else None
            yield replace(bare, loss=outcome.loss, assumed=assumed_of(old) if old else None)
        elif subject.kind is Kind.DATASET:
            yield from [_with_access(bare, steps[subject])] if bare.is_work else []
        elif bare.is_work:
            yield _of_object(context, matches[subject], outcome, steps[subject])
        elif steps[subject]:
            yield bare


def definition_of(context: Context, match: Match) -> Json | None:
    """Return what the source makes of the object, leaving aside what the destination has now."""
    source = match.source
    if source is None or source.unchanged or match.problem:
        return None
    try:
        desired = context.translator.desired(replace(match, destination=None), source)
    except UnsyncableError:
        return None
    rules = {"rules": source.reading.digest} if source.reading and source.reading.digest else {}
    identity = desired.identity or {}
    if context.settings.expire_after:
        # It counts from the time of `apply`.
        identity = identity | {"expirationTime": str(context.settings.expire_after)}
    return _with_protection(desired.resource, source, desired.row_policies) | rules | identity


def assumed_of(found: Object) -> Assumed:
    normal = normal_routine if found.kind is Kind.ROUTINE else normal_table
    resource = _with_protection(normal(found.resource), found, found.row_policies or ())
    return Assumed(
        created_ms=found.created_ms,
        properties=property_digests(resource),
        partitions=found.partitions,
        streaming=found.streaming,
    )


def property_digests(resource: Json) -> dict[str, str]:
    return {key: digest(json.dumps(resource[key], sort_keys=True)) for key in sorted(resource)}


def rows_kept(match: Match, outcome: Outcome) -> dict[str, int]:
    """Return the rows left in each partition of the destination that is rewritten or removed.

    Where partitions cannot be paired, the table counts as one.
    """
    source, table, states = match.source, match.destination, outcome.partitions
    if table is None or not table.partitions:
        return {}
    stored = source.partitions if source else {}
    copied = {name: found.rows for name, found in stored.items() if states.get(name) in _KEPT}
    if not (source and partitioned_alike(source.partitioning, table.partitioning)):
        return {WHOLE: sum(copied.values())}
    return {
        name: copied.get(name, 0)
        for name in table.partitions
        if outcome.state is State.REPLACED or states.get(name) in (*MOVING, PartitionState.REMOVED)
    }


def rows_in(table: Object | Assumed, name: str) -> int:
    if name == WHOLE:
        return sum(partition.rows for partition in table.partitions.values())
    return table.partitions[name].rows if name in table.partitions else 0


def _of_object(
    context: Context, match: Match, outcome: Outcome, steps: Sequence[Step]
) -> Intention:
    table, states = match.destination, outcome.partitions
    copy = frozenset(name for name, state in states.items() if state in MOVING)
    written = {n for s in steps for n in actions.partitions_written(s.action, outcome.subject.name)}
    # A filter that was not counted may keep no row at all.
    is_counted = not (match.source and match.source.is_uncounted)
    kept = {name: rows if is_counted else 0 for name, rows in rows_kept(match, outcome).items()}
    lost = {name: rows_in(table, name) - rows for name, rows in kept.items() if table}
    # An undecided table is replaced if it differs, where it is to be cloned.
    swaps = outcome.state is State.UNDECIDED and any(
        isinstance(step.action, actions.Rename) for step in steps
    )
    is_new = outcome.state in (State.CREATED, State.REPLACED)
    return Intention(
        subject=outcome.subject,
        state=State.REPLACED if swaps else outcome.state,
        reason=outcome.reason,
        copy=copy,
        remove=frozenset(n for n, state in states.items() if state is PartitionState.REMOVED),
        whole_table=bool(copy) and (is_new or WHOLE in written | copy),
        definition=definition_of(context, match),
        sql=outcome.sql,
        loss=outcome.loss,
        rows_lost={name: rows for name, rows in lost.items() if rows > 0},
        assumed=assumed_of(table) if table else None,
    )


def _with_access(dataset: Intention, steps: Sequence[Step]) -> Intention:
    for change in (s.action for s in steps if isinstance(s.action, actions.ChangeAccess)):
        grant, revoke = (*dataset.grant, *change.add), (*dataset.revoke, *change.remove)
        dataset = replace(dataset, grant=grant, revoke=revoke)
    return dataset


def _with_protection(resource: Json, found: Object, policies: Sequence[RowPolicy]) -> Json:
    """Return a resource with its kind, row policies and grants, in the types that JSON has."""
    listed = [
        asdict(policy) | {"grantees": sorted(policy.grantees)}
        for policy in sorted(policies, key=lambda policy: policy.name)
    ]
    protection = {"rowAccessPolicies": listed, "grants": [*map(asdict, sorted(found.grants))]}
    return {"kind": found.kind.value, **resource, **{k: v for k, v in protection.items() if v}}


def saved_plan_of(context: Context, plan: Plan) -> SavedPlan:
    """Return a plan as it is saved, with its dates and its `*` pairs resolved."""
    settings = context.settings
    spec = replace(
        Spec(**settings.given),
        pairs=[str(pair) for pair in settings.pairs],
        latest_date=settings.window.last if settings.window else None,
        as_of=plan.as_of and time_text(plan.as_of),
    )
    intentions = tuple(intentions_of(context, plan))
    return SavedPlan(spec=spec, intentions=intentions, used_endpoint=bool(spec.endpoint))
