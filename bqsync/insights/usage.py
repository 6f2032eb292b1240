"""Who reads and writes each table and column, and with which queries."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from heapq import nlargest
from weakref import WeakKeyDictionary

from bqsync.insights import naming
from bqsync.insights.catalog import Catalog
from bqsync.insights.effects import Effect
from bqsync.insights.events import Job
from bqsync.insights.shapes import redact
from bqsync.insights.tracing import scratch_key
from bqsync.insights.values import EVERY_COLUMN, Column
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import walk

# Past this many distinct queries the rarer half is forgotten, to bound the memory of a fold.
_QUERIES_KEPT = 20_000


@dataclass(slots=True, eq=False)
class Tally:
    """Jobs of one sort, counted by user."""

    users: dict[str, int] = field(default_factory=dict)
    last: datetime | None = None

    @property
    def jobs(self) -> int:
        return sum(self.users.values())


@dataclass(kw_only=True)
class Access:
    """A job that reads something both directly and through a view counts as direct."""

    direct: Tally = field(default_factory=Tally)
    indirect: Tally = field(default_factory=Tally)
    writes: Tally = field(default_factory=Tally)

    @property
    def reads(self) -> int:
        return self.direct.jobs + self.indirect.jobs

    @property
    def readers(self) -> Counter[str]:
        return Counter(self.direct.users) + Counter(self.indirect.users)

    @property
    def users(self) -> list[str]:
        """The busiest come first."""
        counts = self.readers + Counter(self.writes.users)
        return sorted(counts, key=lambda user: (-counts[user], user))

    @property
    def last_read(self) -> datetime | None:
        return max(filter(None, (self.direct.last, self.indirect.last)), default=None)

    @property
    def last_access(self) -> datetime | None:
        return max(filter(None, (self.last_read, self.writes.last)), default=None)


@dataclass(kw_only=True)
class TableUsage(Access):
    """The date shards of a table count as one. `shards` is 0 for any other table."""

    name: ObjectName
    kind: Kind
    exists: bool = False
    shards: int = 0
    size_bytes: int | None = None
    columns: defaultdict[str, Access]

    @cached_property
    def nested(self) -> set[str]:
        """The structs, and the fields in them."""
        fields = {path for path in self.columns if "." in path}
        return fields | {path.partition(".")[0] for path in fields}


@dataclass(kw_only=True)
class QueryUsage:
    """`sql` is the full text of the first run that was seen."""

    fingerprint: str
    sql: str
    tables: tuple[ObjectName, ...]
    runs: Tally = field(default_factory=Tally)
    bytes_billed: int = 0


@dataclass(kw_only=True)
class UserUsage:
    user: str
    last: datetime
    reads: int = 0
    writes: int = 0
    projects: set[str] = field(default_factory=set)


@dataclass(frozen=True, kw_only=True)
class Usage:
    """`queries_are_exact` is False if there were too many distinct ones to count them all."""

    tables: tuple[TableUsage, ...]
    users: tuple[UserUsage, ...]
    queries: tuple[QueryUsage, ...]
    queries_are_exact: bool


@dataclass(frozen=True, slots=True)
class _Targets:
    """Where the jobs of one effect are counted."""

    tallies: tuple[Tally, ...]
    tables: tuple[ObjectName, ...]
    reads: bool
    writes: bool


class UsageFold:
    def __init__(self, catalog: Catalog, datasets: Collection[DatasetName]) -> None:
        self._catalog, self._datasets = catalog, datasets
        self._tables: dict[ObjectName, TableUsage] = {}
        self._users: dict[str, UserUsage] = {}
        self._queries: dict[str, QueryUsage] = {}
        self._queries_are_exact = True
        self._targets: WeakKeyDictionary[Effect, _Targets] = WeakKeyDictionary()
        for dataset in datasets:
            for name in catalog.listed(dataset):
                if not scratch_key(name):
                    self._add_listed(name)

    def add(self, job: Job, effect: Effect) -> None:
        if (targets := self._targets.get(effect)) is None:
            targets = self._targets[effect] = self._aim(effect)
        if not targets.tables:
            return
        _count(job, targets.tallies)
        if (user := self._users.get(job.user)) is None:
            user = self._users[job.user] = UserUsage(user=job.user, last=job.time)
        user.reads += targets.reads
        user.writes += targets.writes
        user.last = max(user.last, job.time)
        user.projects.add(job.project)
        if effect.fingerprint:
            self._count_query(job, effect.fingerprint, targets.tables)

    def result(self, *, top: int, redacted: bool = False) -> Usage:
        queries = self._most_run(top)
        for query in queries if redacted else ():
            query.sql = redact(query.sql)
        return Usage(
            tables=tuple(sorted(self._tables.values(), key=lambda t: (-t.reads, t.name))),
            users=tuple(sorted(self._users.values(), key=lambda u: (-u.reads - u.writes, u.user))),
            queries=tuple(queries),
            queries_are_exact=self._queries_are_exact,
        )

    def _add_listed(self, name: ObjectName) -> None:
        table = self._table(naming.family(name))
        table.exists = True
        table.shards += bool(naming.shard_date(name))
        if (size := (self._catalog.table(name) or {}).get("numBytes")) is not None:
            table.size_bytes = (table.size_bytes or 0) + int(size)

    def _table(self, name: ObjectName) -> TableUsage:
        if name not in self._tables:
            kind = self._catalog.kind(name)
            paths = (".".join(path) for path, _ in walk(self._catalog.fields(name) or ()))
            columns = defaultdict(Access, {path: Access() for path in paths})
            exists = kind is Kind.ROUTINE
            self._tables[name] = TableUsage(name=name, kind=kind, exists=exists, columns=columns)
        return self._tables[name]

    def _aim(self, effect: Effect) -> _Targets:
        direct, written = self._in_focus(effect.direct), self._in_focus(effect.written)
        indirect = self._in_focus(effect.indirect) - direct
        read_directly = self._columns(effect.direct_columns)
        read_indirectly = self._columns(effect.indirect_columns)
        tallies = [
            *(self._table(name).direct for name in direct),
            *(self._table(name).indirect for name in indirect),
            *(self._table(name).writes for name in written),
            *(access.direct for access in read_directly.values()),
            *(a.indirect for key, a in read_indirectly.items() if key not in read_directly),
            *(access.writes for access in self._columns(effect.written_columns).values()),
        ]
        tables = tuple(sorted(direct | indirect | written))
        return _Targets(tuple(tallies), tables, bool(direct | indirect), bool(written))

    def _in_focus(self, names: Iterable[ObjectName]) -> set[ObjectName]:
        return {
            naming.family(each)
            for name in names
            if name.parent in self._datasets and not naming.is_metadata(name)
            for each in self._catalog.matches(name)
        }

    def _columns(self, columns: Collection[Column]) -> dict[Column, Access]:
        families = {table: self._in_focus([table]) for table in {c.table for c in columns}}
        return {
            Column(name, path): self._table(name).columns[path]
            for column in columns
            for name in families[column.table]
            for path in list(_touched(column.path, self._table(name)))
        }

    def _count_query(self, job: Job, fingerprint: str, tables: tuple[ObjectName, ...]) -> None:
        if (query := self._queries.get(fingerprint)) is None:
            if len(self._queries) >= _QUERIES_KEPT:
                self._queries = {q.fingerprint: q for q in self._most_run(_QUERIES_KEPT // 2)}
                self._queries_are_exact = False
            query = QueryUsage(fingerprint=fingerprint, sql=job.sql, tables=tables)
            self._queries[fingerprint] = query
        _count(job, [query.runs])
        query.bytes_billed += job.bytes_billed

    def _most_run(self, count: int) -> list[QueryUsage]:
        return nlargest(count, self._queries.values(), key=lambda q: (q.runs.jobs, q.bytes_billed))


def _count(job: Job, tallies: Iterable[Tally]) -> None:
    # Interned, so that thousands of tallies share one copy of each address.
    user, time = sys.intern(job.user), job.time
    for tally in tallies:
        tally.users[user] = tally.users.get(user, 0) + 1
        if tally.last is None or time > tally.last:
            tally.last = time


def _touched(path: str, table: TableUsage) -> Iterator[str]:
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
