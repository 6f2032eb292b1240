"""`bqsync destroy`."""

from bqsync.cli import exit_codes, output
from bqsync.cli.options import MAPPING, MOVING, SELECTING, command
from bqsync.cli.process import stop_on_signal
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec

_UNUSED = (
    *(*MOVING, *MAPPING, Topic.READING, Topic.COMPARISON, Topic.WRITING, Topic.BACKUPS),
    "dst_location",
)


@command(unused=_UNUSED, common=(*SELECTING, "allow_overwrite"))
def destroy(
    spec: Spec,
    yes: bool = option(False, Topic.OUTPUT, "Remove it. Without this, nothing is written."),
    as_json: bool = output.JSON,
) -> int:
    """Remove a copy: what each pair wrote, and then a dataset that it created, if that is empty.

    Other people's objects stay, and so do edited copies unless --allow-overwrite is given. No
    backup is made, and the source need not exist.

    Example:
        bqsync destroy shop.sales=shop-ci.sales_pr_7
        bqsync destroy shop.sales=shop-ci.sales_pr_7 --yes
    """
    from bqsync import api
    from bqsync.report.sync.endings import ending_document, show_destroy

    with stop_on_signal() as stop:
        result = api.destroy(spec, yes=yes, stop=stop)
    if as_json:
        output.print_document(ending_document("destroy", result, dry_run=not yes))
    else:
        show_destroy(result, output.console(), dry_run=not yes)
    return exit_codes.DONE if result.ok else exit_codes.FAILED
