"""One sync from start to end: plan, take the leases, run, and let go."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from bqsync.errors import BqsyncError, PreflightError, ServiceError
from bqsync.gcp.jobs import Job, JobId
from bqsync.model import actions
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Inventory
from bqsync.model.plan import Outcome, Plan, Step
from bqsync.model.results import Progress, SyncResult
from bqsync.model.scratch import job_prefix
from bqsync.model.stamps import READY_LABEL, Lease
from bqsync.run import outcomes
from bqsync.run.deciding import decide, read_context
from bqsync.run.executor import Executor
from bqsync.run.permissions import check_permissions
from bqsync.run.preflight import preflight
from bqsync.run.scheduler import Ending, Task, Work
from bqsync.run.session import Session

_log = logging.getLogger(__name__)

# Each of these takes a round: meeting another run, finishing its swap, and a refused copy job.
_ROUNDS = 5
_REFUSED_COPY = ("diverging physical schemas", "dropped column", "fine-grained", "merge")


class Sync:
    def __init__(self, session: Session) -> None:
        self._session, self._leases = session, session.leases
        self._outcomes: list[Outcome] = []
        self._warnings: list[str] = []
        self._uncopyable: frozenset[ObjectName] = frozenset()

    def run(self) -> SyncResult:
        session = self._session
        datasets = self._preflight()
        destinations = {pair.destination for pair in session.settings.pairs}
        session.connection.guard.allow(destinations, self._leases.before_write)
        finished = False
        try:
            plan = self._rounds(datasets)
            finished = True
        finally:
            self._release(finished)
        unleased = (
            f"no lease was taken on {name}, so make sure that runs do not overlap: {why}"
            for name, why in self._leases.unavailable.items()
        )
        return SyncResult(
            run=session.run.text,
            started=session.started,
            ended=session.now(),
            plan=plan,
            outcomes=tuple(self._outcomes),
            cost=session.budget.cost(plan.prices),
            warnings=(*plan.warnings, *unleased, *self._warnings),
            interrupted=session.stopping() is not None,
        )

    def _rounds(self, datasets: Inventory) -> Plan:
        existing = [s.destination for s in datasets.sides if s.destination.resource]
        if any(Lease.read(destination.labels) for destination in existing):
            datasets = self._wait_for_leases(destination.name for destination in existing)
        for _ in range(_ROUNDS):
            context = read_context(self._session, datasets, self._session.run, self._uncopyable)
            plan = decide(self._session, context, scan=True)
            resumes = _has_ready_tables(context.inventory)
            executor = Executor(self._session)
            endings = self._begin(plan, context.inventory, executor)
            if endings is None:
                created = (o for o in plan.outcomes if o.subject.name in executor.created)
                self._outcomes = outcomes.merged(self._outcomes, created)
                datasets = self._wait_for_leases(pair.destination for pair in plan.pairs)
                continue
            endings |= executor.run([step for step in plan.steps if step.id not in endings])
            settled, warnings = outcomes.settle(plan, endings)
            self._outcomes = outcomes.merged(self._outcomes, settled)
            self._warnings += [*warnings, *executor.warnings]
            refused = _refused_copies(plan.steps, endings) - self._uncopyable
            self._uncopyable |= refused
            swapped = resumes and not _failed_swaps(plan.steps, endings)
            if self._session.stopping() or not (refused or swapped):
                return plan
            datasets = self._preflight()
        raise BqsyncError("the destination kept changing while the run planned; run again")

    def _begin(
        self, plan: Plan, inventory: Inventory, executor: Executor
    ) -> dict[str, Ending] | None:
        """Create datasets and take leases. Return None if another run may have got there first."""
        if not plan.steps:
            return {}
        check_permissions(self._session, plan, inventory)
        creations = [s for s in plan.steps if isinstance(s.action, actions.CreateDataset)]
        endings = executor.run(creations)
        if failures := [
            f"{s.subject} could not be created: {e}" for s in creations if (e := endings[s.id])
        ]:
            raise PreflightError(*failures)
        seen = {s.destination.name: s.destination.resource for s in inventory.sides}
        seen |= executor.created
        taken: list[bool] = []

        def take(name: DatasetName) -> None:
            resource = seen[name]
            taken.append(resource is not None and self._leases.take_unchanged(name, resource))

        # These never wait, so their order cannot make two runs wait for each other.
        written = sorted({step.subject.dataset for step in plan.steps})
        tasks = [Task(id=str(name), work=partial(take, name)) for name in written]
        for name, error in self._session.run_all("waiting", tasks).items():
            if error:
                raise PreflightError(f"the lease on {name} could not be taken: {error}")
        return endings if all(taken) else None

    def _wait_for_leases(self, names: Iterable[DatasetName]) -> Inventory:
        """Take the leases in one order, holding none that comes later, and read afresh."""
        session = self._session
        for name in self._leases.held:
            if name not in self._leases.taken_over:
                self._leases.release(name, unsettled=False)
        for name in sorted(names):
            if session.connection.catalog.dataset(name):
                self._leases.take(name, partial(self._keep_waiting, name))
        self._wait_for_jobs(self._leases.taken_over)
        return self._preflight()

    def _keep_waiting(self, name: DatasetName) -> None:
        _log.debug("Waiting for another run to finish with %s", name)
        self._session.report(Progress("waiting"))
        self._session.carry_on()

    def _wait_for_jobs(self, datasets: Iterable[DatasetName]) -> None:
        """A dead run's jobs go on without it. What they finish need not be done again."""
        session = self._session
        prefixes = tuple(job_prefix(name) for name in datasets)
        projects = {session.settings.job_project(name) for name in datasets}

        def watch(job: JobId) -> Work[None]:
            yield from session.jobs.watch(Job(job, False, None, {}))

        try:
            jobs = [
                job for project in projects for job in session.connection.jobs.unfinished(project)
            ]
        except ServiceError as error:
            self._warnings.append(f"an earlier run's jobs could not be waited for: {error}")
            return
        tasks = [
            Task(id=j.name, work=partial(watch, j)) for j in jobs if j.name.startswith(prefixes)
        ]
        if tasks:
            _log.info("Waiting for %d jobs that an earlier run left running", len(tasks))
            session.run_all("waiting", tasks)

    def _release(self, finished: bool) -> None:
        session = self._session
        clean = finished and not session.stopping()

        def release(name: DatasetName) -> None:
            unsettled = not clean or name in session.jobs.unsettled
            self._leases.release(name, unsettled=unsettled)

        held = self._leases.held
        tasks = [Task(id=str(name), work=partial(release, name), tidy=True) for name in held]
        for name, error in session.scheduler.run(tasks).items():
            if error:
                self._warnings.append(f"the lease on {name} is left to lapse: {error}")

    def _preflight(self) -> Inventory:
        return preflight(self._session, moves_rows=self._session.settings.spec.copy_data)


def _has_ready_tables(inventory: Inventory) -> bool:
    staging = (table for sides in inventory.sides for table in sides.destination.staging)
    return any(READY_LABEL in table.labels for table in staging)


def _failed_swaps(steps: Sequence[Step], endings: Mapping[str, Ending]) -> bool:
    return any(endings[step.id] for step in steps if isinstance(step.action, actions.Rename))


def _refused_copies(steps: Sequence[Step], endings: Mapping[str, Ending]) -> set[ObjectName]:
    """Some tables cannot be copied for reasons that no metadata shows, but can be queried."""
    return {
        step.subject.name
        for step in steps
        if isinstance(step.action, actions.Copy)
        and isinstance(step.subject.name, ObjectName)
        and isinstance(error := endings[step.id], ServiceError)
        and any(words in str(error).lower() for words in _REFUSED_COPY)
    }
