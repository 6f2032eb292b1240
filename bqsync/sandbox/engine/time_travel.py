"""FOR SYSTEM_TIME AS OF: a table's schema and rows at a past instant, under today's policies."""

from __future__ import annotations

import copy
from datetime import UTC

from bqsync.sandbox.engine import expressions, tables
from bqsync.sandbox.engine.scope import NameScope, Relation
from bqsync.sandbox.engine.syntax import Node
from bqsync.sandbox.errors import invalid_query
from bqsync.sandbox.warehouse import StoredTable
from bqsync.sandbox.warehouse.types import TIMESTAMP

_OVERRIDE = "bigquery.rowAccessPolicies.overrideTimeTravelRestrictions"


def open_past(path: list[str], clause: Node, name: str, scope: NameScope) -> Relation:
    table, session = tables.find_table(path, scope), scope.plan.session
    if table.type not in ("TABLE", "SNAPSHOT"):
        raise invalid_query(f"FOR SYSTEM_TIME AS OF is not supported on {table.id}")
    value = expressions.compile_expression(clause.expression, scope)
    if value.type != TIMESTAMP:
        # BigQuery would read a bare string in the time zone of Los Angeles.
        raise invalid_query("The sandbox takes only a TIMESTAMP in FOR SYSTEM_TIME AS OF")
    instant_ms = round(scope.plan.evaluate(value).replace(tzinfo=UTC).timestamp() * 1000)
    dataset = session.dataset(table.id.project, table.id.dataset).resource
    now_ms = session.warehouse.now_ms()
    oldest_ms = max(
        table.oldest_ms, now_ms - int(dataset.get("maxTimeTravelHours", 168)) * 3600_000
    )
    if not oldest_ms <= instant_ms <= now_ms:
        raise invalid_query(
            f"Invalid snapshot time {instant_ms} for table {table.id}. "
            f"Cannot read before {oldest_ms} or after {now_ms}"
        )
    if table.row_policies or table.had_row_policies:
        scope.plan.needs.append((_OVERRIDE, ".".join(table.id)))
    return tables.open_scan(scope.plan.scan(_as_of(table, instant_ms), instant_ms), name, scope)


def _as_of(table: StoredTable, instant_ms: int) -> StoredTable:
    version = next((v for v in table.past if instant_ms < v.until_ms), None)
    if version is None:
        return table
    past = copy.copy(table)
    past.resource, past.partitions, past.buffer = (
        version.resource,
        version.partitions,
        version.buffer,
    )
    return past
