"""Turn audit log entries into jobs, so that each use of a table counts once.

One use can leave many entries, and any of them may be missing.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from bqsync.gcp.jobs import JOB_LABELS
from bqsync.insights import table_names
from bqsync.insights.history.jobs import (
    REFRESH_PREFIX,
    Coverage,
    HistoryJob,
    destination_table,
    referenced_tables,
)
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json

# These read a job's result. The job has an entry of its own, with more detail.
RESULT_READS = ("GET_QUERY_RESULTS_REQUEST", "QUERY_REQUEST")

_OBJECT = re.compile(r"projects/([^/]+)/datasets/([^/]+)/(?:tables|routines|models)/([^/]+)")
_JOB = re.compile(r"projects/([^/]+)/(?:locations/[^/]+/)?jobs/(.+)")
_DATASET = re.compile(r"projects/([^/]+)/datasets/([^/]+)")
_PROJECT = re.compile(r"projects/([^/]+)")
_OLDER_METHOD = re.compile(r"[a-z]+service\.[a-z]+")
_METADATA_METHOD = re.compile(r".*\.(?:(?:Get|List)(?!Query)[A-Z]\w*|TestIamPermissions)")
_ACCESS_EVENT = re.compile(r"(?:table|model|routine)\w*(?:Read|Change|Creation|Deletion)")
_IGNORED_JOB_PREFIXES = ("bqsync_", REFRESH_PREFIX)
_SESSION_READS = ("READ_ROWS", "SPLIT_READ_STREAM", "ReadRows", "SplitReadStream")
# The longest life of a read session, and of any query but a continuous one.
_TIME_LIMIT = timedelta(hours=6)


@dataclass(frozen=True, kw_only=True, slots=True)
class AuditEntry:
    """An entry of the data access log. `metadata` is text in an export, and may be absent."""

    time: datetime
    user: str
    resource: str
    metadata: Json | str | None
    method: str = ""


class AuditInterpreter:
    """Reads the entries of any number of logs, in any order of logs.

    A finished job's own entry says the most. Whatever else names a job waits for that entry, and
    `remaining` yields it if the entry never came.
    """

    def __init__(self, datasets: Collection[DatasetName], coverage: Coverage) -> None:
        self._datasets, self._coverage = datasets, coverage
        # Hashes of job names and table names, which take far less memory than the names.
        self._described: set[int] = set()
        self._older: set[int] = set()
        self._started: dict[int, HistoryJob] = {}
        self._accesses: defaultdict[int, list[HistoryJob]] = defaultdict(list)
        self._session_ends: dict[tuple[str, ObjectName], datetime] = {}
        self._unreadable: Counter[str] = Counter()

    def read(self, entries: Iterable[AuditEntry]) -> Iterator[HistoryJob]:
        for entry in entries:
            try:
                job = self._interpret(entry)
            except (AttributeError, KeyError, TypeError, ValueError):
                self._unreadable[entry.method or "no method"] += 1
                continue
            if job:
                yield job

    def add_running(self, job: HistoryJob) -> None:
        if (key := hash((job.project, job.id))) not in self._described:
            self._started[key] = job

    def remaining(
        self, is_own: Callable[[HistoryJob], bool] = lambda _: False
    ) -> Iterator[HistoryJob]:
        """Yield the uses that no finished job accounts for, and record the gaps.

        `is_own` says whether bqsync ran a job that is known only by its reads and writes.
        """
        elsewhere = set()
        for key, job in self._started.items():
            read = [name for each in self._accesses.get(key, ()) for name in each.referenced]
            written = (each.destination for each in self._accesses.get(key, ()))
            yield replace(
                job,
                referenced=referenced_tables([*job.referenced, *read]),
                destination=job.destination or next(filter(None, written), None),
            )
        for key in (key for key in self._accesses if key not in self._started):
            if not is_own(self._accesses[key][0]):
                yield from self._accesses[key]
                elsewhere.add(self._accesses[key][0].project)
        coverage = self._coverage
        if elsewhere := elsewhere - {*coverage.projects, *coverage.organization_projects}:
            coverage.warnings.append(
                f"jobs of {', '.join(sorted(elsewhere))} were seen without their SQL; "
                "name them with --project to read it"
            )
        if unmatched := self._older - self._described - {*self._started, *self._accesses}:
            coverage.gaps.append(
                f"audit entries that exist only in the older format, which is not read: "
                f"{len(unmatched):,}; keep BigQueryAuditMetadata entries too, or use --source jobs"
            )
        coverage.gaps += [
            f"audit entries that could not be read: {count:,} ({method})"
            for method, count in self._unreadable.most_common()
        ]

    def _interpret(self, entry: AuditEntry) -> HistoryJob | None:
        if not entry.metadata and _OLDER_METHOD.fullmatch(entry.method):
            self._note_older(entry)
            return None
        if entry.metadata and (project := _PROJECT.match(entry.resource)):
            self._coverage.note_entry(project[1], entry.time)
        text = entry.metadata
        metadata = (json.loads(text) if isinstance(text, str) else text) or {}
        if event := metadata.get("jobChange") or metadata.get("jobInsertion"):
            return self._job_event(entry, event)
        if _JOB.fullmatch(entry.resource) or self._is_elsewhere(entry.resource):
            return None
        for name, event in metadata.items():
            if _ACCESS_EVENT.fullmatch(name):
                return self._access(entry, event, is_read=name.endswith("Read"))
        if ".storage." in entry.method:
            return self._access(entry, {}, is_read="Write" not in entry.method)
        if _METADATA_METHOD.fullmatch(entry.method):
            return None
        raise ValueError("the entry is about one of the datasets, and its meaning is not known")

    def _note_older(self, entry: AuditEntry) -> None:
        """Record a use in the older format, which must also appear in the current one."""
        self._coverage.older_format_entries += 1
        if job := _JOB.fullmatch(entry.resource):
            if entry.method == "jobservice.jobcompleted" and job[1] in self._coverage.projects:
                self._older.add(hash(job.groups()))
        elif entry.method == "tabledataservice.list" and not self._is_elsewhere(entry.resource):
            self._older.add(hash(_object(entry.resource)))

    def _is_elsewhere(self, resource: str) -> bool:
        match = _DATASET.match(resource)
        if match and match[1].isdigit() and any(d.dataset == match[2] for d in self._datasets):
            raise ValueError("a project number may stand for the dataset's project")
        return match is not None and DatasetName(match[1], match[2]) not in self._datasets

    def _job_event(self, entry: AuditEntry, event: Json) -> HistoryJob | None:
        job = event["job"]
        project, job_id = _parts(_JOB, job["jobName"])
        key, status = hash((project, job_id)), job.get("jobStatus", {})
        if key in self._described:
            return None
        if project not in self._coverage.projects:
            # Only the entries about tables count for a project that was not asked for.
            return None
        found = None if _is_ignored(job_id, job) else _history_job(entry, project, job_id, job)
        is_done = "DONE" in (event.get("after"), status.get("jobState"))
        if not is_done or (found and self._may_hide_a_use(found)):
            if found:
                self._started[key] = found
            return None
        self._described.add(key)
        self._started.pop(key, None)
        accesses = self._accesses.pop(key, ())
        if found is None:
            return None
        # A continuous query always ends with an error.
        if entry.time - found.time > _TIME_LIMIT:
            return replace(found, time=entry.time)
        if status.get("errorResult") and not accesses:
            return replace(found, has_failed=True)
        return found

    def _may_hide_a_use(self, job: HistoryJob) -> bool:
        """Whether only the entries about tables can say if a job, cut short, used the datasets."""
        names = (*job.referenced, job.destination)
        return job.is_truncated and not any(n and n.parent in self._datasets for n in names)

    def _access(self, entry: AuditEntry, event: Json, *, is_read: bool) -> HistoryJob | None:
        """Return a read or write with no job. One that names a job waits for the job's entry."""
        reason = event.get("reason") or entry.method.rpartition(".")[2]
        table, job = _object(entry.resource), _JOB.fullmatch(event.get("jobName", ""))
        self._described.add(hash(table))
        if table_names.is_own(table):
            return None
        if reason in RESULT_READS or (job and job[2].startswith(_IGNORED_JOB_PREFIXES)):
            return None
        if reason == "MATERIALIZED_VIEW_REFRESH" and not job:
            return None
        is_storage = ".storage." in entry.method or reason in _SESSION_READS
        if is_read and not job and self._continues_session(entry, table, reason):
            return None
        found = HistoryJob(
            project=job[1] if job else "",
            id=job[2] if job else "",
            user=entry.user,
            time=entry.time,
            api="Storage API" if is_storage else "",
            destination=None if is_read else table,
            referenced=(table,) if is_read else (),
            fields=tuple(event.get("fields", ())),
        )
        if job is None:
            return found
        if (key := hash(job.groups())) not in self._described:
            self._accesses[key].append(found)
        return None

    def _continues_session(self, entry: AuditEntry, table: ObjectName, reason: str) -> bool:
        """Whether this reads rows of a session that was counted. Otherwise, record a new one."""
        key = entry.user, table
        if reason in _SESSION_READS and entry.time < self._session_ends.get(key, entry.time):
            return True
        if reason in (*_SESSION_READS, "CREATE_READ_SESSION", "CreateReadSession"):
            self._session_ends[key] = entry.time + _TIME_LIMIT
        return False


