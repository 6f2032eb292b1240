"""`bqsync diff`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bqsync.cli import exit_codes, output
from bqsync.cli.advice import find_repair
from bqsync.cli.logs import Logs
from bqsync.cli.options import MOVING, SELECTING, command
from bqsync.config import values
from bqsync.config.diff import DiffOptions
from bqsync.config.options import Topic, option
from bqsync.config.spec import DbtOptions, Spec
from bqsync.errors import UsageError
from bqsync.model.proof import Verdict

if TYPE_CHECKING:
    from bqsync.model.diff import Diff

_log = logging.getLogger(__name__)

_OUT = option(
    None, Topic.OUTPUT, "List the rows, up to --limit, in a .csv or .jsonl.", "FILE", values.path
)
_FORMAT = option(
    None,
    Topic.OUTPUT,
    "markdown fits a pull request. Default: text.",
    choices=("text", "markdown", "json"),
    alias="format",
)
_SQL_ONLY = option(False, Topic.OUTPUT, "Print the first queries, and read no rows.")
_UNUSED = (
    *(*MOVING, Topic.WRITING, Topic.BACKUPS, "dst_location", "do_day_partition_deep_check"),
    *("check_depth", "time_columns", "uris", "connections", "kms_keys", "policy_tags"),
    "on_unmapped_tag",
)


@command(unused=_UNUSED, common=("key", "ignore", "where", "tolerance", "limit", *SELECTING))
def diff(
    spec: Spec,
    options: DiffOptions,
    dbt: DbtOptions,
    logs: Logs,
    out: Path | None = _OUT,
    report: Path | None = output.REPORT,
    form: str | None = _FORMAT,
    sql_only: bool = _SQL_ONLY,
    as_json: bool = output.JSON,
) -> int:
    """Show which rows differ between two tables or views, or in the tables of pairs.

    Needs no key, works across locations, and writes to neither dataset. Exits 0 if all is
    equal, 3 if anything differs, and 1 if anything could not be checked.

    Example:
        bqsync diff shop.sales.orders shop.dev.orders --key id
        bqsync diff shop.sales=shop-eu.sales --out rows.csv
    """
    as_json = output.wants_json(form, as_json)
    output.check_report_path(report)
    output.check_report_path(out, "--out")
    if out and out.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError("--out: name a file that ends in .csv or .jsonl")
    if sql_only and (out or report):
        raise UsageError("--sql-only reads no rows, and does not go with --out or --report")
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.diff import documents, views

    given: dict[str, Any] = vars(options) | {"dbt_manifest": dbt.dbt_manifest}
    if sql_only:
        sql = api.diff_queries(spec, **given)
        if as_json:
            output.print_result("diff", ok=True, sql=sql)
        else:
            print(sql, end="")
        return exit_codes.DONE
    with showing_progress(live=logs.has_terminal) as on_progress:
        found = api.diff(spec, on_progress=on_progress, **given)
    # A comment on a pull request must not suggest copying a build over production.
    repairs = found.pairs and form != "markdown"
    names = [t.source for t in found.tables if repairs and t.verdict is Verdict.DIFFERENT]
    repair = find_repair(spec, logs.arguments, names, found.cost)
    found = replace(found, cost=repair.cost)
    is_saved = not report or output.save_report(report, views.diff_page(found))
    is_saved &= not out or _save_rows(found, out)
    document = documents.diff_document(found) | {"repair": repair.command}
    logs.totals(document)
    if as_json:
        output.print_document(document)
    elif form == "markdown":
        print(views.diff_markdown(found), end="")
    else:
        views.show_diff(found, output.console())
        repair.show()
    return exit_codes.OF_VERDICT[found.verdict] if is_saved else exit_codes.FAILED


def _save_rows(found: "Diff", path: Path) -> bool:
    """Return whether the rows were written. A failure is logged, so the result still prints."""
    from bqsync.report.diff import documents

    write = documents.write_csv if path.suffix.lower() == ".csv" else documents.write_json_lines
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            write(found, file)
    except OSError as error:
        _log.error("The rows were not written to %s: %s", path, error.strerror)
        return False
    listed, counts = sum(table.listed for table in found.tables), found.counts
    _log.log(
        logging.INFO if listed == counts.total and counts.exact else logging.WARNING,
        "Wrote %s of %s%s differing rows to %s; --limit is %s for each table",
        *(f"{listed:,}", "" if counts.exact else "at least ", f"{counts.total:,}"),
        *(path, f"{found.limit:,}"),
    )
    return True
