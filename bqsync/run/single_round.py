"""What `detach` and `destroy` share: one round of writes to destinations, with no source read."""

from collections.abc import Callable, Collection

from bqsync.model.names import DatasetName
from bqsync.model.objects import Inventory
from bqsync.model.plan import Plan
from bqsync.model.results import SyncResult
from bqsync.run.executor import Executor
from bqsync.run.locks import Locks
from bqsync.run.outcomes import final_outcomes
from bqsync.session.session import Session


def run_single_round(
    session: Session,
    plan: Plan,
    *,
    leased: Collection[DatasetName],
    plan_again: Callable[[], tuple[Plan, Inventory]],
) -> SyncResult:
    """Take these leases, plan again, and run that plan. With no lease to take, only report `plan`.

    The caller has told the write guard what may be written.
    """
    locks, outcomes, warnings = Locks(session), plan.outcomes, list[str]()
    if leased:
        try:
            locks.wait_for(leased)
            plan, inventory = plan_again()
            endings = Executor(session, [session.run], inventory).run(plan.steps)
            final, warnings = final_outcomes(plan, endings)
            outcomes = tuple(final)
        finally:
            # Where this failed, the next sync must still learn of unfinished work.
            faulty = {outcome.subject.dataset for outcome in outcomes if outcome.state.is_fault}
            locks.end(session.leases.taken_over & faulty)
    return SyncResult(
        run=session.run.text,
        started=session.started,
        ended=session.now(),
        plan=plan,
        outcomes=outcomes,
        cost=session.budget.cost(plan.prices),
        warnings=(*locks.warnings, *warnings),
        interrupted=session.stopping() is not None,
    )
