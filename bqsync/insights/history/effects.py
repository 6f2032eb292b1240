"""Work out what each job read and wrote. Queries that differ only in literals are traced once."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeVar

from bqsync.insights import table_names
from bqsync.insights.history.jobs import Coverage, HistoryJob
from bqsync.insights.history.script_variables import ScriptVariables
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.alterations import Alteration
from bqsync.insights.tracing.definitions import Definitions
from bqsync.insights.tracing.normalize import fingerprint, names_in, normalize, quick_digest, redact
from bqsync.insights.tracing.scripts import Trace, trace
from bqsync.insights.tracing.statements import Flow, QueryContext, TempTable, temp_table_key
from bqsync.insights.tracing.values import EVERY_COLUMN, StoredColumn, TracedValue, any_of
from bqsync.insights.tracing.variables import is_variable
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind

# These bound memory. The least recently used entry is dropped first.
_EFFECTS_KEPT = 10_000
_TEMP_TABLES_KEPT = 10_000
_LONGEST_CHAIN = 50

# For jobs whose dialect is not known, as in the audit log.
_LEGACY_TABLE = re.compile(
    r"\b(?:(?:FROM|JOIN)\s+|(?:TABLE_DATE_RANGE\w*|FLATTEN)\s*\(\s*)\[[A-Za-z_][\w:?-]*\.",
    re.IGNORECASE,
)
_CALL = re.compile(r"\bCALL\b", re.IGNORECASE)

_Item = TypeVar("_Item")
# Where a link was found: a job's SQL, a job's referenced tables, or a definition.
Origin = Literal["sql", "job", "view", "materialized view", "routine", "files", "snapshot"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Link:
    """A flow of data that one statement shows. `columns` are (source, target) column pairs."""

    source: ObjectName
    target: ObjectName
    origins: frozenset[Origin]
    columns: frozenset[tuple[str, str]]

    def also_from(self, origin: Origin) -> Self:
        return replace(self, origins=self.origins | {origin})


def links_into(
    target: ObjectName,
    sources: Iterable[ObjectName],
    row: TracedValue,
    origin: Origin,
    guessed: frozenset[StoredColumn] = frozenset(),
) -> Iterator[Link]:
    columns: defaultdict[ObjectName, set[tuple[str, str]]] = defaultdict(set)
    for name, inputs in row.columns():
        for table, path in inputs - guessed:
            columns[table].add((path, name))
    for source in sources:
        if source != target and not (table_names.is_own(source) or table_names.is_own(target)):
            yield Link(
                source=source,
                target=target,
                origins=frozenset([origin]),
                columns=frozenset(columns[source]),
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class JobEffect:
    """The objects and columns that a job read and wrote.

    `direct` is what the job names, and `indirect` what it reaches through views and routines.
    `temp_written` and `temp_read` are the temporary tables that it wrote and looked for.
    `unresolved` are the tables that it names without a dataset, and that were not found.
    `is_partial` means that its SQL was parsed, but some columns could not be traced.
    `words` are the names in its SQL and in that of its `inputs`, in lower case. Those are the
    temporary tables and variables that it read, each with the job that filled it.
    """

    fingerprint: str | None = None
    direct: frozenset[ObjectName] = frozenset()
    indirect: frozenset[ObjectName] = frozenset()
    written: frozenset[ObjectName] = frozenset()
    direct_columns: frozenset[StoredColumn] = frozenset()
    indirect_columns: frozenset[StoredColumn] = frozenset()
    written_columns: frozenset[StoredColumn] = frozenset()
    links: tuple[Link, ...] = ()
    temp_written: Mapping[ObjectName, TempTable] = field(default_factory=dict)
    temp_read: tuple[ObjectName, ...] = ()
    inputs: Mapping[ObjectName, "_Input"] = field(default_factory=dict)
    words: frozenset[str] = frozenset()
    alterations: tuple[tuple[ObjectName, Alteration], ...] = ()
    unresolved: tuple[str, ...] = ()
    is_parsed: bool = True
    is_partial: bool = False


_NO_EFFECT = JobEffect()


@dataclass(frozen=True, slots=True)
class _Input:
    """A temporary table or variable, and the job that filled it. `depth` counts the jobs before.

    The job is kept so that it can be traced again with other schemas.
    """

    table: TempTable
    words: frozenset[str]
    filled_by: tuple[HistoryJob, JobEffect] | None = None
    depth: int = 0


def trace_again(
    job: HistoryJob, effect: JobEffect, metadata: MetadataCache, definitions: Definitions
) -> JobEffect:
    """Return the job's effect under other schemas, through the jobs that filled its inputs."""
    coverage = Coverage(source="", projects=(), regions=None, since=job.time, until=job.time)
    analyzer = JobAnalyzer(metadata, definitions, coverage)
    done: dict[JobEffect, JobEffect] = {}

    def again(job: HistoryJob, effect: JobEffect) -> JobEffect:
        if effect not in done:
            inputs = dict(effect.inputs)
            for name, each in effect.inputs.items():
                if each.filled_by and (table := again(*each.filled_by).temp_written.get(name)):
                    inputs[name] = replace(each, table=table)
            done[effect] = analyzer.effect_with(job, inputs)
        return done[effect]

    return again(job, effect)


