import io
import re
from functools import partial
from pathlib import Path

import pytest
from rich.console import Console

from bqsync.model import actions
from bqsync.model.objects import Kind
from bqsync.model.plan import State
from bqsync.model.proof import Verdict
from bqsync.report.sync.terminal import show_plan, show_proof, show_sync
from tests.unit.report import samples
from tests.unit.report.samples import HOSTILE, outcome

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
show_steps = partial(show_plan, verbose=True)


def expected(name):
    return (Path(__file__).parent / "expected" / f"{name}.txt").read_text(encoding="utf-8")


def printed(show, value, *, terminal=False):
    file = io.StringIO()
    show(value, Console(file=file, width=80, force_terminal=terminal, _environ={}))
    return file.getvalue()


def test_a_plan_has_a_line_for_each_object_with_diffs_grants_and_totals():
    assert printed(show_plan, samples.busy_plan()) == expected("plan")


def test_a_verbose_plan_adds_routes_and_steps():
    assert printed(show_steps, samples.busy_plan()) == expected("plan-verbose")


def test_a_plan_without_work_says_so():
    text = printed(show_plan, samples.plan([outcome("t", State.UNCHANGED)]))
    assert "Nothing to do: 1 unchanged" in text


def test_conditional_steps_make_the_estimate_a_bound():
    step = samples.step("t", samples.copy("t"), conditional=True)
    text = printed(show_steps, samples.plan([outcome("t", State.UNDECIDED)], [step]))
    assert "if they differ, copy all rows" in text
    assert "At most: 1 job" in text


def test_a_sync_names_what_it_left_out_and_ends_with_the_summary():
    assert printed(show_sync, samples.result(samples.busy_outcomes())) == expected("sync")


def test_every_kind_of_change_counts_as_copied():
    outcomes = [outcome(str(state), state, reason=f"why {state}") for state in State]
    text = printed(show_sync, samples.result(outcomes))
    assert "4 copied, 1 unchanged, 1 removed, 1 failed, 1 refused, 1 blocked, 1 skipped" in text
    assert all(f"why {state}" in text for state in ("failed", "refused", "blocked", "skipped"))


def test_a_dataset_that_failed_is_counted():
    failed = outcome("", State.FAILED, Kind.DATASET, reason="cannot be listed")
    assert "1 failed" in printed(show_sync, samples.result([failed]))


def test_an_interrupted_sync_is_not_called_synced():
    text = printed(show_sync, samples.result(interrupted=True))
    assert text.startswith("Interrupted: 0 copied")


def test_a_proof_names_the_partitions_and_columns_that_differ():
    assert printed(show_proof, samples.busy_proof()) == expected("proof")


def test_a_proof_says_what_it_does_not_cover():
    proof = samples.proof([samples.checked("t", Verdict.EQUAL)], "-1", window="to 2025-01-31")
    text = printed(show_proof, proof)
    assert "Checked at depth -1" in text
    assert "to 2025-01-31" in text


def test_a_proof_of_nothing_is_not_called_equal():
    assert printed(show_proof, samples.proof()).startswith("Nothing to compare")


def test_a_terminal_gets_lines_that_fit():
    text = printed(show_plan, samples.busy_plan(), terminal=True)
    assert COLOUR.search(text)
    assert max(map(len, COLOUR.sub("", text).splitlines())) <= 80


@pytest.mark.parametrize("terminal", [False, True])
def test_long_names_are_never_broken(terminal):
    name = "long-name_" * 30
    failed = outcome(name, State.FAILED, reason=f"it needs {name}, which failed")
    for show, value in ((show_plan, samples.plan([failed])), (show_sync, samples.result([failed]))):
        assert printed(show, value, terminal=terminal).count(name) == 2


def test_metadata_is_neither_markup_nor_escapes():
    plan = samples.hostile_plan()
    proof = samples.proof([samples.checked(HOSTILE, Verdict.DIFFERENT, reasons=(HOSTILE,))])
    values = {show_plan: plan, show_sync: samples.result(plan.outcomes), show_proof: proof}
    for show, value in values.items():
        text = COLOUR.sub("", printed(show, value, terminal=True))
        assert "[red]x[/] :smile: \\x1b[2J" in text
        assert text.replace("\n", "").isprintable()


def test_a_command_in_a_warning_is_not_wrapped():
    command = "`gcloud storage buckets update gs://stage --lifecycle-file=rule.json --quiet`"
    plan = samples.plan(warnings=(f"it has no lifecycle rule; run {command} to add one",))
    assert command in printed(show_plan, plan, terminal=True)


def test_the_access_list_of_a_new_dataset_is_listed():
    owner = {"role": "OWNER", "userByEmail": "ann@example.com"}
    create = actions.CreateDataset(samples.DESTINATION, {"access": [owner]})
    step = samples.step("", create, kind=Kind.DATASET)
    assert "ann@example.com" in printed(show_plan, samples.plan(steps=[step]))


def test_objects_that_a_stopped_run_never_reached_are_summed_up():
    left = [
        outcome(f"t{n}", State.BLOCKED, reason="stopped early", code="stopped") for n in range(99)
    ]
    text = printed(show_sync, samples.result(left, interrupted=True))
    assert (text.count("table eu.sales.t"), text.count("stopped early")) == (20, 1)
    assert "and 79 more" in text
    assert "99 blocked" in text