def _is_ignored(job_id: str, job: Json) -> bool:
    is_own = bool(JOB_LABELS.keys() & job["jobConfig"].get("labels", {}).keys())
    return is_own or job_id.startswith(REFRESH_PREFIX)


def _history_job(entry: AuditEntry, project: str, job_id: str, job: Json) -> HistoryJob:
    config, stats = job["jobConfig"], job.get("jobStats", {})
    kinds = ("queryConfig", "tableCopyConfig", "loadConfig", "extractConfig")
    details: Json = next((config[kind] for kind in kinds if kind in config), {})
    query_stats = stats.get("queryStats", {})
    referenced = [
        *query_stats.get("referencedTables", ()),
        *query_stats.get("referencedViews", ()),
        *details.get("sourceTables", ()),
        *filter(None, [details.get("sourceTable"), details.get("sourceModel")]),
    ]
    default_dataset = _DATASET.fullmatch(details.get("defaultDataset", ""))
    destination = details.get("destinationTable")
    created = stats.get("createTime")
    return HistoryJob(
        project=project,
        id=job_id,
        user=entry.user,
        time=datetime.fromisoformat(created) if created else entry.time,
        ended=entry.time,
        labels=config.get("labels"),
        sql=details.get("query", ""),
        is_truncated=bool(details.get("queryTruncated")),
        is_cached=bool(query_stats.get("cacheHit")),
        is_script=details.get("statementType") == "SCRIPT",
        parent=stats.get("parentJobName", "").rpartition("/")[2] or None,
        # The log does not name a job's session, so one user's jobs count as one session.
        script=stats.get("parentJobName") or entry.user,
        default_dataset=(default_dataset[1], default_dataset[2]) if default_dataset else None,
        destination=destination_table(_object(destination) if destination else None),
        referenced=referenced_tables(map(_object, referenced)),
        bytes_billed=int(query_stats.get("totalBilledBytes", 0)),
    )


def _object(resource: str) -> ObjectName:
    return table_names.undecorated(ObjectName(*_parts(_OBJECT, resource)))


def _parts(pattern: re.Pattern[str], resource: str) -> tuple[str, ...]:
    """Split a resource name. What follows is ignored, such as the write stream of a table."""
    if match := pattern.match(resource):
        return match.groups()
    raise ValueError(f"{resource!r} is not a resource name")
