"""Plan the end of a migration: mark the destination as detached."""

from bqsync.model.actions import SetLabels
from bqsync.model.names import DatasetName
from bqsync.model.objects import Kind, Sides
from bqsync.model.plan import Outcome, Risk, State, Subject, UnsyncableError
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.state.detached import UNDO_PATCH, detached_patch, is_detached
from bqsync.state.labels import replaced_by
from bqsync.state.records import was_synced


def plan_detach(sides: Sides, now: float) -> ObjectPlan:
    """Return the plan that detaches a destination. Its ledger stays, for a failback."""
    source, dataset = sides.source.name, sides.destination
    builder = _builder(source, dataset.name)
    if obstacle := _obstacle(sides):
        return builder.build().given_up(obstacle)
    if not is_detached(dataset.labels):
        reason = "detached: no sync will write to it"
        marker = detached_patch(sides.pair, since=now)
        builder.then("detach", SetLabels(dataset.name, marker), reason, Risk.ADD)
        builder.conclude(State.UPDATED, reason)
        if not was_synced(sides):
            builder.warn(f"nothing in it was synced from {source}; check the pair")
    return builder.build()


def plan_undo(sides: Sides) -> ObjectPlan:
    dataset = sides.destination
    builder = _builder(sides.source.name, dataset.name)
    if is_detached(dataset.labels):
        reason = "no longer detached: a sync may write to it"
        builder.then("attach", SetLabels(dataset.name, UNDO_PATCH), reason, Risk.ADD)
        builder.conclude(State.UPDATED, reason)
    return builder.build()


def _obstacle(sides: Sides) -> UnsyncableError | None:
    if sides.problem:
        return UnsyncableError("unreadable", sides.problem, State.FAILED)
    if table := next(filter(None, map(replaced_by, sides.destination.staging)), None):
        reason = f"a sync was stopped while it replaced {table}; run it again first"
        return UnsyncableError("unfinished", reason)
    return None


def _builder(source: DatasetName, name: DatasetName) -> PlanBuilder:
    outcome = Outcome(subject=Subject(Kind.DATASET, name), source=source, state=State.UNCHANGED)
    return PlanBuilder(ObjectPlan(outcome=outcome))
