"""`bqsync lineage`."""

import json
from pathlib import Path

from bqsync.cli import exit_codes, insights, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import READING_HISTORY, command
from bqsync.config.history import HistorySpec
from bqsync.config.options import Topic, option

_FORMAT = option(
    None,
    Topic.OUTPUT,
    "Default: text, a tree.",
    choices=("text", "json", "mermaid", "dot", "openlineage"),
)
_UPSTREAM = option(None, Topic.OPTIONS, "Show only what feeds this object.", "OBJECT", str)
_DOWNSTREAM = option(None, Topic.OPTIONS, "Show only what this object feeds.", "OBJECT", str)
_QUERIES = option(False, Topic.OUTPUT, "Show each edge's SQL. JSON and OpenLineage always hold it.")


@command(common=READING_HISTORY)
def lineage(
    spec: HistorySpec,
    logs: Logs,
    upstream: str | None = _UPSTREAM,
    downstream: str | None = _DOWNSTREAM,
    format: str | None = _FORMAT,
    columns: bool = insights.COLUMNS,
    queries: bool = _QUERIES,
    redact: bool = insights.REDACT,
    report: Path | None = output.REPORT,
    sql_only: bool = insights.SQL_ONLY,
    as_json: bool = output.JSON,
) -> int:
    """Show which tables and columns feed which, from job history and definitions.

    Example:
        bqsync lineage shop.sales --upstream shop.sales.revenue --columns
    """
    from bqsync import api
    from bqsync.report.insights import diagrams, documents, exports, html, terminal

    as_json = output.wants_json(format, as_json)
    insights.check_report(report, sql_only=sql_only)
    if sql_only:
        return insights.print_preview("lineage", api.history_queries(spec), as_json)
    found = api.lineage(spec, upstream=upstream, downstream=downstream, redact=redact)
    ok = not found.coverage.has_failed
    if report:
        ok &= output.save_report(report, html.lineage_page(found))
    insights.log_totals(logs, "lineage", found.coverage, ok=ok)
    coverage = terminal.coverage_lines(found.coverage)
    if as_json:
        output.print_document(documents.lineage_document(found))
    elif format == "openlineage":
        insights.print_export(map(json.dumps, exports.open_lineage_events(found)), coverage)
    elif format == "dot":
        insights.print_export(diagrams.dot(found), coverage)
    elif format == "mermaid":
        insights.print_export(diagrams.mermaid(found), coverage)
    else:
        tree = diagrams.tree(
            found, upward=bool(upstream and not downstream), columns=columns, queries=queries
        )
        insights.print_lines([*(list(tree) or ["No lineage seen."]), "", *coverage])
    return exit_codes.DONE if ok else exit_codes.FAILED