class JobAnalyzer:
    """Finds each job's effect. Jobs must come in order, as they share temporary tables."""

    def __init__(
        self, metadata: MetadataCache, definitions: Definitions, coverage: Coverage
    ) -> None:
        self._metadata, self._definitions, self._coverage = metadata, definitions, coverage
        self._effects: OrderedDict[Hashable, JobEffect] = OrderedDict()
        self._fingerprints: OrderedDict[Hashable, str] = OrderedDict()
        self._temp_tables: OrderedDict[Hashable, _Input] = OrderedDict()
        self._variables = ScriptVariables(self._trace_script)

    def analyze(self, jobs: Iterable[HistoryJob]) -> Iterator[tuple[HistoryJob, JobEffect]]:
        for job in self._variables.scripts_first(jobs):
            if job.is_script or job.has_failed:
                self._coverage.failed_jobs += not job.is_script
                calls = job.is_script and _CALL.search(job.sql)
                yield job, self._effect(job) if calls else _NO_EFFECT
                continue
            effect = self._effect(job)
            for name, table in effect.temp_written.items():
                if name.dataset or job.script:
                    filled = _filled(table, job, effect)
                    cache(self._temp_tables, temp_slot(job, name), filled, _TEMP_TABLES_KEPT)
            self._coverage.jobs += 1
            if not job.is_second_source:
                self._coverage.earliest_job = min(self._coverage.earliest_job or job.time, job.time)
            if job.sql:
                self._coverage.queries += 1
                self._coverage.truncated_queries += job.is_truncated
                self._coverage.unparsed_queries += not effect.is_parsed
                self._coverage.partly_parsed_queries += effect.is_partial
            yield job, effect

    def _effect(self, job: HistoryJob) -> JobEffect:
        digest = quick_digest(job.sql)
        if (exact := self._fingerprints.get(digest)) is None:
            text = normalize(job.sql)
            # A pivot's literals name its columns, so such a query shares no trace.
            exact = "" if " PIVOT (" in text.upper() else fingerprint(text)
        cache(self._fingerprints, digest, exact, _EFFECTS_KEPT)
        context = job.project, job.default_dataset, job.destination, job.referenced, job.fields
        key = exact or fingerprint(job.sql), job.is_script, job.is_truncated, job.is_legacy, context
        effect = self._cached(key, job, {})
        slots = ((name, temp_slot(job, name)) for name in effect.temp_read)
        inputs = {name: self._temp_tables[s] for name, s in slots if s in self._temp_tables}
        if job.parent and any(map(is_variable, effect.temp_read)):
            variables, words = self._variables.of(job)
            inputs |= {name: _Input(table, words) for name, table in variables.items()}
        if inputs:
            tables = ((name, each.table) for name, each in inputs.items())
            return self._cached((key, *tables), job, inputs)
        return effect

    def _cached(
        self, key: Hashable, job: HistoryJob, inputs: Mapping[ObjectName, _Input]
    ) -> JobEffect:
        if (effect := self._effects.get(key)) is None:
            effect = self._calls(job) if job.is_script else self.effect_with(job, inputs)
        cache(self._effects, key, effect, _EFFECTS_KEPT)
        return effect

    def _calls(self, script: HistoryJob) -> JobEffect:
        """A CALL is the one statement with no job of its own, so it is counted for its script."""

        def procedures(names: Iterable[ObjectName]) -> frozenset[ObjectName]:
            found = (name for name in names if self._metadata.kind(name) is Kind.ROUTINE)
            return frozenset(
                name
                for name in found
                if (self._metadata.routine(name) or {}).get("routineType") == "PROCEDURE"
            )

        direct = procedures(name for flow in self._trace(script, {}).flows for name in flow.reads)
        indirect = procedures(self._definitions.dependencies(direct))
        return JobEffect(direct=direct, indirect=indirect - direct)

    def effect_with(self, job: HistoryJob, inputs: Mapping[ObjectName, _Input]) -> JobEffect:
        """Trace a job that can see these temporary tables and variables. Nothing is cached."""
        text, visible = normalize(job.sql), {name: each.table for name, each in inputs.items()}
        referenced = {
            self._metadata.stored_name(name) for name in job.referenced if not temp_table_key(name)
        }
        traced = self._trace(job, visible) if text else self._trace_transfer(job, visible)
        flows = traced.flows or [Flow()]
        is_parsed = traced.is_parsed and not job.is_truncated
        named = {name for flow in flows for name in flow.reads}
        written = {flow.target for flow in flows if flow.target and not temp_table_key(flow.target)}
        unexplained = self._unexplained(referenced - written, flows)
        # If all of the SQL was parsed, a table that it does not name was read indirectly.
        direct = named if is_parsed else named | unexplained
        indirect = (self._definitions.dependencies(named | unexplained) | unexplained) - direct
        direct, indirect, written = map(_users_objects, (direct, indirect, written))
        columns = {c for flow in flows for c in flow.row.sources | flow.other_columns}
        columns = {column for column in columns if column.table in direct}
        dependencies = self._definitions.column_dependencies(direct | indirect, columns)
        _add_temp_sources(traced, flows[-1], unexplained)
        words = names_in(text) if written or traced.temp_written else frozenset()
        return JobEffect(
            inputs=inputs,
            words=words.union(*(each.words for each in inputs.values())),
            alterations=tuple(
                (flow.target, flow.alteration)
                for flow in flows
                if flow.alteration and flow.target and flow.target in written
            ),
            fingerprint=fingerprint(text, direct | written) if text else None,
            direct=frozenset(direct),
            indirect=frozenset(indirect),
            written=frozenset(written),
            direct_columns=frozenset(columns),
            indirect_columns=frozenset(dependencies - columns),
            written_columns=frozenset(_written_columns(flows, written, has_sql=bool(text))),
            links=tuple(_links(flows, referenced, unexplained, has_sql=bool(text))),
            temp_written=traced.temp_written,
            temp_read=tuple(traced.temp_read),
            unresolved=tuple(name for flow in flows for name in flow.unresolved),
            is_parsed=is_parsed,
            is_partial=is_parsed and traced.is_partial,
        )

    def _trace(self, job: HistoryJob, visible: Mapping[ObjectName, TempTable]) -> Trace:
        context = QueryContext(
            project=job.project,
            dataset=job.default_dataset,
            referenced=job.referenced,
            destination=job.destination,
            legacy=_is_legacy(job),
        )
        # The last word of a truncated query may be half of a name.
        sql = job.sql.rsplit(maxsplit=1)[0] if job.is_truncated else job.sql
        traced = trace(sql, context, self._metadata, visible)
        if not job.default_dataset and (project := self._default_project(job, traced)):
            return trace(sql, replace(context, project=project), self._metadata, visible)
        return traced

    def _trace_script(self, sql: str, project: str, dataset: tuple[str, str] | None) -> Trace:
        return trace(sql, QueryContext(project=project, dataset=dataset), self._metadata)

    def _default_project(self, job: HistoryJob, traced: Trace) -> str | None:
        """Return another project than the job's, if BigQuery found `dataset.table` there."""
        named = {name for flow in traced.flows for name in flow.reads}
        for name in job.referenced:
            assumed = replace(name, project=job.project)
            if name not in named and assumed in named and not self._metadata.exists(assumed):
                return name.project
        return None

    def _trace_transfer(self, job: HistoryJob, visible: Mapping[ObjectName, TempTable]) -> Trace:
        """Trace a load, copy, extract or read without a job: whole rows, or the job's `fields`."""
        traced = Trace(temp_read={key for name in job.referenced if (key := temp_table_key(name))})
        earlier = [visible[key] for key in traced.temp_read if key in visible]
        reads = frozenset(
            self._metadata.stored_name(n) for n in job.referenced if not temp_table_key(n)
        )
        rows = [self._metadata.row(name) for name in reads]
        row = any_of(rows + [table.row for table in earlier])
        upstream = reads.union(*(table.upstream for table in earlier))
        if job.destination and (key := temp_table_key(job.destination)):
            traced.temp_written[key] = TempTable(row, upstream)
        if job.fields:
            fields = frozenset(StoredColumn(name, path) for name in reads for path in job.fields)
            traced.flows.append(Flow(reads=reads, upstream=upstream, other_columns=fields))
        else:
            target = job.destination and self._metadata.stored_name(job.destination)
            traced.flows.append(Flow(target=target, reads=reads, upstream=upstream, row=row))
        return traced

    def _unexplained(self, referenced: set[ObjectName], flows: list[Flow]) -> set[ObjectName]:
        """Return the referenced tables that no name, view or wildcard in the SQL accounts for."""
        known = {name for flow in flows for name in flow.upstream}
        known |= self._definitions.dependencies(known | referenced)
        wildcards = [name for name in known if table_names.is_wildcard(name)]
        return {
            name
            for name in referenced - known
            if not table_names.is_metadata(name)
            and not any(table_names.covers(wildcard, name) for wildcard in wildcards)
        }


