"""BigQuery jobs: starting and polling them, and reading their rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any, Self
from urllib.parse import quote

from bqsync.errors import Failure, ServiceError
from bqsync.gcp.failures import is_key_denial, job_failure
from bqsync.gcp.replies import BadReplyError, require
from bqsync.gcp.rest import Rest, project_path, written_by
from bqsync.model.actions import Query
from bqsync.model.schema import Fields, Json, normal_fields

# Lets job history tell bqsync's jobs from those of people and pipelines.
JOB_LABELS = {"bqsync": "true"}
_WAIT_MS = 10_000
_LISTED = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Every other type stays the text that BigQuery sent.
_READERS: dict[str, Callable[[str], object]] = {
    "INTEGER": int,
    "FLOAT": float,
    "NUMERIC": Decimal,
    "BIGNUMERIC": Decimal,
    "BOOLEAN": lambda text: text.lower() == "true",
    "TIMESTAMP": lambda micros: _EPOCH + timedelta(microseconds=int(micros)),
}


@dataclass(frozen=True, slots=True)
class JobId:
    project: str
    location: str
    name: str

    @classmethod
    def of(cls, reference: Json) -> Self:
        return cls(reference["projectId"], reference.get("location", ""), reference["jobId"])


@dataclass(frozen=True, slots=True)
class Job:
    """The state of a job when it was last read."""

    id: JobId
    done: bool
    error: ServiceError | None
    statistics: Json
    configuration: Json = field(default_factory=dict)

    @classmethod
    def of(cls, resource: Json) -> Self:
        return cls(
            JobId.of(resource["jobReference"]),
            resource.get("status", {}).get("state") == "DONE",
            job_failure(resource),
            resource.get("statistics", {}),
            resource.get("configuration", {}),
        )

    @classmethod
    def running(cls, job: JobId) -> Self:
        """A job of which only the id is known."""
        return cls(job, False, None, {})

    @property
    def ended_ms(self) -> int:
        return int(self.statistics.get("endTime", 0))

    @property
    def row_filtered(self) -> bool:
        """Whether a row policy applied to the job. The policy may still have allowed every row."""
        found = self.statistics.get("rowLevelSecurityStatistics", {})
        return bool(found.get("rowLevelSecurityApplied"))

    @property
    def masked(self) -> bool:
        return bool(self.statistics.get("dataMaskingStatistics", {}).get("dataMaskingApplied"))

    def figure(self, *path: str) -> int | None:
        """Read a number from the statistics. BigQuery hides some on tables with row policies."""
        found = self.statistics
        for key in path[:-1]:
            found = found.get(key, {})
        return int(found[path[-1]]) if path[-1] in found else None


class Jobs:
    """The API calls on jobs. Only those that yield rows wait for a job to end."""

    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    def start(self, job: JobId, configuration: Json) -> Job:
        """Submit a job under this id, or attach to the one that already has it."""
        try:
            return self._insert(job, configuration)
        except ServiceError as error:
            if error.failure is Failure.EXISTS:
                return Job.running(job)
            # An earlier attempt may have taken effect, even though its reply was lost.
            with suppress(ServiceError):
                if found := self.get(job):
                    return found
            raise

    def get(self, job: JobId) -> Job | None:
        """Return the job, or None. A job that was only just submitted may not be found yet."""
        found = self._rest.find("jobs.get", _path(job, "jobs"), {"location": job.location})
        return self._job(found) if found else None

    def list_running(self, project: str) -> Iterator[Json]:
        """Yield every user's running jobs, in all locations, as the API's JSON."""
        params = {"allUsers": "true", "stateFilter": "running", "projection": "full"}
        return self._rest.listing("jobs.list", f"{project_path(project)}/jobs", params)

    def cancel(self, job: JobId) -> None:
        path = f"{_path(job, 'jobs')}/cancel"
        self._rest.call("jobs.cancel", "POST", path, params={"location": job.location})

    def unfinished(self, project: str) -> Iterator[JobId]:
        """List the caller's own jobs that have not ended."""
        params = {"stateFilter": ["pending", "running"], "projection": "minimal"}
        listed = self._rest.listing("jobs.list", f"{project_path(project)}/jobs", params)
        return (JobId.of(job["jobReference"]) for job in listed)

    def latest(self, project: str, since_ms: int) -> list[Job]:
        """Return one page of the caller's newest jobs, without their configurations."""
        params = {"minCreationTime": since_ms, "projection": "minimal", "maxResults": _LISTED}
        page = self._rest.call("jobs.list", "GET", f"{project_path(project)}/jobs", params=params)
        # A listed job has its error in two places, and neither is promised.
        listed = (job for job in page.get("jobs", ()) if not job.get("errorResult"))
        # `status` is promised only in the full projection.
        found = ({"status": {"state": job.get("state")}} | job for job in listed)
        return [Job.of(job) for job in found if job["jobReference"].get("projectId")]

    def dry_run(self, project: str, query: Query, parameters: Sequence[Json] = ()) -> Job:
        # A dry run may join a session, but must not start one.
        query = replace(query, session=query.session or None)
        configuration = {"dryRun": True, "query": query_settings(query, parameters)}
        return self._insert(JobId(project, query.location, ""), configuration)

    def rows(self, job: JobId) -> Iterator[Json]:
        """Yield a query's rows page by page, waiting for it to end if necessary."""
        return self._more_rows(job, _ResultPages())

    def select(
        self,
        project: str,
        query: Query,
        parameters: Sequence[Json] = (),
        max_bytes_billed: int | None = None,
    ) -> Iterator[Json]:
        """Run a read-only query and yield its rows."""
        answer = self.ask(project, query, parameters, max_bytes_billed)
        yield from self.rows(answer) if isinstance(answer, JobId) else answer

    def ask(
        self,
        project: str,
        query: Query,
        parameters: Sequence[Json] = (),
        max_bytes_billed: int | None = None,
    ) -> Iterator[Json] | JobId:
        """Start a read-only query. Return its rows if it ends quickly, and otherwise its job id."""
        settings = query_settings(query, parameters, max_bytes_billed)
        body = settings | {
            "location": query.location,
            "labels": JOB_LABELS,
            "timeoutMs": _WAIT_MS,
            "formatOptions": {"useInt64Timestamp": True},
        }
        path = f"{project_path(project)}/queries"
        writes = written_by({"query": settings})
        pages = _ResultPages()
        try:
            page = self._rest.call(
                "jobs.query", "POST", path, body, writes=writes, check=pages.read
            )
        except ServiceError as error:
            if is_key_denial(error):
                raise self._rest.with_key_account(error, project) from error
            raise
        if pages.ended:
            return iter(pages.rows)
        job = JobId.of(page["jobReference"])
        return chain(pages.rows, self._more_rows(job, pages)) if page["jobComplete"] else job

    def _insert(self, job: JobId, configuration: Json) -> Job:
        reference = {"projectId": job.project, "location": job.location}
        body = {
            "jobReference": reference | ({"jobId": job.name} if job.name else {}),
            "configuration": configuration | {"labels": JOB_LABELS},
        }
        path = f"{project_path(job.project)}/jobs"
        reply = self._rest.call("jobs.insert", "POST", path, body, writes=written_by(configuration))
        # A cross-region copy may run in another location than requested, so use the reply's.
        found = reference | {"jobId": job.name} | reply.get("jobReference", {})
        return self._job(reply | {"jobReference": found})

    def _job(self, resource: Json) -> Job:
        job = Job.of(resource)
        if not (job.error and is_key_denial(job.error)):
            return job
        # A table's key is used by its own project, and a query's by the project that runs it.
        written = None if "query" in job.configuration else written_by(job.configuration)
        project = written.project if written else job.id.project
        return replace(job, error=self._rest.with_key_account(job.error, project))

    def _more_rows(self, job: JobId, pages: "_ResultPages") -> Iterator[Json]:
        params = {
            "location": job.location,
            "timeoutMs": _WAIT_MS,
            "formatOptions.useInt64Timestamp": "true",
        }
        while not pages.ended:
            paged = params | ({"pageToken": pages.token} if pages.token else {})
            path = _path(job, "queries")
            self._rest.call("jobs.getQueryResults", "GET", path, params=paged, check=pages.read)
            yield from pages.rows


