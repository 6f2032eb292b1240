"""What `detach` and `destroy` share: one round of writes to destinations, with no source read."""

from collections.abc import Callable, Collection

from bqsync.config.settings import Settings
from bqsync.model.names import DatasetName, Pair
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
        warnings=(*_location_warnings(session.settings), *locks.warnings, *warnings),
        interrupted=session.stopping() is not None,
    )


def is_in_location(settings: Settings, pair: Pair) -> bool:
    """Whether --src-location admits a pair that was found by its destination."""
    return not settings.src_location or pair in settings.pairs


def _location_warnings(settings: Settings) -> list[str]:
    if not (settings.src_location and any(pair.is_pattern for pair in settings.patterns)):
        return []
    return [
        f"a * covers only the copies of datasets that are in {settings.src_location} now; for one "
        "whose source has gone, name its pair or give --src-location None"
    ]
