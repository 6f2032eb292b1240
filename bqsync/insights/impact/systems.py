"""The systems that use the moved datasets, and so must be pointed at the copies."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import NamedTuple

from bqsync.insights import table_names
from bqsync.insights.history.jobs import HistoryJob
from bqsync.insights.impact.schedules import Schedules
from bqsync.insights.impact.uses import Use
from bqsync.insights.metadata import MetadataCache
from bqsync.model.names import ObjectName

_SERVICE_ACCOUNT, _OUTSIDE_VIEWS, _PEOPLE = "Service account", "Outside views", "People"
_SCHEDULED = "Scheduled query"
# Tools put their comment at the start of a query or at its end.
_COMMENT_CHARACTERS = 1_000


class _Tool(NamedTuple):
    """The marks that a tool leaves on its jobs. `named_by` is the label that tells its uses apart.

    Each of `labels` is the start of a `key=value`.
    """

    kind: str
    id_prefixes: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    comment: str = ""
    named_by: str = ""


# The first match wins, so a tool comes before the schedulers that may run it.
_TOOLS = (
    _Tool(_SCHEDULED, ("scheduled_query_",), ("data_source_id=scheduled_query",)),
    _Tool("Transfer", ("bqts_",), ("data_source_id=",), named_by="data_source_id"),
    _Tool("dbt", labels=("dbt_invocation_id=", "app=dbt"), comment='"app": "dbt"'),
    _Tool("Dataform", ("dataform-",), ("dataform_",), named_by="dataform_repository_id"),
    _Tool("Airflow", ("airflow_",), ("airflow-dag=",), named_by="airflow-dag"),
    _Tool("Dataflow", ("beam_bq_job_", "beam_job_", "beam_load_")),
    _Tool("Looker Studio", labels=("requestor=looker_studio",), named_by="looker_studio_report_id"),
    _Tool("Looker", labels=("looker-context-",), comment="-- Looker Query Context"),
    _Tool("Connected Sheets", ("sheets_dataconnector",), ("sheets_connector=",)),
    _Tool("Metabase", comment="-- Metabase"),
)
_MACHINE = re.compile(r"\.gserviceaccount\.com$|^serviceAccount:|/workloadIdentityPools/")


@dataclass(kw_only=True)
class System:
    """A tool, service account, dataset of outside views, or group of people, in one project.

    `name` tells systems of one kind apart: a scheduled query's display name, a DAG, a report, a
    dataset, or else the account. `views` are the outside views and routines, for that kind only.
    """

    kind: str
    name: str
    project: str
    jobs: int = 0
    last_run: datetime | None = None
    users: set[str] = field(default_factory=set)
    reads: set[ObjectName] = field(default_factory=set)
    writes: set[ObjectName] = field(default_factory=set)
    views: set[ObjectName] = field(default_factory=set)

    def count(self, job: HistoryJob) -> None:
        self.jobs += 1
        self.last_run = max(self.last_run or job.time, job.time)
        self.users.add(job.user)


class SystemFinder:
    """Groups a stream of jobs by the system that ran them."""

    def __init__(self, metadata: MetadataCache, schedules: Schedules) -> None:
        self._schedules = schedules
        self._group = cache(metadata.group)
        self._systems: dict[tuple[str, str, str], System] = {}
        self._last_reads: dict[ObjectName, datetime] = {}

    def add(self, job: HistoryJob, use: Use) -> None:
        kind, called = _identify(job)
        if kind == _SCHEDULED:
            called = self._schedules.name_of(job) or called
        system = self._system(kind, called, job.project)
        system.count(job)
        system.reads |= use.read
        system.writes |= use.written
        for name in use.read_outside:
            self._last_reads[name] = max(self._last_reads.get(name, job.time), job.time)

    def result(self, views: Mapping[ObjectName, Iterable[ObjectName]]) -> tuple[System, ...]:
        """Return the systems by kind, writers first. `views` maps outside views to their needs."""
        for view, needs in views.items():
            system = self._system(_OUTSIDE_VIEWS, view.dataset, view.project)
            system.views.add(view)
            system.reads.update(needs)
            times = filter(None, (system.last_run, self._last_reads.get(view)))
            system.last_run = max(times, default=None)
        for system in self._systems.values():
            system.reads, system.writes = self._tables(system.reads), self._tables(system.writes)
        return tuple(sorted(self._systems.values(), key=_order))

    def _tables(self, names: Iterable[ObjectName]) -> set[ObjectName]:
        return {self._group(name) for name in names if not table_names.is_dbt_staging(name)}

    def _system(self, kind: str, name: str, project: str) -> System:
        if (key := (kind, name, project)) not in self._systems:
            self._systems[key] = System(kind=kind, name=name, project=project)
        return self._systems[key]


def _identify(job: HistoryJob) -> tuple[str, str]:
    """Return the kind and the name of the system that ran a job."""
    labels = job.labels or {}
    pairs = [f"{key}={value}" for key, value in labels.items()]
    ends = job.sql[:_COMMENT_CHARACTERS] + job.sql[-_COMMENT_CHARACTERS:]
    for tool in _TOOLS:
        if (
            job.id.startswith(tool.id_prefixes)
            or (job.parent and job.parent.startswith(tool.id_prefixes))
            or (pairs and any(pair.startswith(tool.labels) for pair in pairs))
            or (tool.comment and tool.comment in ends)
        ):
            return tool.kind, labels.get(tool.named_by) or job.user
    if job.api:
        return job.api, job.user
    return (_SERVICE_ACCOUNT, job.user) if _MACHINE.search(job.user) else (_PEOPLE, "")


def _order(system: System) -> tuple[object, ...]:
    kinds = [*(tool.kind for tool in _TOOLS), _SERVICE_ACCOUNT, _OUTSIDE_VIEWS, _PEOPLE]
    rank = kinds.index(system.kind if system.kind in kinds else _SERVICE_ACCOUNT)
    return rank, system.kind, not system.writes, -system.jobs, system.name, system.project
