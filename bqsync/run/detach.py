"""One run of `bqsync detach`. It reads and writes destinations only, so the source may be gone."""

from bqsync.model.objects import Inventory
from bqsync.model.plan import Plan, Prices
from bqsync.model.results import SyncResult
from bqsync.planning.detach import plan_detach, plan_undo
from bqsync.run.destinations import read_destinations
from bqsync.run.execute.executor import Executor
from bqsync.run.execute.outcomes import final_outcomes
from bqsync.run.locks import Locks
from bqsync.run.session import Session
from bqsync.state.labels import Lease


def run_detach(session: Session, *, undo: bool, dry_run: bool) -> SyncResult:
    """Detach each destination, or undo that. A sync that is running is waited for."""
    locks = Locks(session)
    inventory = read_destinations(session)
    plan = _plan(session, inventory, undo=undo)
    outcomes = plan.outcomes
    # No sync will come to remove the lease of a detach that was killed.
    leased = not undo and any(Lease.read(sides.destination.labels) for sides in inventory.sides)
    if (plan.steps or leased) and not dry_run:
        destinations = {sides.destination.name for sides in inventory.sides}
        session.connection.guard.allow(destinations, session.leases.check)
        try:
            locks.wait_for(destinations)
            inventory = read_destinations(session)
            plan = _plan(session, inventory, undo=undo)
            endings = Executor(session, [session.run], inventory).run(plan.steps)
            outcomes = tuple(final_outcomes(plan, endings)[0])
        finally:
            # Where nothing was detached, the next sync must still learn of unfinished work.
            refused = {outcome.subject.dataset for outcome in outcomes if outcome.state.is_fault}
            locks.end(session.leases.taken_over & refused)
    return SyncResult(
        run=session.run.text,
        started=session.started,
        ended=session.now(),
        plan=plan,
        outcomes=outcomes,
        cost=session.budget.cost(plan.prices),
        warnings=tuple(locks.warnings),
        interrupted=session.stopping() is not None,
    )


def _plan(session: Session, inventory: Inventory, *, undo: bool) -> Plan:
    now = session.bigquery_time()
    plans = [plan_undo(sides) if undo else plan_detach(sides, now) for sides in inventory.sides]
    return Plan(
        pairs=tuple(sides.pair for sides in inventory.sides),
        source_location="",
        destination_location=inventory.sides[0].destination.location,
        outcomes=tuple(plan.outcome for plan in plans),
        steps=tuple(step for plan in plans for step in plan.steps),
        prices=Prices(session.settings.spec.price_per_tib, 0),
    )
