"""List the tables to scan, price their samples, and count each column's values in BigQuery."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

from bqsync.config.settings import Settings
from bqsync.errors import PreflightError, ServiceError, UsageError
from bqsync.insights import table_names
from bqsync.insights.personal import patterns
from bqsync.insights.personal.judgement import Counts, by_name, by_values
from bqsync.insights.queries import explain
from bqsync.model.actions import Query
from bqsync.model.names import DatasetName, ObjectName, Pair
from bqsync.model.objects import Kind, Object, key_of
from bqsync.model.ordering import batches
from bqsync.model.partitioning import Shard
from bqsync.model.plan import Cost, Prices, billed
from bqsync.model.scan import UNKNOWN, ColumnFinding, ScanResult
from bqsync.model.schema import Fields, Json, Path, policy_tag
from bqsync.session.scheduler import Task, Work
from bqsync.session.session import BaseSession
from bqsync.sql.expressions import ROW, member, uncollated
from bqsync.sql.masks import RULE_MARKER
from bqsync.sql.partitions import partition_filter
from bqsync.sql.templates import render

SAMPLE_ROWS = 10_000
# Of a larger table, only some blocks are read and billed.
_SAMPLE_BYTES = 2**30
_LONGEST_VALUE = 20_000
_COLUMNS_PER_QUERY = 2_000
# No personal value that a scan knows has one of these types.
_NOT_READ = ("BOOLEAN", "TIME", "INTERVAL", "RANGE", "GEOGRAPHY")
_STORED = (Kind.TABLE, Kind.SNAPSHOT)


@dataclass(frozen=True)
class _Leaf:
    """A column or field that is no record. `value` reads it once the `arrays` are unnested."""

    path: Path
    field: Json
    value: str
    arrays: tuple[tuple[str, str], ...]


@dataclass
class _Sample:
    """One query over some of a table's columns, and what came of it.

    It is `whole` if it reads every row, and `filtered` if a row policy hid some.
    """

    table: Object
    leaves: Sequence[_Leaf]
    query: Query | None = None
    estimate: int = 0
    whole: bool = False
    filtered: bool = False
    problem: str | None = None
    rows: Sequence[Json] = ()


def parse_sources(texts: Sequence[str]) -> list[DatasetName | ObjectName]:
    """Read datasets and tables. A pair stands for its source. Raises UsageError."""
    if not texts:
        raise UsageError("nothing to scan; give datasets, pairs or a --target")
    return [*dict.fromkeys(map(_source, [texts] if isinstance(texts, str) else texts))]


def _source(text: str) -> DatasetName | ObjectName:
    if "=" in text or "*" in text:
        return Pair.parse(text if "=" in text else f"{text}={text}_copy", pattern=True).source
    try:
        return DatasetName.parse(text)
    except UsageError:
        try:
            return ObjectName.parse(text)
        except UsageError:
            raise UsageError(f"{text!r} is not project.dataset, a table or a pair") from None


class Scanner:
    """Scans some datasets. Raises PreflightError if one of them cannot be listed."""

    def __init__(self, session: BaseSession, settings: Settings) -> None:
        self._session, self._settings = session, settings
        self._catalog = session.connection.catalog
        self._prices = Prices(settings.price_per_tib, 0)
        self._datasets: dict[DatasetName, Json] = {}
        self._failures: list[str] = []

    def run(
        self,
        sources: Sequence[DatasetName | ObjectName],
        on_estimate: Callable[[Cost], None],
        *,
        dry_run: bool,
    ) -> ScanResult:
        tables = self._read([*dict.fromkeys(n for s in sources for n in self._names(s))])
        series = _series(tables)
        samples = [[s for table in _chosen(group) for s in _samples(table)] for group in series]
        # Tables come first, so that a view is what a low cap leaves out.
        queue = sorted(
            (s for each in samples for s in each), key=lambda s: s.table.kind not in _STORED
        )
        self._run_all([partial(self._price, sample) for sample in queue])
        queue = [sample for sample in queue if sample.query]
        size = sum(billed(sample.estimate) for sample in queue)
        estimate = Cost(len(queue), size, size, 0, self._prices.dollars(billed=size, moved=0))
        on_estimate(estimate)
        if dry_run:
            return ScanResult(
                columns=(), estimate=estimate, cost=Cost(), failures=(*self._failures,)
            )
        for sample, error in zip(
            queue, self._run_all([partial(self._count, s) for s in queue]), strict=True
        ):
            sample.problem = sample.problem or (str(error) if error else None)
        found = (_findings(group, each) for group, each in zip(series, samples, strict=True))
        return ScanResult(
            columns=tuple(sorted((f for each in found for f in each), key=lambda f: f.table)),
            estimate=estimate,
            cost=self._session.budget.cost(self._prices),
            failures=tuple(self._failures),
            tables=tuple(tables),
            ignore_case={n: bool(d.get("isCaseInsensitive")) for n, d in self._datasets.items()},
        )

    def _run_all(self, works: Sequence[Callable[[], Work[None] | None]]) -> list[object]:
        tasks = [Task(id=str(at), work=work, rank=at) for at, work in enumerate(works)]
        endings = self._session.scheduler.run(tasks)
        return [endings[task.id] for task in tasks]

    def _names(self, source: DatasetName | ObjectName) -> Iterator[ObjectName]:
        try:
            for dataset in self._expanded(source):
                if isinstance(source, ObjectName):
                    yield source
                    continue
                for entry in self._catalog.tables(dataset):
                    name = dataset.child(entry["tableReference"]["tableId"])
                    kind = Kind.of_table(entry.get("type", ""))
                    if self._settings.in_scope(kind, name) and not table_names.is_own(name):
                        yield name
        except ServiceError as error:
            raise PreflightError(explain(source, error, "bigquery.tables.list")) from error

    def _expanded(self, source: DatasetName | ObjectName) -> list[DatasetName]:
        given = source.parent if isinstance(source, ObjectName) else source
        names = [given]
        if "*" in given.dataset:
            listed = self._catalog.datasets(given.project)
            wanted = (self._settings.src_location or "").lower()
            names = [
                name
                for entry in listed
                if fnmatchcase(
                    (name := DatasetName.of(entry["datasetReference"])).dataset, given.dataset
                )
                if not self._settings.excludes_dataset(name)
                if wanted in ("", entry.get("location", "").lower())
            ]
        found = {name: self._catalog.dataset(name) for name in names}
        if not (found and all(found.values())):
            raise PreflightError(f"{given} does not exist; check its spelling and letter case")
        self._datasets |= {name: resource for name, resource in found.items() if resource}
        return names

    def _read(self, names: Sequence[ObjectName]) -> list[Object]:
        found: dict[ObjectName, Json | None] = {}

        def read(name: ObjectName) -> None:
            found[name] = self._catalog.table(name)

        tables = []
        for name, error in zip(
            names, self._run_all([partial(read, n) for n in names]), strict=True
        ):
            if resource := found.get(name):
                tables.append(Object(name, Kind.of_table(resource.get("type", "")), resource))
                if tables[-1].kind is not Kind.TABLE and not tables[-1].fields:
                    self._failures.append(f"{name}: its columns are unknown, as it has no schema")
            else:
                self._failures.append(f"{name}: its columns are unknown: {error or 'not found'}")
        return tables

    def _price(self, sample: _Sample) -> None:
        table = sample.table
        size = int(table.resource.get("numBytes") or 0) if table.kind in _STORED else 0
        # BigQuery samples no blocks of a table with row policies.
        for part in (_SAMPLE_BYTES / size, 1.0) if size > _SAMPLE_BYTES else (1.0,):
            rows = int(table.resource.get("numRows") or 0) * part
            query = self._query(sample, part, min(SAMPLE_ROWS / (rows or 1), 1))
            try:
                measured = self._session.jobs.dry_run(table.name.parent, query)
            except ServiceError as error:
                sample.problem = str(error)
                continue
            sample.query, sample.problem = query, None
            sample.whole = part == 1 and rows <= SAMPLE_ROWS and table.kind in _STORED
            sample.estimate = measured.figure("query", "totalBytesProcessed") or int(size * part)
            return

    def _query(self, sample: _Sample, part: float, share: float) -> Query:
        table, dataset = sample.table, self._datasets[sample.table.name.parent]
        groups: dict[tuple[tuple[str, str], ...], dict[int, str]] = defaultdict(dict)
        for number, leaf in enumerate(sample.leaves):
            groups[leaf.arrays][number] = _as_text(leaf)
        sql = render(
            "scan",
            table=table.name,
            row=ROW,
            columns=dict.fromkeys(member(ROW, leaf.path[0]) for leaf in sample.leaves),
            percent=max(100 * part, 0.000001) if part < 1 else None,
            condition=partition_filter(table.partitioning, None),
            share=share,
            limit=2 * SAMPLE_ROWS,
            groups=[([*each], [*each.values()], arrays) for arrays, each in groups.items()],
            longest=_LONGEST_VALUE,
            this_year=self._session.now().year,
            year=patterns.YEAR,
            run=patterns.RUN,
            account=patterns.ACCOUNT,
            tests=patterns.TESTS,
            # The error of a view or a file can quote a value, so it is withheld.
            marker="" if table.kind in _STORED else RULE_MARKER,
        )
        default_key = key_of(dataset, "defaultEncryptionConfiguration")
        return Query(sql, dataset["location"], self._settings.source_query_key, default_key)

    def _count(self, sample: _Sample) -> Work[None]:
        assert sample.query
        step = f"scan {sample.table.name} {'.'.join(sample.leaves[0].path)}"
        result = yield from self._session.jobs.read(
            step, sample.table.name.parent, sample.query, sample.estimate
        )
        sample.rows, sample.problem = result.rows, result.problem
        sample.filtered = result.row_filtered


def _leaves(
    fields: Fields, parent: Path = (), record: str = ROW, arrays: tuple[tuple[str, str], ...] = ()
) -> Iterator[_Leaf]:
    for field in fields:
        path, value, inside = (*parent, field["name"]), member(record, field["name"]), arrays
        if field["mode"] == "REPEATED":
            alias = f"_bqsync_{len(arrays)}"
            value, inside = alias, (*arrays, (value, alias))
        if field["type"] == "RECORD":
            yield from _leaves(field.get("fields", ()), path, value, inside)
        else:
            yield _Leaf(path, field, value, inside)


def _as_text(leaf: _Leaf) -> str:
    match leaf.field["type"]:
        case "STRING":
            return uncollated(leaf.value, leaf.field)
        case "JSON":
            return f"TO_JSON_STRING({leaf.value})"
        case "TIMESTAMP":
            return f"STRING({leaf.value}, 'UTC')"
        case _:
            return f"SAFE_CAST({leaf.value} AS STRING)"


def _samples(table: Object) -> Iterator[_Sample]:
    """Columns with a policy tag get a query of their own, as the caller may not read them."""
    leaves = [*_leaves(table.fields)]
    tagged = {leaf.path[0] for leaf in leaves if policy_tag(leaf.field)}
    read = [leaf for leaf in leaves if leaf.field["type"] not in _NOT_READ]
    for is_tagged in (False, True):
        chosen = [leaf for leaf in read if (leaf.path[0] in tagged) == is_tagged]
        yield from (_Sample(table, batch) for batch in batches(chosen, _COLUMNS_PER_QUERY))


def _series(tables: Sequence[Object]) -> list[list[Object]]:
    """Group the shards of a series that have the same columns. Any other table stands alone."""
    groups: dict[object, list[Object]] = defaultdict(list)
    for table in sorted(tables, key=lambda table: table.name):
        shard = Shard.of(table.name.name)
        key = shard and (table.name.parent, shard.prefix, table.kind, repr(table.fields))
        groups[key or table.name].append(table)
    return [*groups.values()]


def _chosen(shards: Sequence[Object]) -> list[Object]:
    """Return the last, the middle and the first of the shards that have rows."""
    filled = [shard for shard in shards if int(shard.resource.get("numRows") or 0)] or shards
    return [filled[at] for at in sorted({len(filled) - 1, len(filled) // 2, 0}, reverse=True)]


def _findings(shards: Sequence[Object], samples: Sequence[_Sample]) -> Iterator[ColumnFinding]:
    seen: dict[Path, list[ColumnFinding]] = defaultdict(list)
    for sample in samples:
        rows = {row["n"]: row for row in sample.rows}
        for number, leaf in enumerate(sample.leaves):
            seen[leaf.path].append(_finding(sample, leaf, _counts(rows.get(number))))
    for leaf in _leaves(shards[-1].fields):
        each = seen[leaf.path] or [_finding(_Sample(shards[-1], (), whole=True), leaf, Counts())]
        worst = max(each, key=lambda f: (f.is_personal, f.kind == UNKNOWN, f.sampled))
        for shard in shards:
            other = () if shard.name == worst.table else (f"as in {worst.table.name}",)
            yield replace(worst, table=shard.name, evidence=(*worst.evidence, *other))


def _counts(row: Json | None) -> Counts:
    if row is None:
        return Counts()
    passed = {test: int(row[f"is_{test}"]) for test in patterns.TESTS}
    return Counts(int(row["total"]), int(row["different"]), int(row["years"]), passed)


def _finding(sample: _Sample, leaf: _Leaf, counts: Counts) -> ColumnFinding:
    table, unread = sample.table, sample.problem
    if sample.filtered:
        unread = "a row policy may hide rows from the caller"
    elif not (unread or counts.total or sample.whole) and table.kind in _STORED:
        unread = "the sample held none of them"
    if counts.total:
        judged = by_values(table.name.name, leaf.path, leaf.field, counts)
    else:
        judged = by_name(leaf.path, leaf.field)
    tag = policy_tag(leaf.field)
    evidence = [
        *([judged.evidence] if judged else ()),
        *([f"it has the policy tag {tag}"] if tag else ()),
        *([f"its values are unknown: {unread}"] if unread else ()),
    ]
    nothing = (
        f"nothing found in {counts.total:,} values" if sample.leaves else "its type holds none"
    )
    return ColumnFinding(
        table=table.name,
        path=leaf.path,
        kind=judged.kind if judged else "tagged" if tag else UNKNOWN if unread else None,
        embedded=bool(judged and judged.embedded),
        share=judged.share if judged else None,
        sampled=counts.total,
        evidence=tuple(evidence or [nothing]),
        unread=unread,
    )
