"""Run BigQuery jobs: rate-limit, name and poll them, and retry those known to have failed."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from bqsync.errors import BqsyncError, Failure, ServiceError
from bqsync.gcp import failures
from bqsync.gcp.clock import Pacer, Rate, backoff
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import Job, JobId, Jobs, query_settings
from bqsync.model.actions import Piece, Query
from bqsync.model.fingerprints import QueryResult
from bqsync.model.names import DatasetName
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.model.schema import Json
from bqsync.model.scratch import RunId, job_prefix
from bqsync.session.budget import Budget
from bqsync.session.job_list import JobList
from bqsync.session.scheduler import StoppedError, Work
from bqsync.sql.masks import RULE_MARKER, SALT_PARAMETER

_Result = TypeVar("_Result")

_ATTEMPTS = 8
# BigQuery allows 5 updates in 10 s to a table, and 50 to the partitions of one.
_TABLE_RATE = Rate(5, 11)
_PARTITION_RATE = Rate(40, 11)
_FIRST_POLL, _LONGEST_POLL = 0.1, 10.0
_LONGEST_FIRST_POLL = 2.0
# Shared by all running jobs. More polls would leave no threads to start jobs.
_POLLS_PER_SECOND = 200
# How long to wait for a cancelled job to end, and for a job that cannot be polled.
_CANCEL_WAIT_SECONDS = 20
_POLL_RETRY_SECONDS = 5 * 60
MASKED = "column values were masked for the caller; grant it Fine-Grained Reader on the tags"


@dataclass(frozen=True, kw_only=True)
class JobOrder:
    """What a job is for, and where it runs.

    The job's id is made from `step` and the destination `dataset`. `writes` is the table or
    partition whose rate limit applies. A job that only `reads_source` runs as that side's identity.
    One that `has_salt` runs in that side's project too, out of sight of the destination's users.
    One that is `listable` may be polled by jobs.list, which is not known to show whether a row
    policy or a mask applied.
    """

    step: str
    dataset: DatasetName
    location: str
    writes: Piece | None = None
    reads_source: bool = False
    has_salt: bool = False
    listable: bool = False


class JobRunner:
    """Runs the jobs of one run, within its budget.

    `job_project` is as `Settings.job_project`. `maybe_running` maps each step whose job may still
    be running to its destination dataset.
    """

    def __init__(
        self,
        connection: Connection,
        job_project: Callable[[DatasetName, bool], str],
        run: RunId,
        budget: Budget,
    ) -> None:
        self._connection, self._clock = connection, connection.clock
        self._job_project, self._run, self._budget = job_project, run, budget
        self._exhausted_quotas: dict[Hashable, ServiceError] = {}
        self._attempts: dict[str, int] = {}
        self._projects_that_demand_keys: set[str] = set()
        # For each kind of job, the fewest seconds that one has taken.
        self._quickest: dict[str, float] = {}
        self._lists: dict[str, JobList] = {}
        self.pacer = Pacer(connection.clock)
        self.maybe_running: dict[str, DatasetName] = {}
        self.salt: str | None = None

    def pace(self, piece: Piece) -> Work[None]:
        """Wait until this table may be written to again."""
        rate = _PARTITION_RATE if piece.partition else _TABLE_RATE
        yield from self.wait(self.pacer.reserve(piece.table, rate))

    def wait(self, seconds: float) -> Work[None]:
        if seconds > 0:
            yield seconds

    def pause(self) -> Work[None]:
        """Release the thread. Raises StoppedError if the run is stopping."""
        yield 0

    def job(self, order: JobOrder, configure: Callable[[int], Json]) -> Work[Job]:
        """Return the job once it has succeeded. `configure` is given the attempt, from 1."""
        return _with_retries(partial(self._attempt, order, configure))

    def dry_run(self, dataset: DatasetName, query: Query) -> Job:
        parameters = self._parameters(query)
        project = self._job_project(dataset, query.reads_source or bool(parameters))
        return self._jobs(query.reads_source).dry_run(project, query, parameters)

    def unfinished(self, datasets: Iterable[DatasetName], reads_source: bool) -> Iterator[JobId]:
        """List the jobs that any run started for these destinations, and that have not ended."""
        prefixes: dict[str, list[str]] = {}
        for name in datasets:
            prefixes.setdefault(self._job_project(name, reads_source), []).append(job_prefix(name))
        for project, ours in prefixes.items():
            listed = self._jobs(reads_source).unfinished(project)
            yield from (job for job in listed if job.name.startswith(tuple(ours)))

    def query(
        self, order: JobOrder, query_for: Callable[[int], Query], estimate: int = 0
    ) -> Work[Job]:
        """Run a billed statement within the budget. `estimate` is used if BigQuery gives none."""
        order = replace(order, has_salt=bool(self._parameters(query_for(0))))
        return self._with_key_on_demand(
            self._project_of(order),
            lambda keyed: self._query(order, lambda n: keyed(query_for(n)), estimate),
        )

    def _query(
        self, order: JobOrder, query_for: Callable[[int], Query], estimate: int
    ) -> Work[Job]:
        if self._budget.cap is not None:
            dry_run = self.dry_run(
                order.dataset, replace(query_for(0), reads_source=order.reads_source)
            )
            tables = len(dry_run.statistics.get("query", {}).get("referencedTables", ()))
            measured = dry_run.figure("query", "totalBytesProcessed")
            estimate = max(
                estimate if measured is None else measured, tables * MINIMUM_BILLED_BYTES
            )
        share = yield from self._budget.reserve(estimate)

        def configure(attempt: int) -> Json:
            query = query_for(attempt)
            return {"query": query_settings(query, self._parameters(query), share)}

        scanned = billed = 0
        try:
            job = yield from self.job(order, configure)
            scanned, billed = (
                estimate if (found := job.figure("query", name)) is None else found
                for name in ("totalBytesProcessed", "totalBytesBilled")
            )
        finally:
            self._budget.spend(share=share, scanned=scanned, billed=billed)
        return job

    def read(
        self, step: str, dataset: DatasetName, query: Query, estimate: int = 0
    ) -> Work[QueryResult]:
        """Run a query over table data. A failure is returned in the result, not raised."""
        order = JobOrder(
            step=step, dataset=dataset, location=query.location, reads_source=query.reads_source
        )
        try:
            job = yield from self.query(order, lambda _: query, estimate)
            if job.masked:
                return QueryResult(problem=MASKED, job_id=job.id.name)
            rows = tuple(self._jobs(query.reads_source).rows(job.id))
        except BqsyncError as error:
            return QueryResult(problem=str(error))
        return QueryResult(rows, None, job.row_filtered, job.id.name)

    def metadata(self, dataset: DatasetName, query: Query) -> Work[list[Json]]:
        """Run a query over metadata, which is usually quick and bills BigQuery's minimum."""
        return self.select(dataset, query, MINIMUM_BILLED_BYTES)

    def select(self, dataset: DatasetName, query: Query, estimate: int | None) -> Work[list[Json]]:
        """Run a read-only query with a small result, and count `estimate` as its billed bytes."""
        return self._with_key_on_demand(
            self._job_project(dataset, query.reads_source),
            lambda keyed: self._select(dataset, keyed(query), estimate),
        )

    def _select(self, dataset: DatasetName, query: Query, estimate: int | None) -> Work[list[Json]]:
        share = yield from self._budget.reserve(estimate)
        jobs = self._jobs(query.reads_source)

        def attempt() -> Work[list[Json] | ServiceError]:
            began = self._clock.now()
            answer = jobs.ask(self._job_project(dataset, query.reads_source), query, (), share)
            self._budget.spend(jobs=1)
            if not isinstance(answer, JobId):
                self._note_duration("quick query", self._clock.now() - began)
                return list(answer)
            job = yield from self.watch(Job.running(answer), query.reads_source)
            return job.error or list(jobs.rows(answer))

        billed = 0
        try:
            rows = yield from _with_retries(attempt)
            billed = max(estimate or 0, MINIMUM_BILLED_BYTES)
        finally:
            self._budget.spend(share=share, billed=billed)
        return rows

    def watch(self, job: Job, reads_source: bool = False, kind: str = "query") -> Work[Job]:
        """Return the job once it has ended. If the run is stopping, cancel it first."""
        clock, jobs = self._clock, self._jobs(reads_source)
        began = last_seen = clock.now()
        give_up_at = None
        while not job.done:
            # Waiting a fraction of the job's age keeps both the lag and the number of polls low.
            poll_interval = len(self.maybe_running) / _POLLS_PER_SECOND
            age = clock.now() - began
            wait = max(age / 2, self._soonest_end(kind) - age, poll_interval, _FIRST_POLL)
            try:
                yield min(wait, 1 if give_up_at else _LONGEST_POLL)
            except StoppedError as stop:
                if give_up_at is None:
                    give_up_at = clock.now() + _CANCEL_WAIT_SECONDS
                    _cancel(jobs, job.id)
                elif clock.now() > give_up_at:
                    raise StoppedError(f"{stop}; job {job.id.name} may still be running") from stop
            try:
                listing = None if give_up_at else self._lists.get(job.id.project)
                job = (listing and listing.poll(job)) or _poll(jobs, job.id)
                last_seen = clock.now()
            except ServiceError as error:
                may_recover = error.failure in (Failure.TRANSIENT, Failure.NOT_FOUND)
                if not may_recover or clock.now() > last_seen + _POLL_RETRY_SECONDS:
                    _cancel(jobs, job.id)
                    raise BqsyncError(
                        f"job {job.id.name} could not be watched ({error}); "
                        "the next run finds out what it did"
                    ) from error
        return job

    def _soonest_end(self, kind: str) -> float:
        """Return the age before which a job is not worth polling, going by earlier jobs."""
        known = self._quickest.copy()
        return min(known.get(kind, min(known.values(), default=0)), _LONGEST_FIRST_POLL)

    def _note_duration(self, kind: str, seconds: float) -> None:
        self._quickest[kind] = min(self._quickest.get(kind, seconds), seconds)

    def _with_key_on_demand(
        self, project: str, run: Callable[[Callable[[Query], Query]], Work[_Result]]
    ) -> Work[_Result]:
        """Run a query as it is, and with its `key_on_demand` once its project has demanded one."""
        if project not in self._projects_that_demand_keys:
            try:
                return (yield from run(lambda query: query))
            except ServiceError as error:
                if not failures.is_key_demand(error):
                    raise
                self._projects_that_demand_keys.add(project)
        return (yield from run(lambda query: replace(query, key=query.key or query.key_on_demand)))

    def _parameters(self, query: Query) -> list[Json]:
        """Return a query's parameters. The salt is added only here, so no plan or log holds it."""
        if self.salt is None or f"@{SALT_PARAMETER}" not in query.sql:
            return []
        value = {"parameterType": {"type": "STRING"}, "parameterValue": {"value": self.salt}}
        return [{"name": SALT_PARAMETER, **value}]

    def _attempt(
        self, order: JobOrder, configure: Callable[[int], Json]
    ) -> Work[Job | ServiceError]:
        # A step can recur when a run plans again, and a job id cannot be used twice.
        attempt = self._attempts[order.step] = self._attempts.get(order.step, 0) + 1
        configuration = configure(attempt)
        if order.writes:
            yield from self.pace(order.writes)
        (kind,) = configuration
        self._check_quotas(order, kind)
        name = self._run.job(order.dataset, order.step, attempt)
        job_id = JobId(self._project_of(order), order.location, name)
        try:
            job = self._jobs(order.reads_source).start(job_id, configuration)
        except ServiceError as error:
            if error.failure is Failure.TRANSIENT:
                self.maybe_running[order.step] = order.dataset
            self._note_quota(error, order, kind)
            raise
        self._budget.spend(jobs=1)
        self.maybe_running[order.step] = order.dataset
        with self._list_of(job.id.project).watching(job) if order.listable else nullcontext():
            job = yield from self.watch(job, order.reads_source, kind)
        del self.maybe_running[order.step]
        if job.error:
            self._note_quota(job.error, order, kind)
        elif created_ms := job.figure("creationTime"):
            self._note_duration(kind, (job.ended_ms - created_ms) / 1000)
        return _shown(job.error, job_id, configuration) if job.error else job

    def _list_of(self, project: str) -> JobList:
        return self._lists.setdefault(project, JobList(self._jobs(False), project, self._clock))

    def _jobs(self, reads_source: bool) -> Jobs:
        return (self._connection.source if reads_source else self._connection).jobs

    def _project_of(self, order: JobOrder) -> str:
        return self._job_project(order.dataset, order.reads_source or order.has_salt)

    def _note_quota(self, error: ServiceError, order: JobOrder, kind: str) -> None:
        if order.writes and failures.is_table_quota(error):
            self._exhausted_quotas[kind, order.writes.table] = error
        elif failures.is_project_quota(error):
            self._exhausted_quotas[kind, self._project_of(order)] = error
            if kind == "load":
                # Moving files between regions is billed, and these would never be loaded.
                self._exhausted_quotas["extract", self._job_project(order.dataset, True)] = error

    def _check_quotas(self, order: JobOrder, kind: str) -> None:
        """Raise if the job's quota is used up: a failed job would count against it too."""
        table = order.writes and order.writes.table
        for owner in (self._project_of(order), table):
            if spent := self._exhausted_quotas.get((kind, owner)):
                raise ServiceError(str(spent), spent.failure, spent.reason)


def _shown(error: ServiceError, job: JobId, configuration: Json) -> ServiceError:
    """Return a job's error in a form that quotes no row."""
    if RULE_MARKER not in configuration.get("query", {}).get("query", ""):
        return error
    return failures.without_values(error, f"job {job.name} in {job.project}")


def _poll(jobs: Jobs, job: JobId) -> Job:
    if found := jobs.get(job):
        return found
    raise ServiceError("BigQuery does not know it", Failure.NOT_FOUND)


def _cancel(jobs: Jobs, job: JobId) -> None:
    with suppress(ServiceError):
        jobs.cancel(job)


def _with_retries(attempt: Callable[[], Work[_Result | ServiceError]]) -> Work[_Result]:
    """Retry transient job failures. `attempt` returns a failed job's error, and raises others."""
    tries = 0
    while isinstance(result := (yield from attempt()), ServiceError):
        tries += 1
        if result.failure is not Failure.TRANSIENT or tries == _ATTEMPTS:
            if result.reason == "stopped":
                # If this run cancelled the job, the yield raises StoppedError, which says why.
                yield 0
            raise result
        yield backoff(tries, first=1, longest=60)
    return result
