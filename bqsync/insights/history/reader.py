"""Read the datasets and the job history that a command asks about, and record the coverage."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import TypeVar

from bqsync.config.history import HistorySettings, region_qualifier
from bqsync.errors import Failure, PreflightError, ServiceError
from bqsync.insights import table_names
from bqsync.insights.history import audit_log, information_schema
from bqsync.insights.history.effects import JobAnalyzer, JobEffect
from bqsync.insights.history.jobs import (
    Coverage,
    HistoryJob,
    HistoryRequest,
    HistorySource,
    JobStream,
)
from bqsync.insights.history.organization import organization_streams
from bqsync.insights.metadata import VIEWS, MetadataCache
from bqsync.insights.queries import QueryPreview, explain
from bqsync.insights.tracing.definitions import Definition, Definitions
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from bqsync.model.schema import Json
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import BaseSession
from bqsync.sql.templates import render

_Result = TypeVar("_Result")
_MULTI_REGIONS = ("region-us", "region-eu")
# BigQuery's time is known only to about a second, so a smaller error is left alone.
_CLOCK_SECONDS = 5
_STREAMING_USER = "(streaming buffer)"
_RETENTION_DAYS = {
    "jobs": information_schema.RETENTION_DAYS,
    "logging": audit_log.LOG_RETENTION_DAYS,
}
# Their resources say where their rows come from.
_DERIVED = (Kind.EXTERNAL, Kind.SNAPSHOT)


class HistoryReader:
    """The metadata and history for one command. `datasets` holds the requested datasets' JSON."""

    def __init__(
        self, session: BaseSession, settings: HistorySettings, *, is_exhaustive: bool = False
    ) -> None:
        """Raises PreflightError if a dataset is absent or cannot be read.

        `is_exhaustive` also tries the organization's jobs and the audit log.
        """
        self._session, self._connection, self._settings = session, session.connection, settings
        self._map = session.scheduler.map
        since, until = settings.window(session.started)
        self.coverage = Coverage(
            source=settings.source,
            projects=settings.projects,
            regions=None,
            since=since,
            until=until,
            organization=settings.organization,
            is_exhaustive=is_exhaustive,
            user_filters=settings.users.describe(),
        )
        self.metadata = MetadataCache(self._fetch_table, self._fetch_routine)
        self.definitions = Definitions(self.metadata)
        self.routines: dict[DatasetName, list[ObjectName]] = {}
        self._models: dict[DatasetName, list[ObjectName] | None] = {}
        self._project_listings: dict[str, dict[DatasetName, str]] = {}
        self.datasets = self._open_datasets()
        # The replies so far have given BigQuery's time. A slow clock here would hide recent jobs.
        self._now = session.started
        if abs(error := session.bigquery_time() - session.now().timestamp()) > _CLOCK_SECONDS:
            self._now += timedelta(seconds=error)
            self.coverage.since, self.coverage.until = settings.window(self._now)
        if settings.source == "jobs":
            self.coverage.regions = self._regions()
        self.coverage.gaps += [
            f"the jobs of {project} itself were not read; add --project {project}"
            for project in sorted({name.project for name in self.datasets})
            if project not in settings.projects
        ]

    def preview(self, *, with_running: bool = False) -> QueryPreview:
        """Return the queries that `history` would send."""
        if self._settings.organization:
            self.load_datasets(every_table=False)
        statements = [stream.statement for stream in self._sources(with_running)[0].streams]
        return QueryPreview(statements, self.coverage.failures, self.coverage.gaps)

    def load_datasets(self, *, every_table: bool) -> None:
        """Fetch the views and routines of the requested datasets, and optionally every table."""
        self._load(self.datasets, every_table=every_table)

    def load_tables(self, dataset: DatasetName) -> None:
        """Fetch every table of a dataset that has been listed."""
        self._map(self.metadata.table, list(self.metadata.listed(dataset)))

    def load_dependants(self, others: Iterable[DatasetName] = ()) -> None:
        """Fetch the views and routines elsewhere that could depend on the requested datasets."""
        locations = {resource["location"].lower() for resource in self.datasets.values()}
        projects = {*self._settings.projects, *(dataset.project for dataset in self.datasets)}
        nearby = {
            dataset
            for project in sorted(projects)
            for dataset, location in self._datasets_of(project).items()
            if location.lower() in locations
        }
        self._load(sorted({*nearby, *others} - self.datasets.keys()), every_table=False)
        grants = [grant for found in self.datasets.values() for grant in found.get("access", ())]
        views = [ObjectName.of(each["view"]) for each in grants if "view" in each]
        routines = [ObjectName.of(e["routine"], "routineId") for e in grants if "routine" in e]
        self._map(self.metadata.table, views)
        self._map(self.metadata.routine, routines)

    def history(self, *, with_running: bool = False) -> Iterator[tuple[HistoryJob, JobEffect]]:
        """Yield each job with its effect. Jobs are streamed, and never all held in memory.

        `with_running` adds the jobs that started before the window, and streaming inserts.
        """
        jobs = self._of_chosen_users(self._jobs(with_running))
        jobs = chain(jobs, self._streaming_writes() if with_running else ())
        return JobAnalyzer(self.metadata, self.definitions, self.coverage).analyze(jobs)

    def finish(self) -> list[Definition]:
        """Complete the coverage, and return every definition that was found."""
        found = self.definitions.all()
        self.coverage.definitions = len(found)
        self.coverage.unparsed_definitions = [str(d.name) for d in found if not d.is_parsed]
        self.coverage.partly_parsed_definitions = [
            str(d.name) for d in found if d.is_parsed and d.is_partial
        ]
        self.coverage.gaps += self._find_gaps()
        return found

    def location(self, dataset: DatasetName) -> str | None:
        find = self._connection.catalog.dataset
        resource = self._attempt(dataset, "bigquery.datasets.get", lambda: find(dataset))
        return resource["location"] if resource else None

    def models(self, dataset: DatasetName) -> list[ObjectName] | None:
        """List a dataset's models. A failure gives None and a warning, since it hides no use."""
        if dataset not in self._models:
            try:
                found = self._connection.catalog.models(dataset)
                self._models[dataset] = [
                    ObjectName.of(m["modelReference"], "modelId") for m in found
                ]
            except ServiceError as error:
                subject = f"the models of {dataset} were not listed"
                self.coverage.warnings.append(explain(subject, error, "bigquery.models.list"))
                self._models[dataset] = None
        return self._models[dataset]

    def scheduled_queries(self, project: str, location: str) -> list[Json]:
        """List a project's scheduled queries. A failure only warns, as history shows their runs."""
        try:
            return self._connection.transfers.queries(project, location)
        except ServiceError as error:
            subject = f"the scheduled queries of {project} were not listed"
            self.coverage.warnings.append(explain(subject, error, "bigquery.transfers.get"))
            return []

    def property_graphs(self) -> list[ObjectName]:
        """List the datasets' graphs, by one small query each. A failure only warns."""
        session, names = self._session, [name for name in self.datasets if not name.is_hidden]
        found: list[ObjectName] = []
        if session.budget.cap is not None:
            warning = (
                "property graphs were not listed, as --max-bytes-billed is all for the history"
            )
            self.coverage.warnings.append(warning)
            return []

        def read(dataset: DatasetName) -> Work[None]:
            query = Query(
                render("list_graphs", dataset=dataset), self.datasets[dataset]["location"]
            )
            rows = yield from session.jobs.select(dataset, query, MINIMUM_BILLED_BYTES)
            found.extend(dataset.child(row["name"]) for row in rows)

        endings = session.scheduler.run([Task(id=str(n), work=partial(read, n)) for n in names])
        self.coverage.warnings += [
            f"the property graphs of {name} were not listed: {error}"
            for name, error in sorted(endings.items())
            if error
        ]
        return sorted(found)

    def _sources(self, with_running: bool) -> tuple[HistorySource, HistorySource]:
        """Return the chosen source, and a second one for the uses that it cannot show."""
        is_exhaustive = self.coverage.is_exhaustive
        with_organization = self._settings.organization or is_exhaustive
        locations = (region_qualifier(each["location"]) for each in self.datasets.values())
        request = HistoryRequest(
            connection=self._connection,
            settings=self._settings,
            datasets=self.datasets,
            regions=self.coverage.regions or tuple(dict.fromkeys(locations)),
            coverage=self.coverage,
            with_running=with_running,
            base_tables=self._base_tables() if with_organization else (),
            is_exhaustive=is_exhaustive,
            names=self._dataset_names() if is_exhaustive else (),
        )
        others = list(organization_streams(request)) if with_organization else []
        match self._settings.source:
            case "logging":
                return audit_log.logging_source(request), HistorySource(others)
            case "audit-tables":
                return audit_log.table_source(request), HistorySource(others)
            case "jobs":
                log = audit_log.access_source(request) if is_exhaustive else HistorySource([])
                return HistorySource([*information_schema.project_streams(request), *others]), log

    def _base_tables(self) -> set[ObjectName]:
        own = (name for name in self.metadata.defined() if name.parent in self.datasets)
        needed = self.definitions.dependencies(own)
        return {name for name in needed if name.parent not in self.datasets}

    def _dataset_names(self) -> set[str]:
        """Return the names of the datasets, and of those whose definitions depend on them."""
        return {dataset.dataset for dataset in self.datasets} | {
            name.dataset
            for name in self.metadata.defined()
            if any(each.parent in self.datasets for each in self.definitions.dependencies([name]))
        }

    def _jobs(self, with_running: bool) -> Iterator[HistoryJob]:
        first, second = self._sources(with_running)
        # Equal shares, since a dry run overstates what job history bills.
        queries = sum(bool(each.statement.location) for each in (*first.streams, *second.streams))
        share = self._session.budget.equal_share(queries or 1)
        for stream in first.streams:
            yield from self._read(stream, share)
        for stream in second.streams:
            yield from (replace(job, is_second_source=True) for job in self._read(stream, share))
        # These may have no SQL, so any other account of the same job comes first.
        for job in chain(first.remaining(), second.remaining()):
            yield replace(job, is_second_source=bool(second.streams))
        found = self.coverage.organization_projects
        self.coverage.projects = tuple(dict.fromkeys([*self.coverage.projects, *found]))

    def _read(self, stream: JobStream, max_bytes_billed: int | None) -> Iterator[HistoryJob]:
        try:
            yield from stream.jobs(max_bytes_billed)
        except ServiceError as error:
            reason = explain(stream.statement.subject, error, stream.permissions)
            if stream.shows:
                self.coverage.unseen.append((stream.shows, reason))
            else:
                self.coverage.failures.append(reason)

    def _of_chosen_users(self, jobs: Iterable[HistoryJob]) -> Iterable[HistoryJob]:
        pattern = self._settings.users.pattern
        return (job for job in jobs if pattern.search(job.user)) if pattern else jobs

    def _streaming_writes(self) -> Iterator[HistoryJob]:
        """Yield a write for each table with a streaming buffer. No history shows `insertAll`."""
        now = self._now
        for dataset in self.datasets if self.coverage.until >= now else ():
            for name in self.metadata.listed(dataset):
                if "streamingBuffer" in (self.metadata.table(name) or {}):
                    yield HistoryJob(
                        project="",
                        user=_STREAMING_USER,
                        time=now,
                        api="Streaming",
                        destination=name,
                    )

    def _open_datasets(self) -> dict[DatasetName, Json]:
        names = list(self._settings.datasets)
        for project in self._settings.whole_projects:
            names += self._datasets_of(project)
            if not self._datasets_of(project):
                cause = self.coverage.denied.get(project) or f"{project} has no visible datasets"
                raise PreflightError(f"{cause}; for one dataset, write project.dataset")
        return dict(zip(names, self._map(self._open_dataset, names), strict=True))

    def _open_dataset(self, name: DatasetName) -> Json:
        try:
            resource = self._connection.catalog.dataset(name)
        except ServiceError as error:
            raise PreflightError(explain(name, error, "bigquery.datasets.get")) from error
        if resource is None:
            raise PreflightError(f"{name} does not exist; check its spelling and letter case")
        return resource

    def _regions(self) -> tuple[str, ...]:
        settings = self._settings
        dataset_regions = {
            name: region_qualifier(found["location"]) for name, found in self.datasets.items()
        }
        regions = list(settings.regions)
        if not regions:
            regions += _MULTI_REGIONS if settings.whole_projects else ()
            regions += (dataset_regions[name] for name in settings.datasets)
        if settings.discover_regions:
            for project in sorted({*settings.projects, *(name.project for name in self.datasets)}):
                regions += map(region_qualifier, self._datasets_of(project).values())
        self.coverage.gaps += [
            f"{name} is in {region}, which was not scanned; add it to --region-qualifiers, "
            "or use --region-qualifiers-auto-discovery"
            for name, region in dataset_regions.items()
            if region not in regions
        ]
        return tuple(dict.fromkeys(regions))

    def _find_gaps(self) -> Iterator[str]:
        """Yield a warning for each way in which the history may be incomplete."""
        coverage = self.coverage
        if coverage.source == "audit-tables" and not coverage.failures:
            yield from audit_log.export_gaps(coverage, self._settings.projects)
        if days := _RETENTION_DAYS.get(coverage.source):
            horizon = self._now - timedelta(days=days)
            # An older job shows that this log is kept for longer.
            if coverage.since < horizon <= (coverage.earliest_job or horizon):
                yield (
                    f"this source usually keeps {days} days, so the start of the window may be "
                    f"gone; use --since {days}d, or --source audit-tables"
                )

    def _datasets_of(self, project: str) -> dict[DatasetName, str]:
        if project not in self._project_listings:
            listing = self._connection.catalog.datasets(project)
            found = self._attempt(project, "bigquery.datasets.get", lambda: list(listing)) or []
            self._project_listings[project] = {
                DatasetName.of(each["datasetReference"]): each["location"] for each in found
            }
        return self._project_listings[project]

    def _load(self, datasets: Iterable[DatasetName], *, every_table: bool) -> None:
        names = list(datasets)
        routines = [name for found in self._map(self._list, names) for name in found]
        tables = [
            name
            for dataset in names
            for name, kind in self.metadata.listed(dataset).items()
            if every_table or kind in VIEWS or (kind in _DERIVED and dataset in self.datasets)
        ]
        self._map(self.metadata.table, tables)
        self._map(self.metadata.routine, routines)

    def _list(self, dataset: DatasetName) -> list[ObjectName]:
        """Cache a dataset's listing of tables, and return its routines."""
        api = self._connection.catalog
        tables = self._attempt(dataset, "bigquery.tables.list", lambda: list(api.tables(dataset)))
        if tables is not None:
            types = {each["tableReference"]["tableId"]: each["type"] for each in tables}
            types = {
                n: kind for n, kind in types.items() if not table_names.is_own(dataset.child(n))
            }
            ignore_case = bool(self.datasets.get(dataset, {}).get("isCaseInsensitive"))
            self.metadata.add_listing(dataset, types, ignore_case=ignore_case)
        found = self._attempt(
            dataset, "bigquery.routines.list", lambda: list(api.routines(dataset))
        )
        routines = [ObjectName.of(each["routineReference"], "routineId") for each in found or ()]
        self.routines[dataset] = routines
        return routines

    def _fetch_table(self, name: ObjectName) -> Json | None:
        find = self._connection.catalog.table
        return self._attempt(name, "bigquery.tables.get", lambda: find(name))

    def _fetch_routine(self, name: ObjectName) -> Json | None:
        find = self._connection.catalog.routine
        return self._attempt(name, "bigquery.routines.get", lambda: find(name))

    def _attempt(
        self, subject: ObjectName | DatasetName | str, permission: str, call: Callable[[], _Result]
    ) -> _Result | None:
        """Make a call, or record why it was refused: once for each dataset and permission."""
        try:
            return call()
        except ServiceError as error:
            if error.failure is Failure.TRANSIENT:
                raise
            if error.failure is not Failure.NOT_FOUND:
                parent = subject.parent if isinstance(subject, ObjectName) else subject
                key = parent if isinstance(parent, str) else (parent, permission)
                self.coverage.denied.setdefault(key, explain(subject, error, permission))
                if not isinstance(parent, str) and parent in self.datasets:
                    self.coverage.unread_datasets.add(str(parent))
            return None
