"""Choose the tables, shards and partitions to profile, and query them within the budget."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from bqsync.config.history import ProfileSpec, parse_project, parse_time
from bqsync.errors import BqsyncError, Failure, PreflightError, ServiceError, UsageError
from bqsync.gcp.failures import may_be_one_table
from bqsync.insights import table_names
from bqsync.insights.profile.measures import ColumnProfile, ColumnSql, holds_a_tag, measures
from bqsync.insights.queries import PreparedQuery, QueryPreview, explain
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind, Object
from bqsync.model.ordering import batches
from bqsync.model.partitioning import Partitioning, is_special, partition_order
from bqsync.model.schema import Json
from bqsync.session.session import BaseSession
from bqsync.sql.partitions import partition_filter
from bqsync.sql.templates import render

_PARTITION_ID_FORMATS = {"HOUR": "%Y%m%d%H", "DAY": "%Y%m%d", "MONTH": "%Y%m", "YEAR": "%Y"}
# INFORMATION_SCHEMA.PARTITIONS answers for at most 1,000 tables at once.
_TABLES_PER_LISTING = 500
_TO_QUERY = "bigquery.tables.getData, and bigquery.jobs.create on the analysis project"


@dataclass(frozen=True, kw_only=True)
class TableProfile:
    """One table's statistics. `partitions` is None if the whole table was read."""

    name: ObjectName
    partitions: tuple[str, ...] | None
    rows: int
    columns: tuple[ColumnProfile, ...]


@dataclass(kw_only=True)
class Profile:
    """The result of profiling. `skipped` cannot be profiled; `failures` should have been."""

    tables: list[TableProfile] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    estimated_bytes_billed: int = 0
    is_approximate: bool = False


@dataclass(frozen=True, kw_only=True)
class ProfileQuery:
    """The query for one table. `statement` is None for a partitioned table with no rows."""

    table: Object
    partitions: tuple[str, ...] | None
    measures: tuple[ColumnSql, ...]
    statement: PreparedQuery | None


@dataclass(frozen=True, kw_only=True)
class ProfileSettings:
    """A checked `ProfileSpec`. `when` picks a partition or shard other than the latest."""

    target: DatasetName | ObjectName
    when: datetime | None
    job_project: str
    approximate: bool
    distributions: bool

    @classmethod
    def of(cls, spec: ProfileSpec) -> Self:
        """Raises UsageError."""
        target, time = _parse_target(spec.subject), spec.partition_datetime
        return cls(
            target=target,
            when=parse_time("--partition-datetime", time) if time else None,
            job_project=parse_project(spec.analysis_project or target.project),
            approximate=spec.approximate,
            distributions=spec.distributions,
        )


