"""`bqsync apply`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from bqsync.cli import output
from bqsync.cli.commands.sync import run_and_report
from bqsync.cli.logs import Logs
from bqsync.cli.options import command
from bqsync.config import values
from bqsync.config.commands import ApplyOptions
from bqsync.config.options import REQUIRED, Topic, option
from bqsync.errors import UsageError

_FILE = option(
    REQUIRED, Topic.ARGUMENTS, "A plan saved by plan --out.", "FILE", values.path, positional=True
)


@command(common=("impersonate_service_account", "max_bytes_billed", "config", "target"))
def apply(
    options: ApplyOptions,
    logs: Logs,
    file: Path = _FILE,
    report: Path | None = output.REPORT,
    as_json: bool = output.JSON,
) -> int:
    """Carry out a saved plan, and nothing more.

    Work that has arisen since is counted and left. An object is refused if its destination or its
    definition has changed, or if it would lose more than the plan showed. An apply that is stopped
    is finished by the next. A plan made with --reverse swaps the identities, as it did then.

    Example:
        bqsync apply plan.json
        bqsync apply plan.json --report applied.html
    """
    if report and report.resolve() == file.resolve():
        raise UsageError("--report would overwrite the saved plan; give it a file of its own")
    from bqsync import api

    run = partial(api.apply, file, **asdict(options))
    return run_and_report(run, logs, report, as_json=as_json)
