"""With no option given, no change is missed, and no command reports a state that is not so."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

import bqsync
from bqsync import BqsyncError, State
from bqsync.sandbox import Fault
from tests.support.changes import once, seed_days
from tests.support.saved_plans import Review
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAY_MS, DAYS, daily_rows, recreate

HOUR = 3600
UNTRACKED_UPDATE = "UPDATE `{src}.t` SET total = 2 WHERE id = 30"


def sql(site, *statements):
    for statement in statements:
        site.sandbox.query(site.name(statement), project=site.source_project)


def ids(site, name="{dst}.t"):
    return sorted(row["id"] for row in site.sandbox.rows(site.name(name)))


def standing(site, **options):
    (dataset,) = bqsync.status(site.spec(**options)).datasets
    return dataset.state


def where(condition):
    return {"rules": [{"tables": "^t$", "where": condition}]}


def assert_settled(site, **options):
    assert standing(site, **options) == "in sync"
    site.sync(**options)
    assert site.sandbox.writes == []


def test_an_update_that_leaves_the_time_column_alone_is_copied(site):
    seed_days(site)
    site.sync()
    sql(site, UNTRACKED_UPDATE)
    assert standing(site) == "behind"

    site.sync()

    site.assert_same_rows("t")
    assert_settled(site)


def test_such_an_update_scans_nothing_where_the_copy_is_free(near, sandbox):
    seed_days(near)
    near.sync()
    sql(near, UNTRACKED_UPDATE)

    near.sync()

    queries = [str(call.body) for call in sandbox.calls]
    assert [query for query in queries if "FARM_FINGERPRINT" in query] == []
    near.assert_same_rows("t")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE `{src}.t` SET total = 3 - total WHERE TRUE",
        "UPDATE `{src}.t` SET address = STRUCT('Oslo' AS city) WHERE id = 1",
        "CREATE OR REPLACE TABLE `{src}.t` AS SELECT * REPLACE (0 AS total) FROM `{src}.t`",
    ],
    ids=["values swapped", "nested field", "rebuilt"],
)
def test_other_changes_that_keep_counts_sizes_and_time_columns_are_copied(near, change):
    sql(
        near,
        "CREATE TABLE `{src}.t` AS SELECT id, id AS total, STRUCT('Bern' AS city) AS address, "
        "TIMESTAMP '2024-01-01' AS updated_at FROM UNNEST([1, 2]) AS id",
    )
    near.sync()
    sql(near, change)

    near.sync()

    near.assert_same_rows("t")


@pytest.mark.parametrize(
    "shallow", [{"check_depth": -1}, {"check_depth": -2}, {"time_columns": "updated_at"}], ids=str
)
def test_what_a_shallow_run_let_pass_is_found_by_the_next_default_run(far, shallow):
    seed_days(far)
    far.sync()
    sql(far, UNTRACKED_UPDATE)
    far.sync(**shallow)
    sql(far, "INSERT `{src}.t` VALUES (90, '2024-01-09', 1, 1)")
    far.sync(**shallow)

    far.sync()

    far.assert_same_rows("t")
    assert_settled(far)


def test_a_shallow_match_does_not_make_someone_elses_table_the_pairs_own(near):
    for dataset, total in (("{src}", 1), ("{dst}", 2)):
        row = {"id": 1, "total": total, "updated_at": 1}
        near.table(f"{dataset}.t", "id:INT64,total:INT64,updated_at:INT64", [row])
    theirs = near.rows("{dst}.t")
    near.try_sync(check_depth=-1)

    result = near.try_sync()

    assert (result.ok, near.rows("{dst}.t")) == (False, theirs)


@pytest.mark.parametrize("gained", [9, -9], ids=["row is kept", "row is filtered out"])
def test_under_a_filter_a_row_that_one_partition_lost_as_another_gained_one_goes(site, gained):
    site.table("{src}.t", DAYS, daily_rows(3) + daily_rows(3, id=7), timePartitioning=BY_DAY)
    site.sync(**where("id > 0"))
    sql(
        site,
        "DELETE `{src}.t` WHERE id = 1",
        f"INSERT `{{src}}.t` VALUES ({gained}, '2024-01-02')",
    )

    site.sync(**where("id > 0"))

    assert ids(site) == [n for n in ids(site, "{src}.t") if n > 0]
    assert_settled(site, **where("id > 0"))


@pytest.mark.parametrize("then", [{"as_of": "now"}, {}], ids=["as of now", "live"])
@pytest.mark.parametrize(
    "change",
    ["DELETE `{src}.t` WHERE id = 1", "UPDATE `{src}.t` SET id = -1 WHERE id = 1"],
    ids=["deleted", "filtered out"],
)
def test_a_row_that_goes_just_after_the_instant_is_removed_by_the_next_run(
    near, sandbox, change, then
):
    near.table("{src}.t", DAYS, daily_rows(2) + daily_rows(2, id=7), timePartitioning=BY_DAY)

    def reads_the_clock(call):
        return "CURRENT_TIMESTAMP" in str(call.body)

    once(sandbox.after_call, reads_the_clock, lambda: sql(near, change))
    near.sync(as_of="now", **where("id > 0"))
    assert (ids(near), 1 in ids(near, "{src}.t")) == ([1, 2, 7, 7], False)

    near.sync(**then, **where("id > 0"))

    assert ids(near) == [2, 7, 7]


@pytest.mark.parametrize(("before", "after"), [(None, 30), (60, 30), (30, None)])
def test_under_a_window_a_new_partition_expiry_is_applied_or_refused(near, clock, before, after):
    def layout(days):
        return BY_DAY | {"expirationMs": days and str(days * DAY_MS)}

    today = datetime.fromtimestamp(clock.now(), UTC).date()
    rows = [{"id": n, "day": str(today - timedelta(n))} for n in (0, 1, 2, 40)]
    near.table("{src}.t", DAYS, rows, timePartitioning=layout(before) if before else BY_DAY)
    near.sync()
    near.patch("{src}.t", timePartitioning=layout(after))

    result = near.try_sync(days_before_latest_day=1)

    is_applied = near.get("{dst}.t").time_partitioning.expiration_ms == (after and after * DAY_MS)
    assert is_applied or outcome(result, "t").state is State.REFUSED
    assert result.ok == is_applied


@pytest.mark.parametrize("window", [{"days_before_latest_day": 2}, {"days_before_latest_day": 0}])
def test_a_new_day_whose_rows_are_all_filtered_out_is_in_sync(near, window):
    near.table("{src}.t", DAYS, daily_rows(3), timePartitioning=BY_DAY)
    near.sync(latest_date="2024-01-03", **window, **where("id < 4"))
    sql(near, "INSERT `{src}.t` VALUES (4, '2024-01-04')")
    options = {"latest_date": "2024-01-04"} | window | where("id < 4")

    near.sync(**options)

    assert 4 not in ids(near)
    assert_settled(near, **options)


@pytest.mark.parametrize(
    "old_layout",
    [{}, {"rangePartitioning": {"field": "id", "range": {"start": 0, "end": 9, "interval": 1}}}],
    ids=["unpartitioned", "by range"],
)
def test_under_a_pruned_window_a_table_that_becomes_day_partitioned_is_rebuilt(near, old_layout):
    window = {
        "latest_date": "2024-01-04",
        "days_before_latest_day": 2,
        "prune_outside_window": True,
    }
    near.table("{src}.t", DAYS, daily_rows(), **old_layout)
    near.table("{src}.other", "id:INT64", [{"id": 1}])
    near.sync(**window)
    recreate(near, "{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)

    assert near.plan(**window).ok
    assert standing(near, **window) == "behind"
    near.sync(**window)

    assert ids(near) == [2, 3, 4]
    assert near.get("{dst}.t").time_partitioning.field == "day"
    assert_settled(near, **window)


@pytest.mark.parametrize("before", [{}, where("id > 1")], ids=["new filter", "changed filter"])
@pytest.mark.parametrize("layout", [{"timePartitioning": BY_DAY}, {}], ids=["days", "whole"])
def test_a_plan_made_without_scans_for_a_new_filter_is_applied(near, tmp_path, before, layout):
    near.table("{src}.t", DAYS, daily_rows() + daily_rows(id=7), **layout)
    near.sync(**before)
    review = Review(near, tmp_path)
    review.save(scan=False, **where("id > 2"))

    result = review.apply()

    assert [(each.code, each.reason) for each in result.outcomes if each.state.is_fault] == []
    assert ids(near) == [3, 4, 7, 7, 7, 7]


@pytest.mark.parametrize(
    "change", ["INSERT `{src}.t` VALUES (31, '2024-01-03', 1, 1)", UNTRACKED_UPDATE]
)
def test_after_a_detach_is_undone_no_edit_is_reported(near, change):
    seed_days(near)
    near.table("{src}.other", "id:INT64", [{"id": 1}])
    near.sync()
    assert bqsync.detach(near.spec()).ok
    assert bqsync.detach(near.spec(), undo=True).ok
    sql(near, change)
    assert standing(near) != "edited"

    result = near.sync()

    assert [str(each.subject) for each in result.outcomes if each.destructive] == []
    near.assert_same_rows("t")


@pytest.mark.parametrize(
    "only", ["CREATE VIEW `{src}.v` AS SELECT 1 AS n", "CREATE FUNCTION `{src}.f`() AS (1)"]
)
def test_detaching_a_dataset_without_tables_gives_no_warning(near, only):
    sql(near, only)
    near.sync()

    result = bqsync.detach(near.spec())

    assert result.ok
    assert [*result.warnings, *(w for each in result.outcomes for w in each.warnings)] == []


@pytest.fixture(params=[1, -1], ids=["an hour fast", "an hour slow"])
def wrong_clock(request, sandbox, clock, monkeypatch):
    class Skewed:
        sleep = clock.sleep

        def now(self):
            return clock.now() + request.param * HOUR

    monkeypatch.setattr("bqsync.gcp.connection.Clock", Skewed)


def kill_once_rows_have_landed(site):
    def die(_job):
        if f"{site.dst}.t" in site.sandbox.tables(site.dst) and ids(site):
            site.sandbox.inject(Fault("kill"))

    site.sandbox.after_job.append(die)
    with suppress(BqsyncError):
        site.try_sync()
    site.sandbox.after_job.remove(die)
    site.sandbox.clear_faults()


def test_under_a_wrong_clock_a_killed_runs_rows_are_the_pairs_own(near, clock, wrong_clock):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    kill_once_rows_have_landed(near)
    clock.sleep(600)
    sql(near, "UPDATE `{src}.t` SET id = 2 WHERE TRUE")

    near.sync(max_delete=0)

    assert ids(near) == [2]


def test_under_a_wrong_clock_a_killed_run_owns_no_older_table(near, clock, wrong_clock):
    near.table("{dst}.theirs", "id:INT64", [{"id": 7}])
    for name in ("t", "theirs"):
        near.table(f"{{src}}.{name}", "id:INT64", [{"id": 1}])
    clock.sleep(600)
    near.options["max_delete"] = 0
    kill_once_rows_have_landed(near)

    result = near.try_sync()

    assert (result.ok, ids(near, "{dst}.theirs")) == (False, [7])
