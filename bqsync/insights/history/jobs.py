"""Past jobs in the one form that every source of history gives, and how complete they are."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime

from bqsync.config.history import HistorySettings, Unseen
from bqsync.gcp.connection import Connection
from bqsync.insights import table_names
from bqsync.insights.queries import PreparedQuery
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.schema import Json

# BigQuery refreshes materialized views by itself, in jobs that are nobody's use of a table.
REFRESH_PREFIX = "materialized_view_refresh"


@dataclass(frozen=True, kw_only=True, slots=True)
class HistoryJob:
    """A job, or a read or write that the audit log recorded without a job.

    Jobs with the same `script` see the same temporary tables. `referenced` are the tables that
    BigQuery says were read, and `fields` their columns, when there is no SQL to show them.
    `is_legacy` is None if the dialect is not known. `api` names how a use with no job was made.
    `is_script` marks the parent of a script's statements, which are jobs of their own, and
    `parent` is that job's id. `is_second_source` marks a job that may have been given already.
    """

    project: str
    user: str
    time: datetime
    ended: datetime | None = None
    id: str = ""
    labels: Mapping[str, str] | None = None
    api: str = ""
    sql: str = ""
    is_legacy: bool | None = None
    is_cached: bool = False
    is_truncated: bool = False
    is_script: bool = False
    has_failed: bool = False
    is_second_source: bool = False
    parent: str | None = None
    script: str | None = None
    default_dataset: tuple[str, str] | None = None
    destination: ObjectName | None = None
    referenced: tuple[ObjectName, ...] = ()
    fields: tuple[str, ...] = ()
    bytes_billed: int = 0


@dataclass(kw_only=True)
class Coverage:
    """What history and metadata a result is based on, and what could not be read.

    `regions` is None for a source that covers them all. `failures` describe history that could not
    be read, and `denied` metadata that could not; `unread_datasets` are the requested datasets that
    a denial affected. `gaps` are the warnings that mean a user may have been missed.
    `unseen` are the kinds of use that were looked for and could not be seen, each with the reason.
    `logged` has the times of each project's first and last audit entry of each day, and `job_days`
    the days on which a project is known to have run a job; `last_jobs` has the latest's time.
    """

    source: str
    projects: tuple[str, ...]
    regions: tuple[str, ...] | None
    since: datetime
    until: datetime
    organization: bool = False
    is_exhaustive: bool = False
    organization_projects: list[str] = field(default_factory=list)
    user_filters: tuple[str, ...] = ()
    jobs: int = 0
    queries: int = 0
    unparsed_queries: int = 0
    partly_parsed_queries: int = 0
    truncated_queries: int = 0
    failed_jobs: int = 0
    older_format_entries: int = 0
    definitions: int = 0
    unparsed_definitions: list[str] = field(default_factory=list)
    partly_parsed_definitions: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    denied: dict[object, str] = field(default_factory=dict)
    unread_datasets: set[str] = field(default_factory=set)
    unseen: list[tuple[Unseen, str]] = field(default_factory=list)
    logged: dict[str, dict[date, tuple[datetime, datetime]]] = field(default_factory=dict)
    job_days: set[tuple[str, date]] = field(default_factory=set)
    last_jobs: dict[str, datetime] = field(default_factory=dict)
    earliest_job: datetime | None = None
    gaps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note_job(self, project: str, time: datetime) -> None:
        if self.since <= time < self.until:
            self.job_days.add((project, time.date()))
            self.last_jobs[project] = max(self.last_jobs.get(project, time), time)

    def note_entry(self, project: str, time: datetime) -> None:
        days = self.logged.setdefault(project, {})
        times = (time, *days.get(time.date(), ()))
        days[time.date()] = min(times), max(times)

    @property
    def unparsed_share(self) -> float:
        return self.unparsed_queries / self.queries if self.queries else 0.0

    @property
    def has_failed(self) -> bool:
        return bool(self.failures or self.unread_datasets)

    @property
    def is_complete(self) -> bool:
        return not self.has_failed and not self.gaps

    @property
    def refusals(self) -> list[str]:
        return [*self.failures, *sorted(self.denied.values())]


@dataclass(frozen=True, kw_only=True)
class JobStream:
    """A query for history, and the function that runs it and yields jobs.

    `jobs` takes the most bytes that it may bill. `permissions` are named if the query is denied.
    If it `shows` a kind of use, its failure leaves that kind unseen, and is not an error.
    """

    statement: PreparedQuery
    permissions: str
    jobs: Callable[[int | None], Iterator[HistoryJob]]
    shows: Unseen | None = None


@dataclass(frozen=True, kw_only=True)
class HistoryRequest:
    """What a source of history is asked for, and the coverage that it adds to.

    `with_running` adds the jobs that started before the window and ran into it. `base_tables` are
    what the datasets' views and routines read elsewhere; only `--organization` needs them.
    `is_exhaustive` asks for every job of the organization whose SQL holds one of the `names`.
    """

    connection: Connection
    settings: HistorySettings
    datasets: Mapping[DatasetName, Json]
    regions: Collection[str]
    coverage: Coverage
    with_running: bool
    base_tables: Collection[ObjectName]
    is_exhaustive: bool
    names: Collection[str]


@dataclass(frozen=True)
class HistorySource:
    """The queries of one source. `remaining` gives the jobs that are known only after them all."""

    streams: list[JobStream]
    remaining: Callable[[], Iterable[HistoryJob]] = tuple


def destination_table(name: ObjectName | None) -> ObjectName | None:
    """Return a job's destination, or None for the anonymous table of a query's result."""
    if name is None or (table_names.is_hidden(name) and name.name.startswith("anon")):
        return None
    return _stable_name(name)


def referenced_tables(names: Iterable[ObjectName]) -> tuple[ObjectName, ...]:
    return tuple(sorted(set(map(_stable_name, names))))


def _stable_name(name: ObjectName) -> ObjectName:
    """Remove the parts of a name that differ between runs, so that a query is traced once."""
    if table_names.is_hidden(name):
        return ObjectName(name.project, "_SESSION", name.name)
    return table_names.undecorated(name)