def _filled(table: TempTable, job: HistoryJob, effect: JobEffect) -> _Input:
    depth = 1 + max((each.depth for each in effect.inputs.values()), default=0)
    if depth > _LONGEST_CHAIN:
        return _Input(table, effect.words)
    return _Input(table, effect.words, (job, effect), depth)


def _users_objects(names: set[ObjectName]) -> set[ObjectName]:
    return {name for name in names if not table_names.is_own(name)}


def _is_legacy(job: HistoryJob) -> bool:
    return bool(_LEGACY_TABLE.search(redact(job.sql))) if job.is_legacy is None else job.is_legacy


def _add_temp_sources(traced: Trace, last: Flow, unexplained: set[ObjectName]) -> None:
    key = temp_table_key(last.target) if last.target else None
    if unexplained and key and (table := traced.temp_written.get(key)):
        traced.temp_written[key] = replace(table, upstream=table.upstream | unexplained)


def _links(
    flows: list[Flow], referenced: set[ObjectName], unexplained: set[ObjectName], *, has_sql: bool
) -> Iterator[Link]:
    for flow in flows:
        if not flow.target or temp_table_key(flow.target):
            continue
        origin: Origin = "sql" if has_sql else "job"
        for link in links_into(flow.target, flow.upstream, flow.row, origin, flow.guessed):
            yield link.also_from("job") if link.source in referenced else link
        if flow is flows[-1]:
            yield from links_into(flow.target, unexplained, flow.row, "job")


def _written_columns(
    flows: list[Flow], written: set[ObjectName], *, has_sql: bool
) -> Iterator[StoredColumn]:
    for flow in flows:
        if flow.target and flow.target in written:
            paths = [path for path, _ in flow.row.columns()] if has_sql else [EVERY_COLUMN]
            yield from (StoredColumn(flow.target, path) for path in paths)


def temp_slot(job: HistoryJob, name: ObjectName) -> Hashable:
    """Return a cache key. A temporary table belongs to its script; a dbt staging table does not."""
    return name if name.dataset else (job.project, job.script, name)


def cache(entries: OrderedDict[Hashable, _Item], key: Hashable, item: _Item, limit: int) -> None:
    """Store an item, and past the limit drop the one that was stored longest ago."""
    entries[key] = item
    entries.move_to_end(key)
    if len(entries) > limit:
        entries.popitem(last=False)
