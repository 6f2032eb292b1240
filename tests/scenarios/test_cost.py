"""What a sync reads, moves and bills, and who pays."""

from datetime import date, timedelta

import pytest

from bqsync import State
from bqsync.model.actions import TakeFingerprints
from bqsync.model.plan import MINIMUM_BILLED_BYTES
from tests.support.changes import BY_DAY, WITH_TIME_COLUMN, copied, seed_days


def seed_many_days(site, sandbox, days):
    """Row n is alone on day n."""
    rows = [
        {"id": n, "day": str(date(2010, 1, 1) + timedelta(n)), "total": 1, "updated_at": 1}
        for n in range(days)
    ]
    sandbox.create_table(f"{site.src}.t", WITH_TIME_COLUMN, rows, **BY_DAY)


def test_3_of_1000_partitions_edited_reads_under_1_percent_and_moves_3(near, sandbox):
    seed_many_days(near, sandbox, 1000)
    near.sync()
    assert sandbox.usage.jobs["copy"] == 1
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id IN (5, 500, 999)")

    near.sync(check_depth="all")

    scanned, moved = sandbox.usage.table_bytes_scanned, sandbox.usage.partitions_moved
    near.sync(check_depth="all", do_day_partition_deep_check=True)
    assert (moved, scanned / sandbox.usage.table_bytes_scanned) == (3, 0.003)
    near.assert_same_rows()


def test_3000_of_3650_partitions_changed_is_one_job(near, sandbox):
    seed_many_days(near, sandbox, 3650)
    near.sync()
    sandbox.query(f"UPDATE `{near.src}.t` SET total = NULL WHERE id < 3000")

    result = near.sync()

    assert (len(copied(result)), sandbox.usage.jobs["copy"]) == (3000, 1)
    assert sum(row["total"] is None for row in sandbox.rows(f"{near.dst}.t")) == 3000


@pytest.mark.parametrize(("changed", "jobs"), [(2, 2), (8, 1)])
def test_across_regions_a_few_partitions_go_singly_and_most_go_as_one(far, sandbox, changed, jobs):
    seed_many_days(far, sandbox, 10)
    far.sync()
    far.sql(f"UPDATE `{{src}}.t` SET updated_at = 2 WHERE id < {changed}")

    far.sync()

    assert (sandbox.usage.jobs["extract"], sandbox.usage.jobs["load"]) == (jobs, jobs)
    far.assert_same_rows()


@pytest.mark.parametrize("payer", [None, "payer-p"])
def test_one_project_runs_every_job(far, sandbox, payer):
    seed_days(far)
    far.sync()
    far.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 30")
    earlier = len(sandbox.jobs())

    far.sync(analysis_project=payer)

    jobs = sandbox.jobs()[earlier:]
    assert {job["jobReference"]["projectId"] for job in jobs} == {payer or "new-p"}
    assert {job["configuration"]["jobType"] for job in jobs} >= {"QUERY", "EXTRACT", "LOAD"}


def test_the_plan_prices_what_it_would_scan_and_move(far):
    seed_days(far)
    far.sync()
    far.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 30")

    plan = far.plan(
        scan=False, check_depth="all", price_per_tib=2**40, transfer_price_per_gib=2**30
    )

    scans = [step for step in plan.steps if isinstance(step.action, TakeFingerprints)]
    assert [step.bytes_billed for step in scans] == [MINIMUM_BILLED_BYTES] * 2
    assert plan.estimate.bytes_moved == far.get("{src}.t").num_bytes / 5
    assert plan.estimate.dollars == plan.estimate.bytes_billed + plan.estimate.bytes_moved


def test_the_bill_is_what_bigquery_charged_and_no_more_than_was_estimated(far, sandbox):
    seed_days(far)
    far.sync()
    far.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 30")
    plan = far.plan(scan=False)

    cost = far.sync().cost

    assert cost.bytes_billed == sandbox.usage.bytes_billed
    assert cost.bytes_scanned == sandbox.usage.table_bytes_scanned
    assert cost.bytes_billed <= plan.spent.bytes_billed + plan.estimate.bytes_billed


@pytest.mark.parametrize("queries", [1, 5, 6, 7])
def test_a_run_stays_under_its_cap_and_the_next_one_finishes(near, sandbox, queries):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 30")
    cap = queries * MINIMUM_BILLED_BYTES

    result = near.try_sync(max_bytes_billed=cap, check_depth="all")

    assert sandbox.usage.bytes_billed <= cap
    # Listing each side bills two minimums, and hashing it one. The intent needs room for a
    # seventh, which is too little for the results.
    if queries < 7:
        (failed,) = (o for o in result.outcomes if o.state is State.FAILED)
        assert "--max-bytes-billed" in failed.reason
        assert near.rows("{dst}.t") != near.rows("{src}.t")
    else:
        near.assert_same_rows()
        assert any("--max-bytes-billed" in warning for warning in result.warnings)
    near.assert_synced()
