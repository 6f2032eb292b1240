"""The data access audit log: through Cloud Logging, or from the tables of a log sink."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from functools import partial
from itertools import islice, pairwise

from bqsync.config.history import HistorySettings, Unseen
from bqsync.errors import ServiceError
from bqsync.gcp.audit_log import AuditLog
from bqsync.gcp.connection import Connection
from bqsync.gcp.jobs import JOB_LABELS, JobId
from bqsync.insights import table_names
from bqsync.insights.history.audit_entries import RESULT_READS, AuditEntry, AuditInterpreter
from bqsync.insights.history.jobs import (
    REFRESH_PREFIX,
    Coverage,
    HistoryJob,
    HistoryRequest,
    HistorySource,
    JobStream,
    destination_table,
    referenced_tables,
)
from bqsync.insights.queries import PreparedQuery, explain
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json
from bqsync.model.words import listed
from bqsync.sql.templates import render

# The default. A project's log bucket can be set to keep entries for longer.
LOG_RETENTION_DAYS = 30

_EXPORT = "cloudaudit_googleapis_com_data_access"
_OLDER_JOBS = 'protoPayload.methodName="jobservice.jobcompleted"'
_CURRENT_FORMAT = 'NOT resource.type="bigquery_resource"'
_MOST_LOOKUPS = 2_000
# A filter may have 20,000 characters, and holds each dataset's name twice.
_NAME_CHARACTERS = 6_000
# A sink that exported nothing for longer may not have been running.
_LONGEST_SILENCE = timedelta(days=1)
# A sink has stopped, or is behind, if a job ran this long after its last entry.
_LONGEST_DELAY = timedelta(minutes=10)


def logging_source(request: HistoryRequest) -> HistorySource:
    reader = _LogReader(request, request.coverage)
    conditions = list(_useful_entries(request.datasets))
    streams = [
        _log_stream(project, request.coverage, conditions, reader.jobs)
        for project in request.settings.projects
    ]

    def remaining() -> Iterator[HistoryJob]:
        yield from _remaining(request, reader.interpreter)
        for project in request.settings.projects if request.is_exhaustive else ():
            try:
                reason = reader.missing_day(project)
            except ServiceError as error:
                reason = f"could not be checked: {error}"
            if reason:
                request.coverage.gaps.append(f"the audit log of {project} {reason}")

    return HistorySource(streams, remaining)


def access_source(request: HistoryRequest) -> HistorySource:
    """Return the log's reads and writes of the datasets, for what job history does not show."""
    coverage = request.coverage
    # Its warnings are about jobs with no entry of their own, and none is asked for here.
    reader = _LogReader(request, replace(coverage, warnings=[]))
    conditions = [*_useful_entries(request.datasets), 'protoPayload.resourceName:"/datasets/"']
    streams = [
        replace(
            _log_stream(project, coverage, conditions, reader.accesses), shows=Unseen.STORAGE_API
        )
        for project in sorted({dataset.project for dataset in request.datasets})
    ]
    return HistorySource(streams, partial(reader.interpreter.remaining, _OwnJobs(request).holds))


class _LogReader:
    """Reads the logs of several projects with one client, as the rate limit may be the caller's."""

    def __init__(self, request: HistoryRequest, coverage: Coverage) -> None:
        self._request, self._coverage = request, coverage
        self.interpreter = AuditInterpreter(request.datasets, coverage)
        self._log = AuditLog(request.connection)

    def jobs(self, statement: PreparedQuery, _limit: int | None) -> Iterator[HistoryJob]:
        project, coverage = statement.project, self._coverage
        yield from self._read(self._log.entries(project, statement.text))
        if project not in coverage.logged:
            # An exclusion filter may have left the log with the older format only.
            text = _log_filter(project, coverage.since, coverage.until, [_OLDER_JOBS])
            yield from self._read(islice(self._log.entries(project, text), 1))

    def accesses(self, statement: PreparedQuery, _limit: int | None) -> Iterator[HistoryJob]:
        """Yield the uses, and record it if the log lacks a part of the window."""
        yield from self._read(self._log.entries(statement.project, statement.text))
        if reason := self._missing_part(statement.project):
            self._coverage.unseen.append((Unseen.STORAGE_API, f"{statement.subject} {reason}"))

    def _missing_part(self, project: str) -> str | None:
        coverage = self._coverage
        horizon = coverage.until - timedelta(days=LOG_RETENTION_DAYS)
        if coverage.since < horizon and not self._has_entry(project, coverage.since, horizon):
            return f"usually keeps {LOG_RETENTION_DAYS} days, and has nothing older"
        return self.missing_day(project)

    def missing_day(self, project: str) -> str | None:
        """An empty log proves nothing, so look for an entry on each day on which a job ran."""
        days = {day for each, day in self._coverage.job_days if each == project}
        for day in sorted(days - self._coverage.logged.get(project, {}).keys()):
            start = datetime.combine(day, time(), UTC)
            if not self._has_entry(project, start, start + timedelta(days=1)):
                return f"has no entry of {day}, when jobs ran; check its exclusion filters"
        return None

    def _has_entry(self, project: str, since: datetime, until: datetime) -> bool:
        text = _log_filter(project, since, until, [_CURRENT_FORMAT])
        return any(self._log.entries(project, text, page_size=1))

    def _read(self, entries: Iterable[Json]) -> Iterator[HistoryJob]:
        found = (_logged_entry(entry) for entry in entries if "protoPayload" in entry)
        users = self._request.settings.users
        return self.interpreter.read(entry for entry in found if users.is_allowed(entry.user))


