"""`bqsync detach`."""

from bqsync.cli import exit_codes, output
from bqsync.cli.options import MAPPING, MOVING, command
from bqsync.cli.process import stop_on_signal
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec

_UNUSED = (
    *(*MOVING, *MAPPING, Topic.SELECTION, Topic.READING, Topic.COMPARISON, Topic.WRITING),
    *(Topic.BACKUPS, "dst_location", "max_bytes_billed", "price_per_tib"),
)


@command(unused=_UNUSED, common=("reverse", "config", "target"))
def detach(
    spec: Spec,
    undo: bool = option(False, Topic.OUTPUT, "Let syncs write to the destination again."),
    dry_run: bool = option(False, Topic.OUTPUT, "Say what would be done, and write nothing."),
    as_json: bool = output.JSON,
) -> int:
    """End a migration: refuse every later sync into each destination.

    It covers the whole dataset, whatever the filters. No table changes, and the source need not
    exist any more.

    Example:
        bqsync detach shop.sales=shop-eu.sales
        bqsync detach shop.sales=shop-eu.sales --undo
    """
    from bqsync import api
    from bqsync.report.sync.endings import ending_document, show_detach

    with stop_on_signal() as stop:
        result = api.detach(spec, undo=undo, dry_run=dry_run, stop=stop)
    if as_json:
        output.print_document(ending_document("detach", result, undo=undo, dry_run=dry_run))
    else:
        show_detach(result, output.console(), undo=undo, dry_run=dry_run)
    return exit_codes.DONE if result.ok else exit_codes.FAILED
