"""Which objects feed which, down to their columns."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from bqsync.errors import UsageError
from bqsync.insights import table_names
from bqsync.insights.column_edges import ColumnEdges
from bqsync.insights.edge_queries import EdgeQueries, EdgeQuery, Ends
from bqsync.insights.history.effects import JobEffect, Link, Origin, links_into
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.history.reader import HistoryReader
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.definitions import Definition
from bqsync.insights.tracing.normalize import fingerprint, normalize, redact
from bqsync.insights.tracing.statements import temp_table_key
from bqsync.model.names import DatasetName, ObjectName
from bqsync.model.objects import Kind

_ORIGINS: Mapping[Kind, Origin] = {
    Kind.VIEW: "view",
    Kind.MATERIALIZED_VIEW: "materialized view",
    Kind.ROUTINE: "routine",
}


@dataclass(kw_only=True, slots=True)
class Edge:
    """A flow of data from one object to another, summed over jobs and definitions.

    `procedures` are those whose bodies contain the flow. `queries` are keys of `Lineage.queries`.
    """

    source: ObjectName
    target: ObjectName
    origins: set[Origin] = field(default_factory=set)
    columns: set[tuple[str, str]] = field(default_factory=set)
    procedures: set[ObjectName] = field(default_factory=set)
    queries: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    jobs: int = 0
    last_seen: datetime | None = None

    def merge(self, other: "Edge") -> None:
        self.origins |= other.origins
        self.columns |= other.columns
        self.procedures |= other.procedures
        self.queries |= other.queries
        self.users |= other.users
        self.jobs += other.jobs
        self.last_seen = max(filter(None, (self.last_seen, other.last_seen)), default=None)


@dataclass(frozen=True)
class Lineage:
    """A graph of edges. `groups` maps each object to its display name, which shards share.

    `queries` holds the edges' SQL by fingerprint.
    """

    edges: tuple[Edge, ...]
    kinds: Mapping[ObjectName, Kind]
    groups: Mapping[ObjectName, ObjectName]
    coverage: Coverage
    queries: Mapping[str, EdgeQuery]

    def around(
        self, *, upstream_of: Iterable[ObjectName], downstream_of: Iterable[ObjectName]
    ) -> "Lineage":
        """Keep the edges on any path to `upstream_of`, or on any path from `downstream_of`."""
        ends = [(self.groups[edge.source], self.groups[edge.target]) for edge in self.edges]
        above = _reachable(upstream_of, self.groups, [(t, s) for s, t in ends])
        below = _reachable(downstream_of, self.groups, ends)
        kept = tuple(
            edge
            for edge, (source, target) in zip(self.edges, ends, strict=True)
            if target in above or source in below
        )
        names = _endpoints(kept)
        kinds, groups = {n: self.kinds[n] for n in names}, {n: self.groups[n] for n in names}
        queries = {key: self.queries[key] for edge in kept for key in sorted(edge.queries)}
        return Lineage(kept, kinds, groups, self.coverage, queries)

    def redacted(self) -> "Lineage":
        """Hide the literals and comments in the queries."""
        queries = {key: each._replace(sql=redact(each.sql)) for key, each in self.queries.items()}
        return replace(self, queries=queries)

    def grouped(self) -> "Lineage":
        """Merge the date shards of each table into one object."""
        merged: dict[Ends, Edge] = {}
        for edge in self.edges:
            source, target = self.groups[edge.source], self.groups[edge.target]
            merged.setdefault((source, target), Edge(source=source, target=target)).merge(edge)
        kinds = {self.groups[name]: kind for name, kind in self.kinds.items()}
        edges = tuple(merged[key] for key in sorted(merged))
        return replace(self, edges=edges, kinds=kinds, groups={n: n for n in kinds})


def find_lineage(reader: HistoryReader, *, upstream: str | None, downstream: str | None) -> Lineage:
    """Return the lineage of the datasets, or only what feeds `upstream` and `downstream` feeds.

    Raises UsageError if one of those two is neither an object nor a name in the history.
    """
    given = [_parse_object(text, reader.datasets) for text in (upstream, downstream)]
    reader.load_datasets(every_table=False)
    if downstream or not upstream:
        reader.load_dependants()
    starts = [reader.metadata.stored_name(name) if name else None for name in given]
    absent = [name for name in starts if name and not reader.metadata.exists(name)]
    builder = LineageBuilder(reader.metadata)
    for job, effect in reader.history():
        builder.add(job, effect)
    whole = builder.result(reader.finish(), reader.coverage)
    if not any(starts):
        inside = [name for name in whole.groups if name.parent in reader.datasets]
        return whole.around(upstream_of=inside, downstream_of=inside)
    for name in absent:
        if not any(_refers_to(name, seen) for seen in whole.groups):
            raise UsageError(f"{name} was not found; check its spelling and letter case")
    above, below = ([n for n in whole.groups if _refers_to(start, n)] for start in starts)
    return whole.around(upstream_of=above, downstream_of=below)


class LineageBuilder:
    """Collects edges from a stream of jobs, and then from definitions."""

    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._edges: dict[Ends, Edge] = {}
        self._queries = EdgeQueries()
        self._columns = ColumnEdges(metadata)

    def add(self, job: HistoryJob, effect: JobEffect) -> None:
        for link in effect.links:
            edge = self._edge(link)
            edge.jobs += 1
            edge.users.add(job.user)
            edge.last_seen = max(edge.last_seen or job.time, job.time)
        self._queries.add(job, effect)
        self._columns.add(job, effect)

    def result(self, definitions: Iterable[Definition], coverage: Coverage) -> Lineage:
        queries = self._queries.latest()
        for ends, columns in self._columns.result(coverage).items():
            if edge := self._edges.get(ends):
                edge.columns |= columns
        for ends, runs in self._queries.by_edge.items():
            self._edges[ends].queries.update(runs)
        for definition in definitions:
            key = fingerprint(normalize(definition.sql), [definition.name])
            for edge in self._define(definition):
                edge.queries.add(key)
                queries[key] = EdgeQuery(definition.sql, None)
        for source, target in self._metadata.origins():
            # A copied snapshot's base was a staging table.
            if not table_names.is_own(source):
                edge = self._edges.setdefault((source, target), Edge(source=source, target=target))
                edge.origins.add("files" if source.is_bucket else "snapshot")
        edges = tuple(self._edges[key] for key in sorted(self._edges))
        names = _endpoints(edges)
        kinds = {name: self._metadata.kind(name) for name in names}
        groups = {name: self._metadata.group(name, names) for name in names}
        return Lineage(edges, kinds, groups, coverage, queries)

    def _define(self, definition: Definition) -> Iterator[Edge]:
        """Add a definition's edges, and yield them."""
        for link in _links_of(definition):
            edge = self._edge(link)
            edge.columns |= link.columns
            if link.target != definition.name:
                edge.procedures.add(definition.name)
            yield edge

    def _edge(self, link: Link) -> Edge:
        key = link.source, link.target
        if (edge := self._edges.get(key)) is None:
            edge = self._edges[key] = Edge(source=link.source, target=link.target)
        edge.origins |= link.origins
        return edge