class Profiler:
    """Profiles one table or dataset.

    Raises PreflightError if there is no such target, and UsageError if it cannot be profiled.
    """

    def __init__(self, session: BaseSession, settings: ProfileSettings) -> None:
        self._session, self._settings = session, settings
        self._connection, self._when = session.connection, settings.when
        self._profile = Profile(is_approximate=settings.approximate)
        self._partition_sizes: dict[ObjectName, dict[str, int]] = {}

    def preview(self) -> QueryPreview:
        statements = [query.statement for query in self._queries() if query.statement]
        return QueryPreview(statements, self._profile.failures)

    def run(self) -> Profile:
        """Profile the tables in order, so that the same ones fit under the cap each time."""
        for query in self._queries():
            try:
                self._profile.tables.append(_table_profile(query, self._measure(query)))
            except ServiceError as error:
                self._profile.failures.append(explain(query.table.name, error, _TO_QUERY))
            except BqsyncError as error:
                self._profile.failures.append(f"{query.table.name}: not read: {error}")
        self._profile.estimated_bytes_billed = self._session.budget.billed
        return self._profile

    def _queries(self) -> list[ProfileQuery]:
        target = self._settings.target
        tables = [table for table in self._tables(target) if self._may_profile(table, target)]
        undated = [t for t in tables if t.partitioning and not self._is_dated(t)]
        unlisted = set()
        for batch in batches(undated, _TABLES_PER_LISTING):
            for name, error in self._list_partitions(batch).items():
                self._profile.failures.append(
                    explain(f"the partitions of {name}", error, _TO_QUERY)
                )
                unlisted.add(name)
        return [self._query(table) for table in tables if table.name not in unlisted]

    def _tables(self, target: DatasetName | ObjectName) -> Iterator[Object]:
        try:
            exact = isinstance(target, ObjectName) and self._exact(target)
            listed = () if exact else self._listed(target)
            names = list(_one_shard_each(listed, self._when, self._session.started))
        except ServiceError as error:
            permissions = "bigquery.tables.get and bigquery.tables.list"
            raise PreflightError(explain(target, error, permissions)) from error
        if exact:
            yield exact
        elif not names and isinstance(target, ObjectName):
            raise PreflightError(f"{target} does not exist; check its spelling and letter case")
        for name in names:
            try:
                resource = self._connection.catalog.table(name)
            except ServiceError as error:
                self._profile.failures.append(explain(name, error, "bigquery.tables.get"))
                continue
            if resource is None:
                missing = isinstance(target, ObjectName)
                notes = self._profile.failures if missing else self._profile.skipped
                notes.append(f"{name}: there is no such shard")
            elif resource["type"] in ("TABLE", "SNAPSHOT"):
                yield Object(name, Kind.TABLE, resource)
            else:
                self._profile.skipped.append(f"{name}: {_describe_type(resource['type'])}")

    def _exact(self, name: ObjectName) -> Object | None:
        resource = None if table_names.is_wildcard(name) else self._connection.catalog.table(name)
        if resource is None:
            return None
        # A view's schema does not show which of its columns come from tagged ones.
        if resource["type"].endswith("VIEW"):
            raise UsageError(
                f"{name} is {_describe_type(resource['type'])}; profile the tables it reads"
            )
        table = Object(name, Kind.TABLE, resource)
        if self._when and not self._is_dated(table):
            raise UsageError(f"{name} is not partitioned by time; drop --partition-datetime")
        return table

    def _listed(self, target: DatasetName | ObjectName) -> Iterator[ObjectName]:
        dataset = target.parent if isinstance(target, ObjectName) else target
        for listed in self._connection.catalog.tables(dataset):
            name = ObjectName.of(listed["tableReference"])
            if isinstance(target, ObjectName) and not _is_named_by(target, name):
                continue
            if not table_names.is_own(name):
                yield name

    def _may_profile(self, table: Object, target: DatasetName | ObjectName) -> bool:
        """Refuse a table partitioned by a tagged column: its partition ids reveal the values."""
        column = (table.partitioning and table.partitioning.column) or ""
        if not any(
            field["name"].lower() == column.lower() and holds_a_tag(field) for field in table.fields
        ):
            return True
        notes = self._profile.failures if target == table.name else self._profile.skipped
        notes.append(f"{table.name}: partitioned by the tagged column {column}")
        return False

    def _is_dated(self, table: Object) -> bool:
        return bool(self._when and table.partitioning and table.partitioning.by_time)

    def _list_partitions(self, tables: Sequence[Object]) -> dict[ObjectName, ServiceError]:
        """Note the partitions' sizes. Return the tables that BigQuery refuses, such as CDC ones."""
        dataset = tables[0].name.parent
        sql = render("profile_partitions", dataset=dataset, tables=[t.name.name for t in tables])
        try:
            rows = self._select(tables[0], self._statement(tables[0], sql), None)
        except ServiceError as error:
            if error.failure is Failure.DENIED or not may_be_one_table(error):
                subject = f"the partitions of {dataset}"
                raise PreflightError(explain(subject, error, _TO_QUERY)) from error
            if dataset.is_hidden or not (middle := len(tables) // 2):
                return {table.name: error for table in tables}
            return self._list_partitions(tables[:middle]) | self._list_partitions(tables[middle:])
        self._partition_sizes |= {table.name: {} for table in tables}
        for row in rows:
            sizes = self._partition_sizes[dataset.child(row["table_name"])]
            sizes[row["partition_id"]] = row["total_logical_bytes"] or 0
        return {}

    def _query(self, table: Object) -> ProfileQuery:
        partitioning = table.partitioning
        chosen: tuple[str, ...] | None = None
        if partitioning and self._when and partitioning.by_time:
            chosen = (_partition_at(partitioning, self._when),)
        elif partitioning:
            ids = self._partition_sizes[table.name]
            chosen = tuple(_latest_partitions(partitioning, ids, self._session.started))
        columns = tuple(measures(table.fields, approximate=self._settings.approximate))
        sql = render(
            "profile",
            table=table.name,
            columns=[column for column in columns if not column.is_tagged],
            distributions=self._settings.distributions,
            condition=chosen and partition_filter(partitioning, chosen),
        )
        statement = None if chosen == () or not columns else self._statement(table, sql)
        return ProfileQuery(table=table, partitions=chosen, measures=columns, statement=statement)

    def _statement(self, table: Object, sql: str) -> PreparedQuery:
        return PreparedQuery(
            subject=str(table.name),
            project=self._settings.job_project,
            location=table.resource.get("location", ""),
            text=sql,
        )

    def _measure(self, query: ProfileQuery) -> Json:
        if not (statement := query.statement):
            return {"row_count": 0}
        dry_run = self._connection.jobs.dry_run(statement.project, statement.query)
        estimate = dry_run.figure("totalBytesProcessed")
        # A row policy hides the figure, perhaps as 0. A query of no column really reads nothing.
        if not estimate and not all(column.is_tagged for column in query.measures):
            estimate = self._stored_bytes(query)
        [row] = self._select(query.table, statement, estimate)
        return row

    def _stored_bytes(self, query: ProfileQuery) -> int | None:
        """Return the size of what a query reads, with every row and column."""
        table = query.table
        if query.partitions is None:
            size = table.resource.get("numBytes")
            return None if size is None else int(size)
        if table.name not in self._partition_sizes:
            for error in self._list_partitions([table]).values():
                raise error
        return sum(self._partition_sizes[table.name].get(id_, 0) for id_ in query.partitions)

    def _select(self, table: Object, statement: PreparedQuery, estimate: int | None) -> list[Json]:
        work = self._session.jobs.select(table.name.parent, statement.query, estimate)
        return self._session.scheduler.complete(work)


def _table_profile(query: ProfileQuery, row: Json) -> TableProfile:
    figures = iter(row.get("figures", ()))
    columns = tuple(
        measure.profile({} if measure.is_tagged else next(figures, {}))
        for measure in query.measures
    )
    return TableProfile(
        name=query.table.name, partitions=query.partitions, rows=row["row_count"], columns=columns
    )


def _describe_type(api_type: str) -> str:
    return (
        "an external table" if api_type == "EXTERNAL" else f"a {api_type.lower().replace('_', ' ')}"
    )


def _parse_target(text: str) -> DatasetName | ObjectName:
    for kind in (DatasetName, ObjectName):
        try:
            target = kind.parse(text)
        except UsageError:
            continue
        if isinstance(target, ObjectName) and table_names.undecorated(target) != target:
            raise UsageError(f"{text!r} has a decorator; use --partition-datetime instead")
        return target
    raise UsageError(f"{text!r} is neither project.dataset nor project.dataset.table")


def _is_named_by(target: ObjectName, name: ObjectName) -> bool:
    """Whether `target` names the table. Shards match events, events_, events_*, events_yyyymmdd."""
    if table_names.covers(target, name):
        return True
    stem = table_names.shard_group(name).name.removesuffix(table_names.SHARDS)
    aliases = (stem, stem.rstrip("_"), stem + table_names.SHARDS)
    return bool(table_names.shard_date(name)) and target.name in aliases


def _one_shard_each(
    names: Iterable[ObjectName], when: datetime | None, now: datetime
) -> Iterator[ObjectName]:
    """Yield each table's latest shard, or the shard for `when`, which may not exist."""
    groups: defaultdict[ObjectName, list[ObjectName]] = defaultdict(list)
    for name in names:
        groups[table_names.shard_group(name)].append(name)
    for shard_group, members in sorted(groups.items()):
        begun = [
            name for name in members if (table_names.shard_date(name) or "") <= f"{now:%Y%m%d}"
        ]
        latest = max(begun, default=min(members))
        if when and table_names.shard_date(latest):
            yield shard_group.parent.child(
                f"{shard_group.name.removesuffix(table_names.SHARDS)}{when:%Y%m%d}"
            )
        else:
            yield latest


def _partition_at(partitioning: Partitioning, when: datetime) -> str:
    return when.strftime(_PARTITION_ID_FORMATS[partitioning.unit])


def _latest_partitions(
    partitioning: Partitioning, ids: Collection[str], now: datetime
) -> list[str]:
    """Return the latest partition that has begun, else the first, else those like __NULL__."""
    ordinary = sorted((id_ for id_ in ids if not is_special(id_)), key=partition_order)
    begun = [
        id_
        for id_ in ordinary
        if not partitioning.by_time or id_ <= _partition_at(partitioning, now)
    ]
    return begun[-1:] or ordinary[:1] or sorted(ids)
