"""`bqsync detach`: plan and set the marker that ends a migration. It needs no source."""

from functools import partial

from bqsync.errors import PreflightError
from bqsync.model.actions import SetLabels
from bqsync.model.names import DatasetName
from bqsync.model.objects import Inventory, Kind, Sides
from bqsync.model.plan import Outcome, Plan, Prices, Risk, State, Subject, UnsyncableError
from bqsync.model.results import SyncResult
from bqsync.planning.builder import ObjectPlan, PlanBuilder
from bqsync.read.destinations import read_destinations
from bqsync.run.single_round import is_in_location, run_single_round
from bqsync.session.session import Session
from bqsync.state.labels import UNDO_PATCH, Lease, detached_patch, is_detached, replaced_by
from bqsync.state.records import was_synced


def run_detach(session: Session, *, undo: bool, dry_run: bool) -> SyncResult:
    """Detach each destination, or undo that. A sync that is running is waited for."""
    plan_again = partial(_plan, session, undo=undo)
    plan, inventory = plan_again()
    # No sync will come to remove the lease of a detach that was killed.
    has_lease = not undo and any(Lease.read(sides.destination.labels) for sides in inventory.sides)
    leased: set[DatasetName] = set()
    if (plan.steps or has_lease) and not dry_run:
        leased = {sides.destination.name for sides in inventory.sides}
        session.connection.guard.allow(leased, session.leases.check)
    return run_single_round(session, plan, leased=leased, plan_again=plan_again)


def _plan(session: Session, *, undo: bool) -> tuple[Plan, Inventory]:
    settings, found = session.settings, read_destinations(session)
    inventory = Inventory(tuple(s for s in found.sides if is_in_location(settings, s.pair)))
    if not inventory.sides:
        raise PreflightError(
            f"no copy has a source in {settings.src_location}; if the sources have gone, name "
            "the pairs or give --src-location None"
        )
    now = session.bigquery_time()
    plans = [_undoing(sides) if undo else _detaching(sides, now) for sides in inventory.sides]
    plan = Plan(
        pairs=tuple(sides.pair for sides in inventory.sides),
        source_location="",
        destination_location=inventory.sides[0].destination.location,
        outcomes=tuple(plan.outcome for plan in plans),
        steps=tuple(step for plan in plans for step in plan.steps),
        prices=Prices(settings.price_per_tib, 0),
    )
    return plan, inventory


def _detaching(sides: Sides, now: float) -> ObjectPlan:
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


def _undoing(sides: Sides) -> ObjectPlan:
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