class _ResultPages:
    """Reads the pages of one query result in order, and holds them to its `totalRows`."""

    def __init__(self) -> None:
        self.rows: list[Json] = []
        self.token: str | None = None
        self.ended = False
        self._seen = 0

    def read(self, page: Json) -> None:
        """Take the next page. Raises BadReplyError, and then changes nothing."""
        token, complete = page.get("pageToken"), page["jobComplete"]
        if token or not complete:
            require("a query", page, "jobReference.projectId", "jobReference.jobId")
        if not complete:
            self.rows = []
            return
        require("a query", page, "schema.fields", "totalRows")
        try:
            rows, total = _read_rows(page), int(page["totalRows"])
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise BadReplyError("a query", "has rows that do not fit its schema") from error
        seen = self._seen + len(rows)
        if not token and seen != total:
            raise BadReplyError("a query", f"has {seen:,} of its {total:,} rows")
        self.rows, self.token, self.ended, self._seen = rows, token, not token, seen


def query_settings(
    query: Query, parameters: Sequence[Json] = (), max_bytes_billed: int | None = None
) -> Json:
    settings: Json = {"query": query.sql, "useLegacySql": False, **encrypted_with(query.key)}
    if query.session:
        settings["connectionProperties"] = [{"key": "session_id", "value": query.session}]
    elif query.session is not None:
        settings["createSession"] = True
    if parameters:
        settings |= {"parameterMode": "NAMED", "queryParameters": list(parameters)}
    if max_bytes_billed is not None:
        # BigQuery reads a limit of 0 as no limit.
        settings["maximumBytesBilled"] = str(max(max_bytes_billed, 1))
    return settings


def encrypted_with(key: str | None) -> Json:
    return {"destinationEncryptionConfiguration": {"kmsKeyName": key}} if key else {}


def _path(job: JobId, collection: str) -> str:
    return f"{project_path(job.project)}/{collection}/{quote(job.name, safe='')}"


def _read_rows(page: Json) -> list[Json]:
    """Convert a page of query results from the API's nested strings to Python values."""
    fields = normal_fields(page["schema"]["fields"])
    return [_record(fields, row) for row in page.get("rows", ())]


def _record(fields: Fields, row: Json) -> Json:
    return {f["name"]: _cell(f, cell["v"]) for f, cell in zip(fields, row["f"], strict=True)}


def _cell(field: Json, value: Any) -> object:
    if field["mode"] == "REPEATED":
        return [_value(field, element["v"]) for element in value or ()]
    return _value(field, value)


def _value(field: Json, value: Any) -> object:
    if value is None:
        return None
    if field["type"] == "RECORD":
        return _record(field["fields"], value)
    return _READERS.get(field["type"], str)(value)
