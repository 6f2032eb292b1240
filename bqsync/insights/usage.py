"""Who reads and writes each table and column, and with which queries."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cached_property, partial
from heapq import nlargest
from operator import attrgetter

from bqsync.insights import table_names
from bqsync.insights.history.effects import JobEffect
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.normalize import redact
from bqsync.insights.tracing.statements import temp_table_key
from bqsync.insights.tracing.values import EVERY_COLUMN, StoredColumn
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import walk

# Past this many distinct queries, the rarer half is dropped to bound memory.
_QUERIES_KEPT = 20_000
# Jobs are counted by effect, and flushed to tables and columns when this many effects are pending.
_EFFECTS_PENDING = 5_000

_Way = Callable[["AccessCounts"], "JobCount"]
_WAYS: tuple[_Way, ...] = attrgetter("direct"), attrgetter("indirect"), attrgetter("writes")


class UserIndex:
    """Gives each user a bit, since a set of addresses for every column takes too much memory."""

    def __init__(self) -> None:
        self._bits: dict[str, int] = {}

    def bit(self, user: str) -> int:
        if user not in self._bits:
            self._bits[user] = 1 << len(self._bits)
        return self._bits[user]

    def users(self, bits: int) -> list[str]:
        return sorted(user for user, bit in self._bits.items() if bits & bit) if bits else []


@dataclass(slots=True)
class JobCount:
    """A number of jobs, the users who ran them, and the time of the last one."""

    index: UserIndex
    jobs: int = 0
    bits: int = 0
    last: datetime | None = None

    @property
    def users(self) -> list[str]:
        return self.index.users(self.bits)

    def count(self, user: str, time: datetime) -> None:
        self.jobs += 1
        self.bits |= self.index.bit(user)
        self.last = max(self.last or time, time)

    def merge(self, other: "JobCount") -> None:
        self.jobs += other.jobs
        self.bits |= other.bits
        self.last = _latest(self.last, other.last)


class AccessCounts:
    """The reads and writes of a table or column.

    A job that reads it both directly and through a view counts as direct.
    """

    __slots__ = ("direct", "indirect", "writes")

    def __init__(self, index: UserIndex) -> None:
        self.direct, self.indirect, self.writes = JobCount(index), JobCount(index), JobCount(index)

    @property
    def reads(self) -> int:
        return self.direct.jobs + self.indirect.jobs

    @property
    def readers(self) -> list[str]:
        return self.direct.index.users(self.direct.bits | self.indirect.bits)

    @property
    def users(self) -> list[str]:
        return sorted({*self.readers, *self.writes.users})

    @property
    def last_read(self) -> datetime | None:
        return _latest(self.direct.last, self.indirect.last)

    @property
    def last_access(self) -> datetime | None:
        return _latest(self.last_read, self.writes.last)


@dataclass(kw_only=True)
class TableUsage:
    """The usage of one table. Date shards count as one table, and `shards` is their number.

    `days` has the days in UTC on which it was used, if those were asked for.
    """

    name: ObjectName
    kind: Kind
    access: AccessCounts
    jobs_by_user: Counter[str] = field(default_factory=Counter)
    exists: bool = False
    shards: int = 0
    size_bytes: int | None = None
    columns: defaultdict[str, AccessCounts]
    days: defaultdict[date, AccessCounts]

    @cached_property
    def nested(self) -> set[str]:
        """The structs, and the fields in them."""
        fields = {path for path in self.columns if "." in path}
        return fields | {path.partition(".")[0] for path in fields}


@dataclass(kw_only=True)
class QueryUsage:
    """The runs of queries that differ only in literals. `sql` is the text of the first.

    `days` has the runs on each day in UTC, if those were asked for.
    """

    fingerprint: str
    sql: str
    tables: tuple[ObjectName, ...]
    runs: JobCount
    bytes_billed: int = 0
    days: Counter[date] = field(default_factory=Counter)


@dataclass(kw_only=True)
class UserUsage:
    """One user's jobs on the datasets, and the projects that they were billed to."""

    user: str
    last: datetime
    reads: int = 0
    writes: int = 0
    projects: set[str] = field(default_factory=set)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """The usage of some datasets, with tables, users and queries each sorted busiest first."""

    tables: tuple[TableUsage, ...]
    users: tuple[UserUsage, ...]
    queries: tuple[QueryUsage, ...]
    coverage: Coverage
    by_day: bool = False


