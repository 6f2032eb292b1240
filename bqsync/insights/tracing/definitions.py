"""The tables and columns that views and routines depend on, traced from their SQL."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bqsync.insights import table_names
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.scripts import trace
from bqsync.insights.tracing.statements import Flow, QueryContext, TempTable
from bqsync.insights.tracing.values import EVERY_COLUMN, NOTHING, StoredColumn, TracedValue, renamed
from bqsync.insights.tracing.variables import variable_key
from bqsync.model.names import ObjectName
from bqsync.model.objects import Kind
from bqsync.model.schema import Json


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A traced view or routine.

    `needs` is every object that its SQL names. A procedure has `steps` in place of a `row`.
    """

    name: ObjectName
    kind: Kind
    sql: str
    needs: frozenset[ObjectName]
    row: TracedValue = NOTHING
    other_columns: frozenset[StoredColumn] = frozenset()
    guessed: frozenset[StoredColumn] = frozenset()
    steps: tuple[Flow, ...] = ()
    is_parsed: bool = True
    is_partial: bool = False


class Definitions:
    """Traces each view and routine on first use."""

    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._read: dict[ObjectName, Definition | None] = {}

    def get(self, name: ObjectName) -> Definition | None:
        if name not in self._read:
            self._read[name] = self._define(name)
        return self._read[name]

    def all(self) -> list[Definition]:
        """Return every definition fetched so far, and those that they depend on."""
        while unread := self._metadata.defined() - self._read.keys():
            for name in unread:
                self.get(name)
        return [found for _, found in sorted(self._read.items()) if found]

    def dependencies(self, names: Iterable[ObjectName]) -> set[ObjectName]:
        """Everything that these objects need, at any depth."""
        found: set[ObjectName] = set()
        pending = list(names)
        while pending:
            if definition := self.get(pending.pop()):
                pending += definition.needs - found
                found |= definition.needs
        return found

    def column_dependencies(
        self, names: Iterable[ObjectName], columns: Iterable[StoredColumn]
    ) -> set[StoredColumn]:
        """Return the underlying columns that are read when these columns of these objects are."""
        found: set[StoredColumn] = set()
        for name in names:
            if definition := self.get(name):
                found |= definition.other_columns
        pending = [*columns, *found]
        while pending:
            table, path = pending.pop()
            if definition := self.get(table):
                steps = [] if path == EVERY_COLUMN else path.split(".")
                sources = definition.row.at(steps).sources
                pending += sources - found
                found |= sources
        return found

    def _define(self, name: ObjectName) -> Definition | None:
        if self._metadata.kind(name) is Kind.ROUTINE:
            return self._routine(name, self._metadata.routine(name) or {})
        if self._metadata.kind(name) is Kind.TABLE:
            return None
        resource = self._metadata.table(name) or {}
        settings = resource.get("view") or resource.get("materializedView") or {}
        if not settings.get("query"):
            return None
        context = QueryContext(project=name.project, legacy=bool(settings.get("useLegacySql")))
        return self._query(name, settings["query"], context)

    def _routine(self, name: ObjectName, resource: Json) -> Definition | None:
        body = resource.get("definitionBody")
        if not body or resource.get("language", "SQL") != "SQL":
            return None
        context = QueryContext(project=name.project)
        if resource.get("routineType") == "TABLE_VALUED_FUNCTION":
            return self._query(name, body, context)
        if resource.get("routineType") != "PROCEDURE":
            return self._query(name, body, context, is_scalar=True)
        traced = trace(body, context, self._metadata, self._parameters(name))
        return Definition(
            name=name,
            kind=Kind.ROUTINE,
            sql=body,
            needs=frozenset(_permanent_objects(traced.flows)),
            steps=tuple(traced.flows),
            is_parsed=traced.is_parsed,
            is_partial=traced.is_partial,
        )

    def _query(
        self, name: ObjectName, sql: str, context: QueryContext, *, is_scalar: bool = False
    ) -> Definition:
        query = f"SELECT (\n{sql}\n)" if is_scalar else sql
        flow = (trace(query, context, self._metadata, self._parameters(name)).flows or [Flow()])[-1]
        kind, row = self._metadata.kind(name), flow.row
        # CREATE VIEW v (a, b) renames the columns of its query.
        fields = () if kind is Kind.ROUTINE else self._metadata.fields(name) or ()
        if not row.unknown and len(fields) == len(row.fields):
            row = renamed(row, [field["name"] for field in fields])
        return Definition(
            name=name,
            kind=kind,
            sql=sql,
            needs=flow.upstream,
            row=NOTHING if is_scalar else row,
            other_columns=flow.other_columns | row.sources if is_scalar else flow.other_columns,
            guessed=flow.guessed,
            is_parsed=flow.is_parsed,
            is_partial=flow.is_partial,
        )

    def _parameters(self, name: ObjectName) -> dict[ObjectName, TempTable]:
        """Return a routine's parameters as variables, so that none is taken for a column."""
        is_routine = self._metadata.kind(name) is Kind.ROUTINE
        arguments = (self._metadata.routine(name) or {}).get("arguments", ()) if is_routine else ()
        unset = TempTable(NOTHING, frozenset())
        return {variable_key(each.get("name", "")): unset for each in arguments}


def _permanent_objects(flows: Iterable[Flow]) -> Iterator[ObjectName]:
    for flow in flows:
        yield from flow.upstream | flow.reads
        if flow.target and flow.target.dataset and not table_names.is_hidden(flow.target):
            yield flow.target
