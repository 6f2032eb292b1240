"""`bqsync impact`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from bqsync.cli import exit_codes, insights, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import command
from bqsync.config import values
from bqsync.config.history import HistorySpec, Unseen
from bqsync.config.options import Topic, option
from bqsync.config.spec import run_option
from bqsync.errors import UsageError

_PAIRS, _REFS = run_option("pairs", default=()), run_option("refs")
_MANIFEST = run_option("dbt_manifest", help="A dbt project's target/manifest.json, for exposures.")
_DST_LOCATION = run_option(
    "dst_location", help="Where destinations that do not exist yet will be. Default: elsewhere."
)
_VERBOSE = option(False, Topic.OUTPUT, "Show every row, and the users, tables and queries.")
_EXIT_CODE = option(
    False,
    Topic.OUTPUT,
    "Exit 3 if the source was read or written since --since, and 1 if a use could have been "
    "missed or an object has no copy.",
)
_ACCEPT_UNSEEN = option(
    (),
    Topic.OUTPUT,
    f"Let --exit-code pass without seeing these kinds of use: {', '.join(Unseen)}, or all.",
    "KIND,...",
    values.texts,
)


@command(common=("since", "dst_location", "dbt_manifest"))
def impact(
    spec: HistorySpec,
    logs: Logs,
    pairs: Sequence[str] = _PAIRS,
    refs: Sequence[str] = _REFS,
    src_location: str | None = run_option("src_location"),
    dst_location: str | None = _DST_LOCATION,
    price_per_tib: float = run_option("price_per_tib"),
    transfer_price_per_gib: float = run_option("transfer_price_per_gib"),
    dbt_manifest: Path | None = _MANIFEST,
    exit_code: bool = _EXIT_CODE,
    accept_unseen: Sequence[str] = _ACCEPT_UNSEEN,
    copy_types: Collection[str] = run_option("copy_types"),
    table_or_views_to_copy: Sequence[str] = run_option("table_or_views_to_copy"),
    table_or_views_to_exclude: Sequence[str] = run_option("table_or_views_to_exclude"),
    only: Collection[str] | None = run_option("only"),
    exclude_datasets: Sequence[str] = run_option("exclude_datasets"),
    verbose: bool = _VERBOSE,
    report: Path | None = output.REPORT,
    top: int = insights.top_option(5),
    redact: bool = insights.REDACT,
    sql_only: bool = insights.SQL_ONLY,
    as_json: bool = output.JSON,
) -> int:
    """Plan a move, and show whether anyone still uses the source.

    The filters are those of the sync. With --exit-code, what they leave out needs no copy.

    Example:
        bqsync impact shop.sales=shop-eu.sales_eu --report move.html
        bqsync impact shop.sales=shop-eu.sales_eu --since 14d --exit-code
    """
    from bqsync import api
    from bqsync.report.insights import documents, html
    from bqsync.report.insights.impact import impact_lines

    if exit_code and sql_only:
        raise UsageError("--exit-code and --sql-only do not go together; choose one")
    insights.check_report(report, sql_only=sql_only)
    if sql_only:
        preview = api.history_queries(spec, pairs=pairs, src_location=src_location)
        return insights.print_preview("impact", preview, as_json)
    found = api.impact(
        spec,
        pairs=pairs,
        refs=refs,
        src_location=src_location,
        dst_location=dst_location,
        price_per_tib=price_per_tib,
        transfer_price_per_gib=transfer_price_per_gib,
        dbt_manifest=str(dbt_manifest) if dbt_manifest else None,
        top=top,
        redact=redact,
        exit_code=exit_code,
        accept_unseen=accept_unseen,
        copy_types=copy_types,
        table_or_views_to_copy=table_or_views_to_copy,
        table_or_views_to_exclude=table_or_views_to_exclude,
        only=only,
        exclude_datasets=exclude_datasets,
    )
    coverage = found.coverage
    ok = found.is_fully_checked if exit_code else not coverage.has_failed
    if report:
        ok &= output.save_report(report, html.impact_page(found))
    insights.log_totals(logs, "impact", coverage, ok=ok)
    if as_json:
        output.print_document(documents.impact_document(found, ok=ok))
    else:
        insights.print_lines(impact_lines(found, verbose=verbose))
    if exit_code and found.is_in_use:
        return exit_codes.DIFFERENT
    return exit_codes.DONE if ok else exit_codes.FAILED
