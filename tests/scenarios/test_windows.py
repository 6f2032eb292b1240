"""A date window limits what is compared, copied and deleted. A later run finds the rest."""

from bqsync.model.plan import PartitionState
from tests.support.changes import WITHOUT_TIME_COLUMN, copied, partitions, seed_days
from tests.support.holds import assert_held

SECOND_TO_FOURTH = {"latest_date": "2024-01-04", "days_before_latest_day": 2}
INSIDE = ["20240102", "20240103", "20240104"]


def test_both_ends_are_included_and_the_rest_waits_for_a_whole_run(near):
    seed_days(near)

    near.sync(**SECOND_TO_FOURTH)

    assert sorted(near.partitions("{dst}.t")) == INSIDE
    assert near.assert_converged(**SECOND_TO_FOURTH).cost.bytes_scanned == 0
    whole = near.assert_synced()
    assert (copied(whole), whole.cost.bytes_scanned) == (["20240101", "20240105"], 0)
    assert not [label for label in near.get("{dst}.t").labels if "window" in label]


def test_zero_days_is_the_latest_day_alone(near):
    seed_days(near)

    assert copied(near.sync(latest_date="2024-01-03", days_before_latest_day=0)) == ["20240103"]


def test_a_latest_date_alone_takes_everything_up_to_it(near):
    seed_days(near)

    assert copied(near.sync(latest_date="2024-01-02")) == ["20240101", "20240102"]


def test_changes_outside_are_left_alone_and_found_by_a_later_whole_run(near):
    seed_days(near, days=6)
    near.sync()
    near.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id IN (10, 30)")
    near.sql("DELETE `{src}.t` WHERE day IN ('2024-01-04', '2024-01-05')")
    near.sql("UPDATE `{dst}.t` SET total = 2 WHERE id = 60")
    before = near.partitions("{dst}.t")

    result = near.sync(**SECOND_TO_FOURTH)

    after = near.partitions("{dst}.t")
    assert [name for name in before if before[name] != after.get(name)] == INSIDE[1:]
    assert partitions(result, PartitionState.REMOVED) == ["20240104"]
    near.assert_converged(**SECOND_TO_FOURTH)
    assert_held(near)
    whole = near.assert_synced(allow_overwrite=True)
    assert copied(whole) == ["20240101", "20240106"]
    assert partitions(whole, PartitionState.REMOVED) == ["20240105"]


def test_an_edit_at_the_destination_is_found_by_runs_that_always_have_a_window(near):
    seed_days(near)
    near.sync(**SECOND_TO_FOURTH)
    near.sql("UPDATE `{dst}.t` SET total = 2 WHERE id = 30")

    assert_held(near, **SECOND_TO_FOURTH)
    assert copied(near.sync(**SECOND_TO_FOURTH, allow_overwrite=True)) == ["20240103"]


def test_a_sliding_window_scans_nothing_and_moves_each_day_once(near):
    seed_days(near, WITHOUT_TIME_COLUMN)

    runs = [near.sync(latest_date=f"2024-01-0{day}", days_before_latest_day=1) for day in (2, 3, 4)]

    assert [copied(run) for run in runs] == [["20240101", "20240102"], ["20240103"], ["20240104"]]
    assert [run.cost.bytes_scanned for run in runs] == [0, 0, 0]


def test_a_window_that_slides_over_an_unchanged_table_writes_nothing(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 10")

    near.assert_converged(**SECOND_TO_FOURTH)
    near.assert_converged(latest_date="2024-01-05", days_before_latest_day=2)


def test_where_nothing_changed_outside_a_whole_run_has_nothing_left_to_do(near):
    seed_days(near)
    near.sync()
    near.load("{src}.t", [{"id": 39, "day": "2024-01-03"}])

    near.sync(**SECOND_TO_FOURTH)

    assert near.assert_converged(check_depth="all").cost.bytes_scanned == 0


def test_a_deep_check_in_a_window_does_not_count_for_partitions_outside(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id IN (10, 30)")
    near.sync(time_columns="updated_at")

    assert copied(near.sync(check_depth="all", **SECOND_TO_FOURTH)) == ["20240103"]
    assert copied(near.assert_synced(check_depth="all")) == ["20240101"]


def test_a_window_takes_each_hour_and_month_that_it_touches_and_no_special_partition(near):
    times = [
        "2024-01-31 23:59:59",
        "2024-02-01 00:00:00",
        "2024-02-01 23:59:59",
        "2024-02-02 00:00:00",
    ]
    rows = [{"at_": at} for at in (*times, None)]
    for unit in ("HOUR", "MONTH"):
        partitioning = {"type": unit, "field": "at_"}
        near.table(f"{{src}}.{unit}", "at_:TIMESTAMP", rows, timePartitioning=partitioning)

    result = near.sync(latest_date="2024-02-01", days_before_latest_day=0)

    assert copied(result, "HOUR") == ["2024020100", "2024020123"]
    assert copied(result, "MONTH") == ["202402"]


def test_tables_without_dates_are_synced_whole(near):
    ranges = {"field": "id", "range": {"start": 0, "end": 3000, "interval": 1}}
    near.table("{src}.ranged", "id:INT64", [{"id": 1}, {"id": 2023}], rangePartitioning=ranges)
    near.table("{src}.plain", "id:INT64", [{"id": 1}])

    near.assert_synced(**SECOND_TO_FOURTH)
