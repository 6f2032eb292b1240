"""`bqsync restore`."""

import typer

from bqsync.cli import exit_codes, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import command
from bqsync.cli.process import stop_on_signal
from bqsync.config.commands import RestoreSpec
from bqsync.config.options import Topic, option


@command(common=("backup_dataset", "only", "to", "config", "target"))
def restore(
    spec: RestoreSpec,
    logs: Logs,
    dry_run: bool = option(False, Topic.OUTPUT, "Show the plan and write nothing."),
    as_json: bool = output.JSON,
) -> int:
    """Undo a run that was given --backup-dataset.

    Each object that the run changed or dropped is put back as it was. What the restore replaces is
    backed up first, and what the run created is left in place.

    Example:
        bqsync restore --backup-dataset shop-dr.backups
        bqsync restore last --backup-dataset shop-dr.backups --dry-run
        bqsync restore last --backup-dataset shop-dr.backups --to shop-dr.before
    """
    if spec.run is None and spec.only is None and spec.to is None:
        return _list_runs(spec, as_json=as_json)
    return (_preview if dry_run else _restore)(spec, logs, as_json=as_json)


def _list_runs(spec: RestoreSpec, *, as_json: bool) -> int:
    from bqsync import api
    from bqsync.report.sync.backups import runs_document, runs_table

    runs = api.list_backups(spec)
    if as_json:
        output.print_document(runs_document(runs))
    else:
        typer.echo("\n".join(runs_table(runs)))
    return exit_codes.DONE


def _preview(spec: RestoreSpec, logs: Logs, *, as_json: bool) -> int:
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync import documents, terminal

    with showing_progress(live=logs.has_terminal) as on_progress:
        plan = api.plan_restore(spec, on_progress=on_progress)
    if as_json:
        output.print_document(documents.plan_document(plan))
    else:
        terminal.show_plan(plan, output.console())
    return exit_codes.DONE if plan.ok else exit_codes.FAILED


def _restore(spec: RestoreSpec, logs: Logs, *, as_json: bool) -> int:
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync import documents, terminal

    with stop_on_signal() as stop, showing_progress(live=logs.has_terminal) as on_progress:
        result = api.restore(spec, on_progress=on_progress, stop=stop)
    if as_json:
        output.print_document(documents.sync_document(result))
    else:
        terminal.show_sync(result, output.console())
    return exit_codes.DONE if result.ok else exit_codes.FAILED