class _OwnJobs:
    """Recognises bqsync's quick queries, whose ids BigQuery chooses, by looking up their labels."""

    def __init__(self, request: HistoryRequest) -> None:
        self._request, self._lookups = request, 0
        # These ran something else or cannot be looked up, so all their jobs count as uses.
        self._others: set[tuple[str, str]] = set()

    def holds(self, job: HistoryJob) -> bool:
        table = job.destination or job.referenced[0]
        dataset = self._request.datasets.get(table.parent)
        if not dataset or (job.project, job.user) in self._others or self._lookups >= _MOST_LOOKUPS:
            return False
        self._lookups += 1
        with suppress(ServiceError):
            jobs = self._request.connection.jobs
            found = jobs.get(JobId(job.project, dataset["location"], job.id))
            if found and JOB_LABELS.keys() & found.configuration.get("labels", {}).keys():
                return True
        self._others.add((job.project, job.user))
        return False


def _log_stream(
    project: str,
    coverage: Coverage,
    conditions: Iterable[str],
    read: Callable[[PreparedQuery, int | None], Iterator[HistoryJob]],
) -> JobStream:
    statement = PreparedQuery(
        subject=f"the audit log of {project}",
        project=project,
        location=None,
        text=_log_filter(project, coverage.since, coverage.until, conditions),
    )
    permissions = f"logging.privateLogEntries.list on {project}"
    return JobStream(statement=statement, permissions=permissions, jobs=partial(read, statement))


