"""`bqsync sync`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bqsync.cli import exit_codes, output
from bqsync.cli.advice import overwrite_command
from bqsync.cli.commands.plan import NO_SCAN, VERBOSE, PlanOutput, print_plan
from bqsync.cli.commands.render_sql import print_sql
from bqsync.cli.golden import OutputFolder
from bqsync.cli.logs import Logs
from bqsync.cli.options import COPYING, command
from bqsync.cli.process import stop_on_signal
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec
from bqsync.errors import UsageError

if TYPE_CHECKING:
    from bqsync.model.results import SyncResult


@command(common=(*COPYING, "allow_overwrite", "max_bytes_billed"))
def sync(
    spec: Spec,
    logs: Logs,
    dry_run: bool = option(False, Topic.OUTPUT, "Show the plan and write nothing, as plan does."),
    no_scan: bool = NO_SCAN,
    verbose: bool = VERBOSE,
    sql_only: bool = option(False, Topic.OUTPUT, "Print the SQL and run none, as render-sql does."),
    report: Path | None = output.REPORT,
    as_json: bool = output.JSON,
) -> int:
    """Make each destination dataset match its source.

    Only what changed is copied, and the source is never written to. A run that is stopped is
    finished by the next.

    Example:
        bqsync sync shop.sales=shop-dr.sales
        bqsync sync shop.sales=shop-eu.sales --dst-location EU \\
            --src-bucket shop-us-staging --dst-bucket shop-eu-staging
    """
    if report and sql_only:
        raise UsageError("--report describes a run or a plan, and does not go with --sql-only")
    if sql_only:
        return print_sql(spec, OutputFolder(), as_json=as_json)
    if dry_run:
        to = PlanOutput(report=report, verbose=verbose)
        return print_plan(spec, logs, "json" if as_json else "text", to, scan=not no_scan)
    if no_scan or verbose:
        flag = "--no-scan" if no_scan else "--verbose"
        raise UsageError(f"{flag} is for previews; add --dry-run, or use bqsync plan")
    from bqsync import api

    return run_and_report(partial(api.sync, spec), logs, report, as_json=as_json)


def run_and_report(
    run: "Callable[..., SyncResult]", logs: Logs, report: Path | None, *, as_json: bool
) -> int:
    """Run a use case that writes, with progress and signals, and print its result."""
    output.check_report_path(report)

    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync import documents, html, terminal

    with stop_on_signal() as stop, showing_progress(live=logs.has_terminal) as on_progress:
        result = run(on_progress=on_progress, stop=stop)
    is_saved = not report or output.save_report(report, html.sync_page(result))
    document = documents.sync_document(result)
    logs.totals(document)
    if as_json:
        output.print_document(document)
    else:
        terminal.show_sync(result, output.console())
        line = overwrite_command(logs.arguments, result.plan.pairs, result.outcomes)
        # A saved plan takes no option that would change it.
        if line and not result.is_apply:
            print("If the destination is the good copy, keep it with `bqsync detach`.")
            print(f"To overwrite or drop what was held, and lose what it holds:\n    {line}")
    return exit_codes.DONE if result.ok and is_saved else exit_codes.FAILED