@dataclass(frozen=True, slots=True)
class _PendingJobs:
    """The jobs that share one effect. `runs` is added to each of `counts` at the next flush.

    `daily` pairs the days of each table with the way in which the jobs use it.
    """

    runs: JobCount
    counts: tuple[JobCount, ...]
    tables: tuple[TableUsage, ...]
    daily: tuple[tuple[defaultdict[date, AccessCounts], _Way], ...]
    reads: bool
    writes: bool


def find_usage(reader: HistoryReader, *, top: int, redacted: bool, by_day: bool) -> Usage:
    """Return the usage of the datasets, with the `top` queries that ran most often."""
    reader.load_datasets(every_table=True)
    builder = UsageBuilder(reader.metadata, reader.datasets, by_day=by_day)
    for job, effect in reader.history():
        builder.add(job, effect)
    reader.finish()
    return builder.result(reader.coverage, top=top, redacted=redacted)


class UsageBuilder:
    """Counts a stream of jobs, in memory that does not grow with their number."""

    def __init__(
        self, metadata: MetadataCache, datasets: Collection[DatasetName], *, by_day: bool = False
    ) -> None:
        self._metadata, self._datasets, self._by_day = metadata, datasets, by_day
        self._tables: dict[ObjectName, TableUsage] = {}
        self._users: dict[str, UserUsage] = {}
        self._queries: dict[str, QueryUsage] = {}
        self._queries_are_exact = True
        self._user_index = UserIndex()
        self._pending: dict[JobEffect, _PendingJobs] = {}
        for dataset in datasets:
            for name in metadata.listed(dataset):
                if not temp_table_key(name):
                    self._add_listed(name)

    def add(self, job: HistoryJob, effect: JobEffect) -> None:
        if (pending := self._pending.get(effect)) is None:
            if len(self._pending) >= _EFFECTS_PENDING:
                self._flush()
            pending = self._pending[effect] = self._start_pending(effect)
        if not (pending.reads or pending.writes):
            return
        pending.runs.count(job.user, job.time)
        for table in pending.tables:
            table.jobs_by_user[job.user] += 1
        for days, way in pending.daily:
            way(days[job.time.date()]).count(job.user, job.time)
        if (user := self._users.get(job.user)) is None:
            user = self._users[job.user] = UserUsage(user=job.user, last=job.time)
        user.reads += pending.reads
        user.writes += pending.writes
        user.last = max(user.last, job.time)
        user.projects.add(job.project)
        if effect.fingerprint:
            self._count_query(job, effect.fingerprint, pending.tables)

    def result(self, coverage: Coverage, *, top: int, redacted: bool = False) -> Usage:
        self._flush()
        if not self._queries_are_exact:
            coverage.warnings.append(
                "there were too many distinct queries to keep, so their counts may be too low; "
                "those of tables and columns are exact"
            )
        queries = self._most_run(top)
        for query in queries if redacted else ():
            query.sql = redact(query.sql)
        return Usage(
            tables=tuple(sorted(self._tables.values(), key=lambda t: (-t.access.reads, t.name))),
            users=tuple(sorted(self._users.values(), key=lambda u: (-u.reads - u.writes, u.user))),
            queries=tuple(queries),
            coverage=coverage,
            by_day=self._by_day,
        )

    def _flush(self) -> None:
        for pending in self._pending.values():
            for count in pending.counts:
                count.merge(pending.runs)
        self._pending.clear()

    def _add_listed(self, name: ObjectName) -> None:
        table = self._table(table_names.shard_group(name))
        table.exists = True
        table.shards += bool(table_names.shard_date(name))
        if (size := (self._metadata.table(name) or {}).get("numBytes")) is not None:
            table.size_bytes = (table.size_bytes or 0) + int(size)

    def _table(self, name: ObjectName) -> TableUsage:
        if name not in self._tables:
            kind = self._metadata.kind(name)
            paths = (".".join(path) for path, _ in walk(self._metadata.fields(name) or ()))
            access = partial(AccessCounts, self._user_index)
            self._tables[name] = TableUsage(
                name=name,
                kind=kind,
                access=access(),
                exists=kind is Kind.ROUTINE,
                columns=defaultdict(access, {path: access() for path in paths}),
                days=defaultdict(access),
            )
        return self._tables[name]

    def _start_pending(self, effect: JobEffect) -> _PendingJobs:
        direct, written = self._in_datasets(effect.direct), self._in_datasets(effect.written)
        indirect = self._in_datasets(effect.indirect) - direct
        read_directly = self._columns(effect.direct_columns)
        read_indirectly = self._columns(effect.indirect_columns)
        uses = [
            (self._table(name), way)
            for names, way in zip((direct, indirect, written), _WAYS, strict=True)
            for name in names
        ]
        counts = [
            *(way(table.access) for table, way in uses),
            *(access.direct for access in read_directly.values()),
            *(a.indirect for key, a in read_indirectly.items() if key not in read_directly),
            *(access.writes for access in self._columns(effect.written_columns).values()),
        ]
        tables = tuple(map(self._table, sorted(direct | indirect | written)))
        runs = JobCount(self._user_index)
        # dbt's staging tables get no row of their own, but whoever writes one uses the dataset.
        writes = bool(written or self._in_datasets(effect.temp_written))
        daily = tuple((table.days, way) for table, way in uses if self._by_day)
        return _PendingJobs(runs, tuple(counts), tables, daily, bool(direct | indirect), writes)

    def _in_datasets(self, names: Iterable[ObjectName]) -> set[ObjectName]:
        return {
            self._metadata.group(each)
            for name in names
            if name.parent in self._datasets and not table_names.is_metadata(name)
            for each in self._metadata.matches(name)
        }

    def _columns(self, columns: Collection[StoredColumn]) -> dict[StoredColumn, AccessCounts]:
        groups = {table: self._in_datasets([table]) for table in {c.table for c in columns}}
        return {
            StoredColumn(name, path): self._table(name).columns[path]
            for column in columns
            for name in groups[column.table]
            for path in list(_columns_used(column.path, self._table(name)))
        }

    def _count_query(self, job: HistoryJob, fingerprint: str, tables: Iterable[TableUsage]) -> None:
        if (query := self._queries.get(fingerprint)) is None:
            if len(self._queries) >= _QUERIES_KEPT:
                self._queries = {q.fingerprint: q for q in self._most_run(_QUERIES_KEPT // 2)}
                self._queries_are_exact = False
            query = QueryUsage(
                fingerprint=fingerprint,
                sql=job.sql,
                tables=tuple(table.name for table in tables),
                runs=JobCount(self._user_index),
            )
            self._queries[fingerprint] = query
        query.runs.count(job.user, job.time)
        query.bytes_billed += job.bytes_billed
        if self._by_day:
            query.days[job.time.date()] += 1

    def _most_run(self, count: int) -> list[QueryUsage]:
        return nlargest(count, self._queries.values(), key=lambda q: (q.runs.jobs, q.bytes_billed))


def _columns_used(path: str, table: TableUsage) -> Iterator[str]:
    """Using a field uses the struct around it, and using a struct uses all of its fields."""
    if path == EVERY_COLUMN:
        yield from table.columns
        return
    if path in table.columns and path not in table.nested:
        yield path
        return
    used = f"{path.lower()}."
    related = [
        known
        for known in table.columns
        if used.startswith(f"{known.lower()}.") or known.lower().startswith(used)
    ]
    yield from related or [path]


def _latest(one: datetime | None, other: datetime | None) -> datetime | None:
    return max(one, other) if one and other else one or other
