"""One sync from start to end: plan, take the leases, run, and release them.

Mostly that is one round. A run plans again after it has waited for another run, after a swap was
resumed or has failed, after BigQuery has refused to copy a table, and after a source has changed.
"""

from collections.abc import Mapping
from dataclasses import replace

from bqsync.backups.dataset import allow_writes, end_backups
from bqsync.errors import BqsyncError, PreflightError
from bqsync.model import actions
from bqsync.model.names import DatasetName
from bqsync.model.objects import Inventory, Kind
from bqsync.model.plan import Outcome, Plan, Prices, Risk
from bqsync.model.results import SyncResult
from bqsync.model.scratch import RunId
from bqsync.read.permissions import check_permissions
from bqsync.read.preflight import preflight
from bqsync.run import outcomes
from bqsync.run.executor import Executor
from bqsync.run.locks import Locks
from bqsync.run.outcomes import Replanner
from bqsync.run.pipeline import Pipeline
from bqsync.session.scheduler import Ending, StoppedError
from bqsync.session.session import Session
from bqsync.state.labels import Lease

_ROUNDS = 12


class Sync:
    """The rounds of one sync, and what they have done so far. A restore brings its `pipeline`."""

    def __init__(self, session: Session, pipeline: Pipeline | None = None) -> None:
        self._pipeline = pipeline or Pipeline(session)
        self._session, self._locks = session, Locks(session)
        self._plan = _no_plan(session)
        self._outcomes: list[Outcome] = []
        self._warnings: list[str] = []
        self._replanner = Replanner(session)
        # Until this run writes, what is unfinished is whatever it takes over.
        self._unfinished = session.leases.taken_over
        self._own_runs: list[RunId] = []

    def run(self) -> SyncResult:
        """Run the sync. It raises only if it fails before there is anything to report."""
        session = self._session
        allow_writes(session)
        ended = False
        try:
            self._rounds()
            ended = not session.stopping()
        except BqsyncError as error:
            if not self._outcomes and not isinstance(error, StoppedError):
                raise
            self._outcomes = outcomes.cut_short(self._outcomes, session.settings.pairs, error)
        finally:
            undo = end_backups(session, self._outcomes, self._warnings, ended=ended)
            self._locks.end(self._unfinished)
        lost = [f"{session.leases.lost}, so this run stopped"] if session.leases.lost else []
        return SyncResult(
            run=session.run.text,
            started=session.started,
            ended=session.now(),
            plan=self._plan,
            outcomes=tuple(self._outcomes),
            cost=session.budget.cost(self._plan.prices),
            warnings=(
                *self._plan.warnings,
                *lost,
                *self._locks.warnings,
                *self._warnings,
                *self._replanner.warnings,
            ),
            interrupted=session.stopping() is not None,
            undo=undo,
            is_restore=session.settings.is_restore,
        )

    def _rounds(self) -> None:
        datasets = self._preflight()
        found = (sides.destination for sides in datasets.sides)
        if leased := [dataset.name for dataset in found if Lease.read(dataset.labels)]:
            self._locks.wait_for(leased)
            datasets = self._preflight()
        for _ in range(_ROUNDS):
            if self._round(datasets):
                return
            self._locks.wait_for_jobs(set(self._session.jobs.maybe_running.values()))
            datasets = self._preflight()
        raise BqsyncError("the destination kept changing while the run planned; run again")

    def _round(self, datasets: Inventory) -> bool:
        """Plan, and carry the plan out. Return whether that was the last round."""
        session = self._session
        # A round has staging names of its own, so it never builds on what the last one left.
        run = RunId.new(session.now().timestamp()) if self._own_runs else session.run
        self._own_runs.append(run)
        context = self._pipeline.read(datasets, run)
        context = replace(
            context,
            earlier={each.subject: each for each in self._outcomes},
            uncopyable=context.uncopyable | self._replanner.uncopyable,
            unclonable=dict(self._replanner.unclonable),
        )
        plan = self._plan = self._pipeline.plan(context)
        check_permissions(session, plan, context.inventory)
        executor = Executor(session, self._own_runs, context.inventory)
        endings = self._create_datasets(plan, executor)
        written = {step.subject.dataset for step in plan.steps if step.risk is not Risk.READ}
        seen = {s.destination.name: s.destination.resource for s in datasets.sides}
        seen |= executor.created
        copies = (sides.destination for sides in context.inventory.sides)
        ledgers = {copy.name: copy.ledger for copy in copies if copy.ledger}
        if not self._locks.take_at_once({name: seen[name] for name in written}, ledgers):
            self._locks.wait_for(written)
            return False
        self._unfinished = self._unfinished | written
        endings |= executor.run([step for step in plan.steps if step.id not in endings])
        final, warnings = outcomes.final_outcomes(plan, endings)
        final = self._replanner.blame_sources(plan, endings, context.inventory, final)
        self._outcomes = outcomes.merged_outcomes(self._outcomes, final)
        self._warnings += [*warnings, *executor.warnings]
        self._unfinished = _left_unfinished(plan, endings)
        return not self._replanner.needs_another_round(plan, endings, context.inventory, final)

    def _create_datasets(self, plan: Plan, executor: Executor) -> dict[str, Ending]:
        """Create missing datasets first, since a lease is a label on its dataset."""
        steps = [step for step in plan.steps if isinstance(step.action, actions.CreateDataset)]
        endings = executor.run(steps)
        self._session.raise_if_stopping()
        if failures := [
            f"dataset {step.action.dataset} could not be created: {error}"
            for step in steps
            if isinstance(step.action, actions.CreateDataset)
            if (error := endings[step.id])
        ]:
            raise PreflightError(*failures)
        made = {step.subject for step in steps}
        self._outcomes += [outcome for outcome in plan.outcomes if outcome.subject in made]
        return endings

    def _preflight(self) -> Inventory:
        return preflight(self._session, moves_rows=self._session.settings.copy_data)


def _left_unfinished(plan: Plan, endings: Mapping[str, Ending]) -> set[DatasetName]:
    """Return the datasets that may have running jobs, leftovers or stale access."""
    failed = (step for step in plan.steps if endings[step.id])
    return {
        step.subject.dataset
        for step in failed
        if step.tidy
        or step.subject.kind is Kind.TABLE
        or (isinstance(step.action, actions.ChangeAccess) and step.action.renew)
    }


def _no_plan(session: Session) -> Plan:
    """Return the empty plan of a run that is stopped while it still reads."""
    settings = session.settings
    return Plan(
        pairs=session.settings.pairs,
        source_location=settings.src_location or "",
        destination_location=settings.dst_location or "",
        outcomes=(),
        steps=(),
        prices=Prices(settings.price_per_tib, 0),
    )
