"""See a job through: pace it, name it, watch it, and try again only once it has failed."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from bqsync.config.settings import Settings
from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp.clock import Pacer, Rate, backoff
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import Job, JobId, query_settings
from bqsync.model.actions import Piece, Query
from bqsync.model.fingerprints import Reading
from bqsync.model.names import DatasetName
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId
from bqsync.run.budget import Budget
from bqsync.run.scheduler import StoppedError, Work

_ATTEMPTS = 8
# BigQuery allows 5 updates in 10 s to a table, and 50 to the partitions of one.
_TABLE_RATE = Rate(5, 11)
_PARTITION_RATE = Rate(40, 11)
_FIRST_POLL, _LONGEST_POLL = 0.1, 10.0
# How long a job may stay unknown after its insert, and go on after it was called off.
_GRACE_SECONDS = 20
MASKED = "column values were masked for the caller; grant it Fine-Grained Reader on the tags"


@dataclass(frozen=True, kw_only=True)
class JobOrder:
    """`step` and `dataset`, a destination, name the job. `writes` is paced to its table's limit."""

    step: str
    dataset: DatasetName
    location: str
    writes: Piece | None = None


@dataclass
class JobRunner:
    """`unsettled` holds the destinations for which a job that writes may still be running."""

    connection: Connection
    settings: Settings
    run: RunId
    budget: Budget
    stopping: Callable[[], str | None]
    unsettled: set[DatasetName] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.pacer = Pacer(self.connection.clock)
        self._spent_quotas: dict[tuple[str, object], ServiceError] = {}
        self._attempts: dict[str, int] = {}

    def pace(self, piece: Piece) -> Work[None]:
        """Wait until this table may be written to again."""
        rate = _PARTITION_RATE if piece.partition else _TABLE_RATE
        yield from self.wait(self.pacer.reserve(piece.table, rate))

    def wait(self, seconds: float) -> Work[None]:
        if seconds > 0:
            yield from self.pause(seconds)

    def pause(self, seconds: float = 0) -> Work[None]:
        """Give up the thread, and go no further if the run is stopping."""
        yield seconds
        if reason := self.stopping():
            raise StoppedError(reason)

    def job(self, order: JobOrder, configure: Callable[[int], Json]) -> Work[Job]:
        """Return the job once it has succeeded. `configure` is given the attempt, from 1."""
        for tries in count(1):
            # A step can come up again when a run plans afresh, and a spent id stays spent.
            attempt = self._attempts[order.step] = self._attempts.get(order.step, 0) + 1
            configuration = configure(attempt)
            job = yield from self._attempt(order, attempt, configuration)
            if job.error is None:
                return job
            if reason := self.stopping():
                raise StoppedError(reason)
            if job.error.failure is not Failure.TRANSIENT or tries == _ATTEMPTS:
                raise self._explained(job.error, order, configuration)
            yield from self.wait(backoff(tries, first=1, longest=60))
        raise AssertionError("count() does not end")

    def query(
        self, order: JobOrder, query_for: Callable[[int], Query], estimate: int = 0
    ) -> Work[Job]:
        """Run a billed statement within the budget. `estimate` serves if BigQuery hides its own."""
        if self.budget.cap is not None:
            project = self.settings.job_project(order.dataset)
            trial = self.connection.jobs.dry_run(project, query_for(0))
            tables = len(trial.statistics.get("query", {}).get("referencedTables", ()))
            measured = trial.figure("query", "totalBytesProcessed")
            estimate = max(
                estimate if measured is None else measured, tables * MINIMUM_BILLED_BYTES
            )
        share = yield from self.budget.reserve(estimate)
        scanned = billed = 0
        try:
            job = yield from self.job(
                order, lambda attempt: {"query": query_settings(query_for(attempt), (), share)}
            )
            scanned, billed = (
                estimate if (found := job.figure("query", name)) is None else found
                for name in ("totalBytesProcessed", "totalBytesBilled")
            )
        finally:
            self.budget.spend(share=share, scanned=scanned, billed=billed)
        return job

    def read(
        self, step: str, dataset: DatasetName, query: Query, estimate: int = 0
    ) -> Work[Reading]:
        """Run a query over table data. A failure is part of the reading, not an error."""
        order = JobOrder(step=step, dataset=dataset, location=query.location)
        try:
            job = yield from self.query(order, lambda _: query, estimate)
            if job.masked:
                return Reading(problem=MASKED, job_id=job.id.name)
            rows = tuple(self.connection.jobs.rows(job.id))
        except BqsyncError as error:
            return Reading(problem=str(error))
        return Reading(rows, None, job.row_filtered, job.id.name)

    def metadata(self, dataset: DatasetName, query: Query) -> Work[list[Json]]:
        """Run a query over metadata, which is quick and bills BigQuery's minimum."""
        share = yield from self.budget.reserve(MINIMUM_BILLED_BYTES)
        billed = 0
        try:
            project = self.settings.job_project(dataset)
            rows = list(self.connection.jobs.select(project, query, (), share))
            billed = MINIMUM_BILLED_BYTES
        finally:
            self.budget.spend(share=share, jobs=1, billed=billed)
        return rows

    def watch(self, job: Job) -> Work[Job]:
        """Return the job once it has ended. If the run is stopping, call it off first."""
        clock, jobs = self.connection.clock, self.connection.jobs
        began = last_seen = clock.now()
        give_up_at = None
        while not job.done:
            # Waiting a fraction of the job's age keeps both the lag and the number of polls low.
            yield min(
                max((clock.now() - began) / 2, _FIRST_POLL), 1 if give_up_at else _LONGEST_POLL
            )
            if (reason := self.stopping()) and give_up_at is None:
                give_up_at = clock.now() + _GRACE_SECONDS
                with suppress(ServiceError):
                    jobs.cancel(job.id)
            if found := jobs.get(job.id):
                job, last_seen = found, clock.now()
            elif clock.now() > last_seen + _GRACE_SECONDS:
                raise ServiceError(f"BigQuery does not know job {job.id.name}", Failure.NOT_FOUND)
            if not job.done and give_up_at and clock.now() > give_up_at:
                raise StoppedError(f"{reason}; job {job.id.name} is still running")
        return job

    def _attempt(self, order: JobOrder, attempt: int, configuration: Json) -> Work[Job]:
        if order.writes:
            yield from self.pace(order.writes)
        for scope in self._quota_scopes(order, configuration):
            if scope in self._spent_quotas:
                raise self._spent_quotas[scope]
        name = self.run.job(order.dataset, order.step, attempt)
        job_id = JobId(self.settings.job_project(order.dataset), order.location, name)
        job = None
        try:
            job = self.connection.jobs.start(job_id, configuration)
            self.budget.spend(jobs=1)
            return (yield from self.watch(job))
        except BqsyncError as error:
            refused = isinstance(error, ServiceError) and error.failure is not Failure.TRANSIENT
            if job or not refused:
                self.unsettled.add(order.dataset)
            if isinstance(error, ServiceError):
                raise self._explained(error, order, configuration) from error
            raise

    def _quota_scopes(self, order: JobOrder, configuration: Json) -> list[tuple[str, object]]:
        project = (next(iter(configuration)), self.settings.job_project(order.dataset))
        return [project, ("table", order.writes.table)] if order.writes else [project]

    def _explained(self, error: ServiceError, order: JobOrder, configuration: Json) -> ServiceError:
        """Remember a spent quota, so that work which needs it is not even tried."""
        if error.failure is not Failure.QUOTA or error in self._spent_quotas.values():
            return error
        advice = "daily quotas refill over time, and a rerun will resume where this run stopped"
        explained = ServiceError(f"{str(error).rstrip('.')}; {advice}", error.failure, error.reason)
        # Only the message says whose quota it is. Cross-region copies have one of their own.
        scopes = self._quota_scopes(order, configuration)
        if re.search(r"\b(project|user)\b", str(error), re.IGNORECASE):
            self._spent_quotas[scopes[0]] = explained
        elif order.writes:
            self._spent_quotas[scopes[-1]] = explained
        return explained
