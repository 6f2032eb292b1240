"""When a few things have changed, a run reads those and little else."""

import pytest

from bqsync.model.plan import State
from bqsync.read import unchanged
from tests.support.site import outcome
from tests.support.skipping import (
    BY_DAY,
    EDIT,
    EVERYTHING,
    ROWS,
    SCHEMA,
    assert_held,
    assert_nothing_read_or_written,
    fill,
    read_in_full,
    run,
)


@pytest.fixture
def shop(near, monkeypatch):
    return fill(near, monkeypatch)


def day(number, days_before=0):
    return {"latest_date": f"2024-01-0{number}", "days_before_latest_day": days_before}


def test_the_calls_of_a_busy_night_do_not_grow_with_the_objects(shop, sandbox):
    calls = []
    for night, numbers in enumerate((range(3), range(3, 12))):
        for number in numbers:
            sandbox.create_table(f"{shop.src}.t{number}", SCHEMA)
            sandbox.create_view(f"{shop.src}.v{number}", f"SELECT id FROM `{shop.src}.t{number}`")
        shop.sync()
        sandbox.append_rows(f"{shop.src}.plain", ROWS)
        sandbox.append_rows(f"{shop.src}.other", ROWS)
        run(shop, f"CREATE OR REPLACE VIEW `{{src}}.totals` AS SELECT {night} AS ids")
        shop.sync()
        assert read_in_full(shop) == {"plain", "other", "totals"}
        calls.append(sum(call.method != "jobs.get" for call in sandbox.calls))
    shop.assert_same_rows("plain", "other")
    assert calls[0] == calls[1] <= 58


def test_copies_that_were_dropped_or_recreated_are_read_alone(shop):
    shop.sync()
    run(shop, "DROP TABLE `{dst}.daily`; CREATE OR REPLACE VIEW `{dst}.totals` AS SELECT 1 AS ids")
    assert_held(shop, "totals")
    assert read_in_full(shop) == {"daily", "totals"}
    shop.assert_same_rows("daily")
    assert outcome(shop.sync(allow_overwrite=True), "totals").state is State.UPDATED


def test_an_earlier_copy_renamed_back_is_found_beside_a_dropped_one(shop):
    shop.options["table_or_views_to_exclude"] = ["spare"]
    shop.sync()
    run(shop, "ALTER TABLE `{dst}.plain` RENAME TO spare")
    run(shop, EDIT)
    shop.sync()
    run(shop, "DROP TABLE `{dst}.plain`; ALTER TABLE `{dst}.spare` RENAME TO plain")
    run(shop, "DROP TABLE `{dst}.daily`")
    assert_held(shop, "plain")
    shop.sync(allow_overwrite=True)
    shop.assert_same_rows("plain", "daily")


def test_only_the_views_under_a_changed_one_are_read_and_they_decide_its_order(shop, sandbox):
    sandbox.create_view(f"{shop.src}.low", f"SELECT * FROM `{shop.src}.plain`")
    sandbox.create_view(f"{shop.src}.high", f"SELECT * FROM `{shop.src}.low`")
    shop.sync()
    run(shop, "ALTER TABLE `{src}.plain` ADD COLUMN note STRING")
    sandbox.create_view(f"{shop.src}.notes", f"SELECT note FROM `{shop.src}.high`")
    steps = {step.id: step for step in shop.sync().plan.steps}
    assert read_in_full(shop) == {"plain", "low", "high", "notes"}
    (create,) = (step for step in steps.values() if str(step.subject).endswith(".notes"))
    # The dataset's step records the intent.
    needed = {str(steps[need].subject.name) for need in create.needs}
    assert needed == {shop.dst, f"{shop.dst}.plain"}


def test_a_stricter_release_reads_everything_once(shop, monkeypatch):
    shop.sync()
    monkeypatch.setattr(unchanged, "_STRICTNESS", 99)
    assert not shop.plan().has_changes
    shop.sync()
    assert read_in_full(shop) == EVERYTHING
    assert_nothing_read_or_written(shop)


def test_a_window_uses_the_records_of_a_full_run(shop):
    shop.sync()
    assert_nothing_read_or_written(shop, **day(2))


def test_a_window_that_moves_on_reads_a_table_only_for_days_that_are_new_to_it(shop):
    shop.sync(**day(1))
    assert_nothing_read_or_written(shop, **day(1))
    shop.sync(**day(2))
    assert read_in_full(shop) == {"daily"}
    shop.assert_same_rows("daily")
    assert_nothing_read_or_written(shop, **day(3, days_before=1))


@pytest.mark.parametrize("options", [{}, day(2, days_before=1)], ids=["full", "wider"])
def test_a_change_outside_the_window_is_found_by_the_first_run_that_covers_it(shop, options):
    shop.sync()
    run(shop, "UPDATE `{src}.daily` SET updated_time = NULL WHERE day < '2024-02-01'")
    shop.sync(**day(2))
    assert_nothing_read_or_written(shop, **day(2))
    shop.sync(**options)
    assert read_in_full(shop) == {"daily"}
    shop.assert_same_rows("daily")


def test_a_source_that_is_renamed_back_is_not_taken_for_unchanged(shop, sandbox):
    shop.options |= {"table_or_views_to_exclude": ["old", "new"], "check_depth": "all"}
    shop.sync()
    sandbox.create_table(f"{shop.src}.new", SCHEMA, [row | {"id": 9} for row in ROWS], **BY_DAY)
    for away, back in (("old", "new"), ("new", "old")):
        run(shop, f"ALTER TABLE `{{src}}.daily` RENAME TO {away}")
        run(shop, f"ALTER TABLE `{{src}}.{back}` RENAME TO daily")
        shop.sync(**day(2))
    shop.assert_same_rows("daily")


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
def test_rows_deleted_within_the_window_are_noticed(shop, sandbox, side):
    sandbox.append_rows(f"{shop.src}.daily", [{"id": 5, "day": "2024-01-02"}])
    shop.sync(**day(2))
    run(shop, "DELETE FROM `{side}.daily` WHERE day = '2024-01-02' AND id = 5", side)
    shop.options |= day(2)
    if side == "{dst}":
        assert_held(shop, "daily")
    assert outcome(shop.sync(allow_overwrite=side == "{dst}"), "daily").state is State.COPIED
