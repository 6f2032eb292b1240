"""`bqsync plan`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import typer

from bqsync.cli import exit_codes, output
from bqsync.cli.logs import Logs
from bqsync.cli.options import COPYING, command
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.config.spec import Spec
from bqsync.errors import UsageError

_log = logging.getLogger(__name__)

NO_SCAN = option(
    False, Topic.OUTPUT, "Plan without fingerprints; tables that need one stay undecided."
)
VERBOSE = option(False, Topic.OUTPUT, "Show each object's route and steps in the plan too.")
_OUT = option(None, Topic.OUTPUT, "Also save the plan, for bqsync apply.", "FILE", values.path)
_FORMAT = option(
    None,
    Topic.OUTPUT,
    "markdown suits a pull request. Default: text.",
    choices=("text", "markdown", "json"),
)


@dataclass(frozen=True, kw_only=True)
class PlanOutput:
    """How a plan is shown, and where it is kept."""

    out: Path | None = None
    report: Path | None = None
    verbose: bool = False


@command(common=COPYING)
def plan(
    spec: Spec,
    logs: Logs,
    no_scan: bool = NO_SCAN,
    out: Path | None = _OUT,
    report: Path | None = output.REPORT,
    verbose: bool = VERBOSE,
    exit_code: bool = option(
        False,
        Topic.OUTPUT,
        "Exit 3 if there is work to do. Rows still in a streaming buffer do not count.",
    ),
    format: str | None = _FORMAT,
    as_json: bool = output.JSON,
) -> int:
    """Show what a sync would do, why, and what it would cost.

    Nothing is written. Fingerprint queries do run, and are billed, unless --no-scan is given.

    Example:
        bqsync plan shop.sales=shop-dr.sales
        bqsync plan --target dr --exit-code --format markdown --out plan.json
    """
    format = "json" if output.wants_json(format, as_json) else format or "text"
    to = PlanOutput(out=out, report=report, verbose=verbose)
    return print_plan(spec, logs, format, to, scan=not no_scan, exit_code=exit_code)


def print_plan(
    spec: Spec, logs: Logs, format: str, to: PlanOutput, *, scan: bool, exit_code: bool = False
) -> int:
    output.check_report_path(to.report)
    output.check_report_path(to.out, "--out")
    if to.out and to.report and to.out.resolve() == to.report.resolve():
        raise UsageError("--out and --report name the same file; give each its own")
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.sync import documents, html, markdown, terminal

    with showing_progress(live=logs.has_terminal) as on_progress:
        made = api.plan(spec, scan=scan, on_progress=on_progress, out=to.out)
    if to.out:
        _log.info("Saved the plan in %s, for bqsync apply", to.out)
    is_saved = not to.report or output.save_report(to.report, html.plan_page(made))
    if format == "json":
        output.print_document(documents.plan_document(made))
    elif format == "markdown":
        typer.echo(markdown.plan_markdown(made, verbose=to.verbose).encode(), nl=False)
    else:
        terminal.show_plan(made, output.console(), verbose=to.verbose)
    if not (made.ok and is_saved):
        return exit_codes.FAILED
    return exit_codes.DIFFERENT if exit_code and made.has_changes else exit_codes.DONE
