"""`bqsync cutover`."""

from pathlib import Path

from bqsync.cli import exit_codes, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import COPYING, command
from bqsync.cli.process import stop_on_signal
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec


@command(unused=("check_depth", "time_columns", "as_of", "copy_data"), common=COPYING)
def cutover(
    spec: Spec,
    logs: Logs,
    rehearse: bool = option(
        False, Topic.OUTPUT, "Sync and prove, so that the cutover is short, but do not detach."
    ),
    report: Path | None = output.REPORT,
    as_json: bool = output.JSON,
) -> int:
    """Finish a move: sync, verify, check for writers, and detach.

    Pause the source's writers first. The sync brings buffered rows too. It stops at the first
    stage that fails, exits 1, and can be run again. The source is never written to.

    Example:
        bqsync cutover shop.sales=shop-eu.sales --rehearse
        bqsync cutover shop.sales=shop-eu.sales --report proof.html
    """
    output.check_report_path(report)
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync.cutover import cutover_document, cutover_page, show_cutover

    with stop_on_signal() as stop, showing_progress(live=logs.has_terminal) as on_progress:
        result = api.cutover(spec, rehearse=rehearse, on_progress=on_progress, stop=stop)
    page = cutover_page(result) if report else None
    is_saved = not (report and page) or output.save_report(report, page)
    document = cutover_document(result)
    logs.totals(document)
    if as_json:
        output.print_document(document)
    else:
        show_cutover(result, output.console())
    return exit_codes.DONE if result.ok and is_saved else exit_codes.FAILED