def table_source(request: HistoryRequest) -> HistorySource:
    connection, coverage = request.connection, request.coverage
    interpreter = AuditInterpreter(request.datasets, coverage)

    def jobs(statement: PreparedQuery, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        return interpreter.read(
            AuditEntry(
                time=row["timestamp"],
                user=row["principal"] or "",
                method=row["method"] or "",
                resource=row["resource_name"] or "",
                metadata=row["metadata"],
            )
            for row in statement.rows(connection, max_bytes_billed)
        )

    streams = []
    for dataset in request.settings.audit_datasets:
        for table, location in _exports(connection, dataset, coverage):
            statement = _export_query(table, location, request.settings, coverage)
            stream = JobStream(
                statement=statement,
                permissions=f"bigquery.tables.getData on {dataset}, "
                f"and bigquery.jobs.create on {statement.project}",
                jobs=partial(jobs, statement),
            )
            streams.append(stream)
    return HistorySource(streams, partial(_remaining, request, interpreter))


def export_gaps(coverage: Coverage, projects: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each part of the window in which a project has no exported entry."""
    for project in sorted(projects):
        if project not in coverage.logged:
            yield f"no entry of {project} was found; check that the sink still exports its log"
            continue
        times = sorted(time for ends in coverage.logged[project].values() for time in ends)
        if times[0] - coverage.since > _LONGEST_SILENCE:
            yield (
                f"the first entry of {project} is from {times[0]:%F %R} UTC; the sink may be newer "
                "than the window, or its tables may expire; check it, or narrow --since"
            )
        if silences := [
            f"from {start:%F %R} to {end:%F %R}"
            for start, end in pairwise(times)
            if end - start > _LONGEST_SILENCE
        ]:
            yield (
                f"there is no entry of {project} {listed(silences, 3)} UTC; the sink may have "
                "stopped; narrow --since, or use --source jobs"
            )
        is_behind = coverage.last_jobs.get(project, times[-1]) - times[-1] > _LONGEST_DELAY
        if is_behind or coverage.until - times[-1] > _LONGEST_SILENCE:
            yield (
                f"the last entry of {project} is from {times[-1]:%F %R} UTC; to show that the sink "
                f"still exports its log, run any query in {project}"
            )


def _remaining(request: HistoryRequest, interpreter: AuditInterpreter) -> Iterator[HistoryJob]:
    """A continuous query may leave no entry in the window, so running jobs are listed too."""
    coverage = request.coverage
    for project in request.settings.projects if request.with_running else ():
        try:
            for resource in request.connection.jobs.list_running(project):
                job = _running_job(resource, coverage.until)
                if job and request.settings.users.is_allowed(job.user):
                    interpreter.add_running(job)
        except ServiceError as error:
            subject = f"continuous queries that {project} started before the window are not seen"
            reason = explain(subject, error, "bigquery.jobs.listAll")
            coverage.unseen.append((Unseen.CONTINUOUS_QUERIES, reason))
    yield from interpreter.remaining(_OwnJobs(request).holds)


def _running_job(resource: Json, until: datetime) -> HistoryJob | None:
    reference, configuration = resource["jobReference"], resource.get("configuration", {})
    query, statistics = configuration.get("query"), resource["statistics"]
    is_ignored = JOB_LABELS.keys() & configuration.get("labels", {}).keys()
    is_later = int(statistics["creationTime"]) / 1000 >= until.timestamp()
    if not query or is_ignored or is_later or reference["jobId"].startswith(REFRESH_PREFIX):
        return None
    default, destination = query.get("defaultDataset"), query.get("destinationTable")
    read = statistics.get("query", {}).get("referencedTables", ())
    project = reference["projectId"]
    return HistoryJob(
        project=project,
        id=reference["jobId"],
        user=resource.get("user_email") or resource.get("principal_subject", ""),
        time=until,
        labels=configuration.get("labels"),
        sql=query.get("query", ""),
        is_script=statistics.get("query", {}).get("statementType") == "SCRIPT",
        default_dataset=default and (default.get("projectId", project), default["datasetId"]),
        destination=destination_table(ObjectName.of(destination) if destination else None),
        referenced=referenced_tables(map(ObjectName.of, read)),
    )


def _logged_entry(entry: Json) -> AuditEntry:
    payload = entry["protoPayload"]
    caller = payload.get("authenticationInfo", {})
    return AuditEntry(
        time=datetime.fromisoformat(entry["timestamp"]),
        user=caller.get("principalEmail") or caller.get("principalSubject", ""),
        method=payload.get("methodName", ""),
        resource=payload.get("resourceName", ""),
        metadata=payload.get("metadata"),
    )


def _log_filter(project: str, since: datetime, until: datetime, conditions: Iterable[str]) -> str:
    return "\nAND ".join(
        [
            f'logName="projects/{project}/logs/cloudaudit.googleapis.com%2Fdata_access"',
            "protoPayload.serviceName="
            + _any_of(["bigquery.googleapis.com", "bigquerystorage.googleapis.com"]),
            f'timestamp>="{since:%Y-%m-%dT%H:%M:%S.%fZ}"',
            f'timestamp<"{until:%Y-%m-%dT%H:%M:%S.%fZ}"',
            *conditions,
        ]
    )


def _useful_entries(datasets: Iterable[DatasetName]) -> Iterator[str]:
    """Leave out what is known to be of no use, so that an unknown kind of entry still arrives."""
    unfinished = _any_of(["PENDING", "RUNNING"])
    yield _CURRENT_FORMAT
    yield f"NOT protoPayload.metadata.jobChange.after={unfinished}"
    yield f"NOT protoPayload.metadata.tableDataRead.reason={_any_of(RESULT_READS)}"
    names = sorted({dataset.dataset for dataset in datasets})
    if sum(len(name) + 10 for name in names) <= _NAME_CHARACTERS:
        resource, job = "protoPayload.resourceName", "protoPayload.metadata.jobInsertion.job"
        inside = _any_of(f"/datasets/{name}/" for name in names)
        yield f'(NOT {resource}:"/datasets/" OR {resource}:{inside})'
        names_one = f"{job}.jobConfig.queryConfig.query:{_any_of(names)}"
        yield f"(NOT {job}.jobStatus.jobState={unfinished} OR {names_one})"


def _any_of(texts: Iterable[str]) -> str:
    return "({})".format(" OR ".join(f'"{text}"' for text in texts))


def _exports(
    connection: Connection, dataset: DatasetName, coverage: Coverage
) -> list[tuple[ObjectName, str]]:
    """Return the sink's tables: date shards, one partitioned table, or both if it was changed."""
    try:
        resource = connection.catalog.dataset(dataset)
        found = connection.catalog.tables(dataset) if resource else ()
        names = {
            table_names.shard_group(ObjectName.of(table["tableReference"])).name for table in found
        }
    except ServiceError as error:
        permissions = "bigquery.datasets.get and bigquery.tables.list"
        coverage.failures.append(explain(dataset, error, permissions))
        return []
    forms = {f"{_EXPORT}_{table_names.SHARDS}": f"{_EXPORT}_*", _EXPORT: _EXPORT}
    tables = [dataset.child(table) for name, table in forms.items() if name in names]
    if resource is None or not tables:
        lack = f"holds no {_EXPORT} table" if resource else "does not exist"
        coverage.failures.append(f"{dataset} {lack}; check --audit-datasets and the log sink")
        return []
    return [(table, resource["location"]) for table in tables]


def _export_query(
    table: ObjectName, location: str, settings: HistorySettings, coverage: Coverage
) -> PreparedQuery:
    allowed, denied = settings.users.parameters()
    is_sharded = table_names.is_wildcard(table)
    shards = {"first_shard": f"{coverage.since:%Y%m%d}", "last_shard": f"{coverage.until:%Y%m%d}"}
    return PreparedQuery(
        subject=f"the audit entries in {table}",
        project=settings.analysis_project or table.project,
        location=location,
        text=render(
            "audit_entries", table=table, is_sharded=is_sharded, allowed=allowed, denied=denied
        ),
        parameters={
            "since": coverage.since,
            "until": coverage.until,
            **(shards if is_sharded else {}),
            **allowed,
            **denied,
        },
    )