def _links_of(definition: Definition) -> Iterator[Link]:
    name, row = definition.name, definition.row
    if not definition.steps:
        origin = _ORIGINS[definition.kind]
        yield from links_into(name, definition.needs, row, origin, definition.guessed)
    for step in definition.steps:
        if step.target and not temp_table_key(step.target):
            yield from links_into(step.target, step.upstream, step.row, "routine", step.guessed)
        else:
            yield from links_into(name, step.reads, row, "routine")


def _parse_object(text: str | None, datasets: Collection[DatasetName]) -> ObjectName | None:
    """The project may be left out if the datasets share one, and the dataset if there is one."""
    prefixes = {each.project if "." in (text or "") else str(each) for each in datasets}
    if text and len(prefixes) == 1 and text.count(".") < 2 and ":" not in text:
        text = f"{prefixes.pop()}.{text}"
    return None if text is None else ObjectName.parse(text)


def _refers_to(start: ObjectName | None, name: ObjectName) -> bool:
    if start is None:
        return False
    is_covered = table_names.covers(start, name) or table_names.covers(name, start)
    return is_covered or table_names.shard_group(start) == table_names.shard_group(name)


def _endpoints(edges: Iterable[Edge]) -> list[ObjectName]:
    return sorted({name for edge in edges for name in (edge.source, edge.target)})


def _reachable(
    starts: Iterable[ObjectName],
    groups: Mapping[ObjectName, ObjectName],
    steps: Iterable[tuple[ObjectName, ObjectName]],
) -> set[ObjectName]:
    onward: defaultdict[ObjectName, set[ObjectName]] = defaultdict(set)
    for here, there in steps:
        onward[here].add(there)
    reached = {groups[name] for name in starts}
    pending = list(reached)
    while pending:
        new = onward[pending.pop()] - reached
        reached |= new
        pending += new
    return reached
