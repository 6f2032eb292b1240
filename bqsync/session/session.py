"""What the parts of one run share: settings, connection, budget, leases and a scheduler."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from bqsync.config.settings import Settings
from bqsync.gcp.connection import THREADS, Connection
from bqsync.model.names import DatasetName
from bqsync.model.plan import Cost, Prices
from bqsync.model.results import Phase, Progress
from bqsync.model.scratch import RunId
from bqsync.model.times import from_ms
from bqsync.session.budget import Budget
from bqsync.session.jobs import JobRunner
from bqsync.session.leases import Leases
from bqsync.session.scheduler import Ending, Scheduler, StoppedError, Task

OnProgress = Callable[[Progress], None]


class BaseSession:
    """What every command that calls BigQuery shares: connection, budget, scheduler and jobs."""

    def __init__(
        self,
        connection: Connection,
        job_project: Callable[[DatasetName, bool], str],
        max_bytes_billed: int | None,
        concurrency: int = THREADS,
    ) -> None:
        self.connection = connection
        self._started = connection.clock.now()
        self.run = RunId.new(self.bigquery_time())
        self.budget = Budget(max_bytes_billed)
        self.jobs = JobRunner(connection, job_project, self.run, self.budget)
        self.scheduler = Scheduler(
            clock=connection.clock, threads=THREADS, limit=concurrency, stopping=self._poll
        )

    @property
    def started(self) -> datetime:
        """When the run began, by BigQuery's clock, which is known only after its first reply."""
        return self.now() - timedelta(seconds=self.connection.clock.now() - self._started)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.bigquery_time(), UTC)

    def bigquery_time(self) -> float:
        """Return the time by BigQuery's clock, which decides what has expired."""
        return self.connection.server_clock.now()

    def stopping(self) -> str | None:
        """Return the reason why the run must stop, if there is one."""
        return "the run was interrupted" if self.connection.stop.is_set() else None

    def _poll(self) -> str | None:
        return self.stopping()


class Session(BaseSession):
    """The session of a sync, plan or verification. It adds settings, leases and progress."""

    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        on_progress: OnProgress | None = None,
    ) -> None:
        # An invalid concurrency is reported by the preflight, which needs a working scheduler.
        concurrency = max(settings.concurrency, 1)
        super().__init__(connection, self._job_project, settings.max_bytes_billed, concurrency)
        self.settings = settings
        # Why a `*` could not be expanded.
        self.problems: list[str] = []
        self.jobs.salt = settings.salt
        # The instant of --as-of, once BigQuery has been asked for its time.
        self.as_of_ms: int | None = None
        # Without --as-of, the instant at which the tables of a subset are read.
        self.subset_ms: int | None = None
        self.report: OnProgress = on_progress or (lambda _: None)
        self.leases = Leases(connection, self.run)

    @property
    def as_of(self) -> datetime | None:
        return None if self.as_of_ms is None else from_ms(self.as_of_ms)

    @property
    def spent(self) -> Cost:
        """What the jobs so far have cost, without any transfer between locations."""
        return self.budget.cost(Prices(self.settings.price_per_tib, 0))

    def stopping(self) -> str | None:
        return super().stopping() or self.leases.lost

    def raise_if_stopping(self) -> None:
        """Renew the leases that are due. Raises StoppedError if the run must stop."""
        if reason := self._poll():
            raise StoppedError(reason)

    def run_all(self, phase: Phase, tasks: Sequence[Task]) -> dict[str, Ending]:
        """Run read-only tasks, and report how many have ended."""
        done = 0

        def on_end(_task: str, _ending: Ending) -> None:
            nonlocal done
            done += 1
            self.report(Progress(phase, done, len(tasks)))

        endings = self.scheduler.run(tasks, on_end)
        self.raise_if_stopping()
        return endings

    def _job_project(self, destination: DatasetName, reads_source: bool) -> str:
        return self.settings.job_project(destination, reads_source)

    def _poll(self) -> str | None:
        self.leases.keep()
        return self.stopping()
