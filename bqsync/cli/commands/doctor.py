"""`bqsync doctor`."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from functools import partial

from bqsync.cli import exit_codes, output
from bqsync.cli.locations import commands_by_location
from bqsync.cli.logs import Logs
from bqsync.cli.options import COPYING, command
from bqsync.config import values
from bqsync.config.options import Topic, option
from bqsync.config.spec import SPEC_OPTIONS, Spec
from bqsync.errors import BqsyncError, UsageError

_log = logging.getLogger(__name__)

_SELF_TEST = option(
    None,
    Topic.OPTIONS,
    "Try bqsync's assumptions about BigQuery, in scratch datasets of this project.",
    "PROJECT",
)
_ASSUMPTION = option(
    (),
    Topic.OPTIONS,
    "With --self-test: try only the assumptions with these ids.",
    "ID",
    values.texts,
)


@command(common=COPYING)
def doctor(
    spec: Spec,
    logs: Logs,
    self_test: str | None = _SELF_TEST,
    assumption: Sequence[str] = _ASSUMPTION,
    verbose: bool = option(False, Topic.OUTPUT, "Also show each thing that was checked."),
    as_json: bool = output.JSON,
) -> int:
    """Check that a sync could run, and say how to fix what is in its way.

    Give it the sync's options. It checks permissions, buckets, keys, tags, costs and quotas, and
    writes nothing. Exits 1 if there is a problem.

    --self-test checks BigQuery itself, in scratch datasets that it creates and removes. Add
    --dst-location and the two buckets for the cross-region routes, and --connection with
    --src-bucket for external and Iceberg tables.

    Example:
        bqsync doctor shop.sales=shop-dr.sales
        bqsync doctor --self-test shop-dev
    """
    if self_test:
        return _self_test(spec, logs, self_test, assumption, as_json=as_json)
    if assumption:
        raise UsageError("--assumption is for the self-test; add --self-test PROJECT")
    from bqsync import api
    from bqsync.cli.progress import showing_progress
    from bqsync.report.diagnosis import diagnosis_document, show_diagnosis

    with showing_progress(live=logs.has_terminal) as on_progress:
        found = api.doctor(spec, on_progress=on_progress)
    messages = (problem.message for problem in found.problems)
    advice = commands_by_location(spec, logs.arguments, messages)
    if as_json:
        output.print_document(diagnosis_document(found))
    else:
        show_diagnosis(found, output.console(), verbose=verbose)
        print(f"\n{advice}\n" if advice else "", end="")
    return exit_codes.DONE if found.ok else exit_codes.FAILED


def _self_test(
    spec: Spec, logs: Logs, project: str, assumptions: Sequence[str], *, as_json: bool
) -> int:
    from rich.console import Console

    from bqsync import api
    from bqsync.cli.process import stop_on_signal
    from bqsync.config.commands import SelfTestSpec
    from bqsync.report import self_test as report

    if spec.pairs:
        _log.warning("The self-test does not look at the pairs; for those, leave out --self-test")
    shared = {f.name: getattr(spec, f.name) for f in fields(SelfTestSpec) if f.name in SPEC_OPTIONS}
    console = Console(stderr=True) if as_json else output.console()
    try:
        with stop_on_signal() as stop:
            test = api.self_test(
                SelfTestSpec(project=project, assumptions=assumptions, **shared),
                on_start=partial(report.show_preview, console=console),
                on_trial=partial(report.show_trial, console=console),
                stop=stop,
            )
    except UsageError:
        raise
    except BqsyncError as error:
        if not as_json:
            raise
        # The usual error document would quote the message, which may hold names.
        logs.failure(error, unexpected=None)
        output.print_document(report.unstarted_document())
        return exit_codes.FAILED
    report.show_totals(test, console)
    if as_json:
        output.print_document(report.self_test_document(test))
    return exit_codes.DONE if test.ok else exit_codes.FAILED
