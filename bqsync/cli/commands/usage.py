"""`bqsync usage`."""

from bqsync.cli import exit_codes, insights, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import READING_HISTORY, command
from bqsync.config.history import HistorySpec
from bqsync.config.options import Topic, option


@command(common=READING_HISTORY)
def usage(
    spec: HistorySpec,
    logs: Logs,
    format: str | None = option(
        None, Topic.OUTPUT, "Default: text.", choices=("text", "json", "csv")
    ),
    columns: bool = insights.COLUMNS,
    by_day: bool = option(False, Topic.OUTPUT, "Also count tables and queries by day, in UTC."),
    top: int = insights.top_option(10),
    redact: bool = insights.REDACT,
    sql_only: bool = insights.SQL_ONLY,
    as_json: bool = output.JSON,
) -> int:
    """Show who reads and writes each table and column, and the most run queries.

    Example:
        bqsync usage shop.sales --since 90d --project shop --project shop-bi
    """
    from bqsync import api
    from bqsync.report.insights import documents, exports, terminal

    as_json = output.wants_json(format, as_json)
    if sql_only:
        return insights.print_preview("usage", api.history_queries(spec), as_json)
    found = api.usage(spec, top=top, redact=redact, by_day=by_day)
    insights.log_totals(logs, "usage", found.coverage, ok=not found.coverage.has_failed)
    coverage = terminal.coverage_lines(found.coverage)
    if as_json:
        output.print_document(documents.usage_document(found))
    elif format == "csv":
        insights.print_export([exports.usage_csv(found).removesuffix("\n")], coverage)
    else:
        insights.print_lines([*terminal.usage_lines(found, columns=columns), "", *coverage])
    return exit_codes.FAILED if found.coverage.has_failed else exit_codes.DONE
