"""Plans and results say how many rows go, and --max-shrink limits that."""

import io

import pytest
from rich.console import Console

from bqsync import State
from bqsync.model.plan import Loss, Risk
from bqsync.report.sync import documents, html, terminal
from bqsync.sandbox import Fault
from tests.support.changes import seed_days
from tests.support.site import outcome


def shown(show, value):
    console = Console(file=io.StringIO(), width=200)
    show(value, console)
    return console.file.getvalue()


@pytest.fixture
def four(near, sandbox):
    """Four tables of 100 rows, in sync."""
    for name in "abcd":
        sandbox.create_table(f"{near.src}.{name}", "id:INT64", [{"id": n} for n in range(100)])
    near.sync()
    return near


def test_every_output_says_how_many_rows_go(four):
    four.sql("TRUNCATE TABLE `{src}.a`")
    four.sql("DELETE FROM `{src}.b` WHERE id > 0")
    four.load("{src}.c", [{"id": 100}])
    four.options["allow_shrink"] = ["^[ab]$"]

    plan, result = four.plan(), four.assert_synced()

    page = html.sync_page(result)
    for text in (shown(terminal.show_plan, plan), shown(terminal.show_sync, result), page):
        assert "emptied: loses its 100 rows" in text
        assert "loses 99 of its 100 rows" in text
        assert "empties 1 table, removes 199 rows" in text
    for document in (documents.plan_document(plan), documents.sync_document(result)):
        found = [(o["loss"]["rows"], o["destructive"], o["emptied"]) for o in document["objects"]]
        assert sorted(found) == [(0, False, False)] * 2 + [(99, True, False), (100, True, True)]
        assert document["summary"]["loss"]["rows"] == 199
    assert sum(step.loss.rows for step in plan.steps if step.risk is Risk.DESTROY) == 199


def test_each_partition_that_shrinks_counts_though_the_table_grows(site):
    seed_days(site)
    site.sync()
    site.sql("DELETE FROM `{src}.t` WHERE id IN (10, 11, 12, 20)")
    site.load("{src}.t", [{"id": n, "day": "2024-01-09"} for n in range(9)])

    assert outcome(site.sync(), "t").loss == Loss(rows=4, partitions=1)


def test_what_was_written_at_the_destination_is_marked(four):
    four.load("{dst}.a", [{"id": 100}])
    four.sql("UPDATE `{dst}.b` SET id = -1 WHERE id = 1")
    four.table("{dst}.new", "id:INT64", [{"id": 1}, {"id": 2}])

    assert not [o for o in four.plan().outcomes if o.destructive]
    outcomes = four.plan(allow_overwrite=True).outcomes
    losses = {o.subject.name.name: o.loss for o in outcomes if o.destructive}

    assert losses == {
        "a": Loss(rows=1, edits=1),
        "b": Loss(edits=1),
        "new": Loss(rows=2, objects=1, edits=1),
    }


def test_a_step_that_failed_has_removed_nothing(four, sandbox):
    four.sql("DELETE FROM `{src}.a` WHERE id > 49")
    sandbox.inject(Fault("job_error", job_kind="copy", reason="invalid"))

    failed = outcome(four.try_sync(), "a")

    assert (failed.state, failed.loss, failed.destructive) == (State.FAILED, Loss(), False)


def test_max_shrink_holds_back_only_the_tables_past_it(four):
    four.sql("DELETE FROM `{src}.a` WHERE id < 11")
    four.sql("DELETE FROM `{src}.b` WHERE id < 10")
    four.sql("DROP TABLE `{src}.c`")
    four.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.a`")

    result = four.try_sync(max_shrink=10, allow_mass_delete=True)

    faults = {o.subject.name.name: o.code for o in result.outcomes if o.state.is_fault}
    assert faults == {"a": "shrink", "c": "shrink"}
    assert "11 of its 100 rows (11%)" in outcome(result, "a").reason
    assert [four.get(f"{{dst}}.{name}").num_rows for name in "abc"] == [100, 90, 100]
    assert "v" in four.names("{dst}")
    four.assert_synced(max_shrink=100)
