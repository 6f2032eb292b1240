"""What the parts of one run share: settings, connection, budget, leases and a scheduler."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from bqsync.config.settings import Settings
from bqsync.gcp.connection import THREADS, Connection
from bqsync.model.results import Phase, Progress
from bqsync.model.scratch import RunId
from bqsync.run.budget import Budget
from bqsync.run.jobs import JobRunner
from bqsync.run.leases import Leases
from bqsync.run.scheduler import Ending, Scheduler, StoppedError, Task

OnProgress = Callable[[Progress], None]


class Session:
    def __init__(
        self,
        settings: Settings,
        connection: Connection,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.settings = settings
        self.connection = connection
        self.report: OnProgress = on_progress or (lambda _: None)
        self.started = self.now()
        self.run = RunId.new(self.started.timestamp())
        self.budget = Budget(settings.spec.max_bytes_billed)
        self.leases = Leases(connection, self.run)
        self.jobs = JobRunner(connection, settings, self.run, self.budget)
        self.scheduler = Scheduler(
            clock=connection.clock,
            threads=THREADS,
            # A request that is wrong in this very setting still gets its preflight.
            limit=max(settings.spec.concurrency, 1),
            stopping=self._tend,
        )

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.connection.clock.now(), UTC)

    def stopping(self) -> str | None:
        return "the run was interrupted" if self.connection.stop.is_set() else self.leases.lost

    def carry_on(self) -> None:
        """Raise if the run is to stop."""
        if reason := self._tend():
            raise StoppedError(reason)

    def run_all(self, phase: Phase, tasks: Sequence[Task]) -> dict[str, Ending]:
        """Run read-only tasks, reporting progress by their number."""
        done = 0

        def on_end(_task: str, _ending: Ending) -> None:
            nonlocal done
            done += 1
            self.report(Progress(phase, done, len(tasks)))

        endings = self.scheduler.run(tasks, on_end)
        self.carry_on()
        return endings

    def _tend(self) -> str | None:
        self.leases.keep()
        return self.stopping()
