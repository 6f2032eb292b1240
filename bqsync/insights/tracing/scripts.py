"""Trace a script statement by statement, through its temporary tables and variables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from bqsync.errors import SqlError
from bqsync.insights.metadata import MetadataCache
from bqsync.insights.tracing.control_flow import follow
from bqsync.insights.tracing.normalize import normalize
from bqsync.insights.tracing.statements import Flow, QueryContext, StatementTracer, TempTable
from bqsync.insights.tracing.values import (
    NOTHING,
    coerced,
)
from bqsync.insights.tracing.variables import (
    Assignment,
    is_variable,
    parameter_value,
    read_assignment,
    variable_key,
)
from bqsync.model.names import ObjectName
from bqsync.sql.rewrite import ScriptPart, split_script

_CONDITIONS = {"CASE", "ELSEIF", "IF", "UNTIL", "WHEN", "WHILE"}
# This is matched against normalised text.
_DEFINES_A_PROCEDURE = re.compile(r"CREATE (?:OR REPLACE )?(?i:PROCEDURE) ")

_Temporary = Mapping[ObjectName, TempTable]


@dataclass
class Trace:
    """The flows of a script, and the temporary tables that it wrote and looked for.

    `variables` has the variables and temporary functions that each statement uses, by its
    normalised text.
    """

    flows: list[Flow] = field(default_factory=list)
    temp_written: dict[ObjectName, TempTable] = field(default_factory=dict)
    temp_read: set[ObjectName] = field(default_factory=set)
    variables: dict[str, dict[ObjectName, TempTable]] = field(default_factory=dict)

    @property
    def is_parsed(self) -> bool:
        return all(flow.is_parsed for flow in self.flows)

    @property
    def is_partial(self) -> bool:
        return any(flow.is_partial for flow in self.flows)


def trace(
    sql: str,
    context: QueryContext,
    metadata: MetadataCache,
    temp_tables: Mapping[ObjectName, TempTable] | None = None,
) -> Trace:
    """Trace any text. What cannot be read gives a flow that is marked as not parsed."""
    return _ScriptTracer(sql, context, metadata, temp_tables or {}).trace()


def _parts(sql: str) -> list[ScriptPart]:
    if ";" not in sql or _DEFINES_A_PROCEDURE.match(normalize(sql)):
        return [ScriptPart(sql)]
    try:
        return list(split_script(sql))
    except SqlError:
        return [ScriptPart(sql)]


class _ScriptTracer:
    def __init__(
        self, sql: str, context: QueryContext, metadata: MetadataCache, earlier: _Temporary
    ) -> None:
        self._parts = [ScriptPart(sql)] if context.legacy else _parts(sql)
        self._context, self._metadata, self._earlier = context, metadata, earlier
        self._flows: dict[int, Flow] = {}
        self._temp_read: set[ObjectName] = set()
        self._variables: dict[str, dict[ObjectName, TempTable]] = {}

    def trace(self) -> Trace:
        at_first: _Temporary = {}
        written = follow(self._parts, at_first, self._visit, self._join)
        # Conditions come first, so that the last flow is that of the last statement.
        order = sorted(self._flows, key=lambda at: (not self._parts[at].keyword, at))
        return Trace(
            [self._flows[at] for at in order], dict(written), self._temp_read, self._variables
        )

    def _visit(self, at: int, written: _Temporary) -> _Temporary:
        part, visible = self._parts[at], {**self._earlier, **written}
        normalized = normalize(part.sql)
        try:
            assignment = read_assignment(part.sql, normalized)
        except SqlError:
            assignment = None
        if assignment:
            self._flows[at], values = self._assign(assignment, visible)
            return {**written, **values}
        if not part.keyword:
            tracer = StatementTracer(part.sql, normalized, self._context, self._metadata, visible)
            self._flows[at] = tracer.flow()
            self._temp_read |= tracer.temp_read
            for key in filter(is_variable, tracer.temp_read & written.keys()):
                used = self._variables.setdefault(normalized, {})
                used[key] = used.get(key, written[key]).merged(written[key])
            return {**written, **tracer.temp_written}
        if part.keyword in _CONDITIONS and "(" in normalized:
            flow = self._evaluate(f"SELECT {part.sql[len(part.keyword) :]}", visible)
            self._flows[at] = _without_row(flow)
        return written

    def _assign(self, assignment: Assignment, visible: _Temporary) -> tuple[Flow, _Temporary]:
        parameters = {
            key: TempTable(parameter_value(position), frozenset())
            for position, name in enumerate(assignment.parameters or ())
            for key in (variable_key(name), ObjectName("", "", name))
        }
        flow = self._evaluate(assignment.query, {**visible, **parameters})
        values = {}
        for key, value in zip(assignment.keys, assignment.values(flow.row), strict=True):
            self._temp_read.add(key)
            declared = visible[key].row if assignment.keeps_type and key in visible else NOTHING
            values[key] = TempTable(
                coerced(value, declared), flow.upstream, flow.other_columns, flow.guessed
            )
        if assignment.parameters is None:
            return _without_row(flow), values
        # A function's body reads nothing until it is called.
        return Flow(is_partial=flow.is_partial or not flow.is_parsed), values

    def _evaluate(self, query: str, visible: _Temporary) -> Flow:
        context = replace(self._context, destination=None)
        tracer = StatementTracer(query, normalize(query), context, self._metadata, visible)
        flow = tracer.flow()
        self._temp_read |= tracer.temp_read
        return flow

    def _join(self, states: Sequence[_Temporary]) -> _Temporary:
        keys = dict.fromkeys(key for state in states for key in state)
        found = ((key, [s.get(key) or self._earlier.get(key) for s in states]) for key in keys)
        return {key: reduce(TempTable.merged, filter(None, tables)) for key, tables in found}


def _without_row(flow: Flow) -> Flow:
    return replace(flow, row=NOTHING, other_columns=flow.other_columns | flow.row.sources)
