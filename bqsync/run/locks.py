"""Keep runs from overlapping: wait for others' leases, and for the jobs of killed runs."""

import logging
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from bqsync.errors import PreflightError, ServiceError
from bqsync.gcp.jobs import Job, JobId
from bqsync.model.ledger import Ledger
from bqsync.model.names import DatasetName
from bqsync.model.results import Progress
from bqsync.model.schema import Json
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import Session

_log = logging.getLogger(__name__)

_DATA_EDITOR = (
    "BigQuery Data Editor is enough for tables, views and routines. It cannot set dataset access, "
    "table IAM, policy tags or row policies. Nor can it list row policies, so changed rows go by "
    "MERGE, which is billed, from a staging table that has no row policy"
)


class Locks:
    """Takes the leases of all the datasets that a run writes to, waiting where it must."""

    def __init__(self, session: Session) -> None:
        self._session, self._leases = session, session.leases
        self._warnings: list[str] = []

    @property
    def warnings(self) -> list[str]:
        unleased = (
            f"no lease was taken on {name}, so make sure that runs do not overlap: {why}"
            for name, why in self._leases.unavailable.items()
        )
        denied = [_DATA_EDITOR] if self._leases.denied else []
        return [*unleased, *denied, *dict.fromkeys(self._warnings)]

    def take_at_once(
        self, seen: Mapping[DatasetName, Json | None], ledgers: Mapping[DatasetName, Ledger]
    ) -> bool:
        """Take the leases, and say whether no other run has written since these were read."""
        leases, taken = self._leases, list[bool]()

        def take(name: DatasetName) -> None:
            resource = seen[name]
            taken.append(resource is not None and leases.take_unchanged(name, resource))
            if name in ledgers:
                taken.append(leases.take_on_ledger(name, ledgers[name]))

        known = {*leases.unavailable, *leases.denied}
        # These never wait, so their order cannot make two runs wait for each other.
        tasks = [Task(id=str(name), work=partial(take, name)) for name in seen]
        for name, error in self._session.run_all("writing", tasks).items():
            if error:
                raise PreflightError(f"the lease on {name} could not be taken: {error}")
        # Where a run may have had no lease, only its jobs show that it is active.
        unleased = {*leases.unavailable, *leases.denied} - known
        if self.wait_for_jobs(unleased):
            leases.taken_over |= unleased
            return False
        return all(taken)

    def wait_for(self, names: Iterable[DatasetName]) -> None:
        """Take the leases in sorted order, first releasing later ones, to avoid a deadlock."""
        leases = self._leases
        wanted = sorted({*names, *leases.held})
        first = next((name for name in wanted if not leases.holds(name)), None)
        for name in (name for name in leases.held if first and name > first):
            leases.release(name, unfinished=name in leases.taken_over)
        for name in wanted:
            try:
                leases.take(name, self._keep_waiting)
            except ServiceError as error:
                raise PreflightError(f"the lease on {name} could not be taken: {error}") from error
        self.wait_for_jobs(leases.taken_over | leases.denied)

    def wait_for_jobs(self, datasets: Collection[DatasetName]) -> bool:
        """Wait for the jobs that earlier runs left running. Say whether there were any."""
        session, settings = self._session, self._session.settings
        apart = settings.two_identities or settings.src_analysis_project or settings.salt

        def watch(job: JobId, reads_source: bool) -> Work[None]:
            yield from session.jobs.watch(Job.running(job), reads_source)

        tasks: list[Task] = []
        for reads_source in (False, True) if apart else (False,):
            try:
                jobs = session.jobs.unfinished(datasets, reads_source)
                tasks += [Task(id=j.name, work=partial(watch, j, reads_source)) for j in jobs]
            except ServiceError as error:
                self._warnings.append(f"an earlier run's jobs could not be waited for: {error}")
        if tasks:
            _log.info("Waiting for %d jobs that an earlier run left running", len(tasks))
            self._warnings += map(str, filter(None, session.run_all("waiting", tasks).values()))
        return bool(tasks)

    def end(self, unfinished: Collection[DatasetName]) -> None:
        def release(name: DatasetName) -> None:
            self._leases.release(name, unfinished=name in unfinished)

        held = self._leases.held
        tasks = [Task(id=str(name), work=partial(release, name), essential=True) for name in held]
        for name, error in self._session.scheduler.run(tasks).items():
            if error:
                self._warnings.append(f"the lease on {name} is left to expire: {error}")

    def _keep_waiting(self) -> None:
        self._session.report(Progress("waiting"))
        self._session.raise_if_stopping()
