"""`bqsync status`."""

from bqsync.cli import exit_codes, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import GUARDING, MOVING, SELECTING, command
from bqsync.config.spec import Spec


@command(
    unused=(*MOVING, *GUARDING, "dst_location", "do_day_partition_deep_check"),
    common=(*SELECTING, "max_lag"),
)
def status(spec: Spec, logs: Logs, as_json: bool = output.JSON) -> int:
    """Show how far each destination is behind its source.

    Reads metadata only, and writes nothing. Give it the same options as the sync. Exits 3 if a
    change has waited longer than --max-lag, and 1 if anything could not be checked.

    Example:
        bqsync status shop.sales=shop-dr.sales --max-lag 6h
    """
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync.status import show_status, status_document

    with showing_progress(live=logs.has_terminal) as on_progress:
        found = api.status(spec, on_progress=on_progress)
    document = status_document(found)
    logs.totals(document)
    if as_json:
        output.print_document(document)
    else:
        show_status(found, output.console())
    if not found.ok:
        return exit_codes.FAILED
    return exit_codes.DIFFERENT if found.is_late else exit_codes.DONE
