"""A self-test, as text for a terminal and as a JSON document that holds no names or data."""

import platform
from importlib.metadata import version

from rich.console import Console

from bqsync.model.diagnosis import Result, SelfTest, SelfTestPreview, Trial
from bqsync.model.schema import Json
from bqsync.model.words import counted
from bqsync.report.fields import cost_fields, envelope
from bqsync.report.sync.terminal import TerminalText
from bqsync.report.text import format_bytes, format_dollars

_STYLES = {Result.HELD: "green", Result.FAILED: "bold red", Result.NOT_TRIED: "yellow"}
_INDENT = 11
_LIBRARIES = ("google-cloud-bigquery", "google-cloud-storage", "google-auth")


def show_preview(preview: SelfTestPreview, console: Console) -> None:
    page, estimate = TerminalText(console), preview.estimate
    folders = f", and files below {' and '.join(map(str, preview.folders))}"
    page.prose(
        f"The self-test has {counted(preview.checks, 'check')}. It will create up to "
        f"{counted(preview.datasets + 1, 'dataset')} named {preview.name_pattern} in "
        f"{' and '.join(preview.locations)}, with tables of a few rows that expire after "
        f"{preview.expiry_hours} hours{folders if preview.folders else ''}. One check creates a "
        "disabled scheduled query. It removes them all when "
        f"it ends, also after Ctrl-C. It will bill up to about "
        f"{format_bytes(estimate.bytes_billed)} of queries ({format_dollars(estimate.dollars)})."
    )
    page.gap()
    page.show()


def show_trial(trial: Trial, console: Console) -> None:
    page = TerminalText(console)
    page.line((f"{trial.result:<{_INDENT}}", _STYLES[trial.result]), (trial.id, "bold"))
    page.prose(trial.claim, _INDENT, "dim")
    if trial.result is not Result.HELD:
        detail = f": {trial.detail}" if trial.detail else ""
        page.prose(f"{trial.reason}{detail}", _INDENT, bullet="why: ")
        page.prose(trial.if_wrong, _INDENT, bullet="if wrong: ")
    page.show()


def show_totals(test: SelfTest, console: Console) -> None:
    page, cost = TerminalText(console), test.cost
    page.line()
    page.warnings(test.left)
    counts = ", ".join(f"{test.count(result)} {result}" for result in Result)
    page.prose(f"{'Interrupted' if test.interrupted else 'Assumptions'}: {counts}", style="bold")
    page.prose(f"Billed {format_bytes(cost.bytes_billed)} ({format_dollars(cost.dollars)}).")
    if failed := [trial.id for trial in test.trials if trial.result is Result.FAILED]:
        page.prose(f"Failed: {', '.join(failed)}", style="bold red")
        page.prose("Please report this, with the output of --json, which holds no names or data.")
    if prevented := [trial.id for trial in test.trials if trial.prevented]:
        page.prose(f"Prevented by an error: {', '.join(prevented)}", style="yellow")
    page.show()


def self_test_document(test: SelfTest) -> Json:
    """Leaves out each `detail`, and the names of what is left."""
    return envelope("doctor", ok=test.ok) | {
        "self_test": True,
        "interrupted": test.interrupted,
        "versions": {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
        "summary": {result.name.lower(): test.count(result) for result in Result},
        "assumptions": [
            {
                "id": trial.id,
                "claim": trial.claim,
                "result": trial.result.value,
                "reason": trial.reason or None,
                "prevented": trial.prevented,
                "if_wrong": trial.if_wrong,
            }
            for trial in test.trials
        ],
        "not_removed": len(test.left),
        "cost": cost_fields(test.cost),
    }


def unstarted_document() -> Json:
    message = "the self-test could not start; its log says why"
    error = {"kind": "failure", "message": message, "problems": [message]}
    return envelope("doctor", ok=False) | {"self_test": True, "error": error}
