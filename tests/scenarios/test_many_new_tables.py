"""A first copy of many tables in one location, where one statement makes each."""

import pytest

from bqsync import State
from bqsync.sandbox import Fault
from tests.support.changed_source import leftovers, sample
from tests.support.moving_source import MovingSource, at_call
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows, encrypted, kms_key, resource


@pytest.fixture(autouse=True)
def one_is_many(monkeypatch):
    monkeypatch.setattr("bqsync.transfer.pins.MANY_NEW_OBJECTS", 1)


def is_statement(call):
    return call.method == "jobs.insert" and "COPY `" in str(call.body)


def test_a_table_takes_one_job_and_two_more_calls(near, sandbox):
    details = {"labels": {"team": "a"}, "description": "Sales", "clustering": {"fields": ["id"]}}
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY, **details)

    near.sync()

    on_copy = [c.method for c in sandbox.calls if c.resource == f"{near.dst}.t" and not c.job_kind]
    assert (on_copy, sum(map(is_statement, sandbox.calls))) == (["tables.get", "tables.patch"], 1)
    copy = resource(near, "{dst}.t")
    assert (copy["labels"]["team"], copy["description"]) == ("a", "Sales")
    assert "cloneDefinition" not in copy
    near.assert_same_rows()
    near.assert_converged()


def test_a_protected_table_keeps_its_pin(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(), **encrypted(kms_key("us")))

    near.sync()

    assert not any(map(is_statement, sandbox.calls))


@pytest.mark.parametrize("change", sample(MovingSource.CHANGES, 4))
def test_a_source_that_changes_before_the_statement_is_never_exposed(near, sandbox, change):
    table = MovingSource(near, "first copy")
    at_call(sandbox, is_statement, getattr(table, change))

    near.sync()

    assert table.partitions(table.copy) == table.partitions(table.source)
    assert (table.exposures, leftovers(near)) == ([], [])
    near.assert_synced()


def test_rows_written_after_the_instant_of_as_of_are_not_copied(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    then, edit = near.rows("{src}.t"), f"UPDATE `{near.src}.t` SET id = 0 WHERE TRUE"
    at_call(sandbox, lambda call: call.method == "jobs.insert", lambda: sandbox.query(edit))

    near.sync(as_of="now")

    assert near.rows("{dst}.t") == then != near.rows("{src}.t")


def test_a_refused_statement_gives_way_to_a_pin(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    refusal = Fault("error", "jobs.insert", reason="invalid", times=1)
    at_call(sandbox, is_statement, lambda: sandbox.inject(refusal))

    assert outcome(near.sync(), "t").state is State.CREATED

    assert sandbox.usage.jobs["copy"] == 1
    near.assert_synced()


def test_an_edit_between_the_check_and_the_stamp_is_repaired(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    edit = f"UPDATE `{near.dst}.t` SET id = 0 WHERE TRUE"
    at_call(sandbox, lambda call: call.method == "tables.patch", lambda: sandbox.query(edit))
    near.sync()

    near.assert_synced()


def test_a_run_that_is_killed_after_the_statement_is_finished(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(), labels={"team": "a"})
    at_call(sandbox, is_statement, lambda: sandbox.inject(Fault("kill_after", "jobs.insert")))
    near.try_sync()
    sandbox.clear_faults()
    assert sandbox.row_count(f"{near.dst}.t") == 4

    near.assert_synced()

    assert near.get("{dst}.t").labels["team"] == "a"


def test_a_job_is_not_polled_before_others_like_it_have_ended(near, sandbox):
    for number in range(6):
        sandbox.create_table(f"{near.src}.t{number}", "id:INT64", [{"id": 1}])
    sandbox.inject(Fault("slow_job", "jobs.insert", job_kind="copy", seconds=1))

    near.sync(concurrency=1)

    assert sandbox.usage.calls["jobs.get"] <= 2 * 6 + 6
