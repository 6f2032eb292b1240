"""BigQuery's rate limits and daily quotas."""

from datetime import date, timedelta

import pytest

from bqsync import State
from bqsync.gcp.clock import Rate
from bqsync.sandbox import Fault
from tests.support.changed_source import BY_DAY, is_job, leftovers
from tests.support.site import outcome

DAY = 24 * 3600


def daily_rows(count):
    return [{"day": str(date(2015, 1, 1) + timedelta(n))} for n in range(count)]


def synced_days(site, *, held, changed):
    site.sandbox.create_table(
        f"{site.src}.events", "day:DATE", daily_rows(held), timePartitioning=BY_DAY
    )
    site.sync()
    site.sandbox.append_rows(f"{site.src}.events", daily_rows(changed))


def assert_same_counts(site):
    source, copy = (site.sandbox.partitions(f"{side}.events") for side in (site.src, site.dst))
    assert copy == source


def test_writes_to_one_table_are_paced_to_its_rate_limit(near, sandbox):
    synced_days(near, held=130, changed=60)
    sandbox.enable_quotas()

    near.sync()

    assert sandbox.usage.jobs["copy"] == 60
    assert sandbox.usage.rate_limit_refusals == 0
    assert_same_counts(near)


def test_new_tables_are_paced_to_the_rate_of_inserts(near, sandbox):
    for number in range(18):
        sandbox.create_table(f"{near.src}.empty{number}", "id:INT64")
    sandbox.enable_quotas()

    near.sync()

    assert sandbox.usage.calls["tables.insert"] == 18 + 1, "the tables and the ledger"
    assert sandbox.usage.rate_limit_refusals == 0


def test_calls_that_arrive_together_stay_under_the_rate_limit(near, sandbox, monkeypatch):
    # A stall has the same effect: the calls are no longer evenly spaced.
    monkeypatch.setattr("bqsync.gcp.rest._DEFAULT_RATE", Rate(1000, 0.1))
    for number in range(150):
        sandbox.create_table(f"{near.src}.empty{number}", "id:INT64")
    sandbox.enable_quotas()

    near.plan()

    assert sandbox.usage.calls["tables.get"] >= 150
    assert sandbox.usage.rate_limit_refusals == 0


def test_most_of_ten_years_of_partitions_take_one_copy_job(near, sandbox):
    synced_days(near, held=3650, changed=3000)

    near.sync()

    assert sandbox.usage.jobs["copy"] == 1
    assert_same_counts(near)


def test_a_projects_quota_stops_the_work_that_needs_it_and_no_other(far, sandbox, clock):
    for name in "abcd":
        sandbox.create_table(f"{far.src}.{name}", "id:INT64", [{"id": 1}])
    sandbox.create_view(f"{far.src}.one", "SELECT 1 AS n")
    sandbox.enable_quotas(load_jobs_per_day=2)

    result = far.try_sync(concurrency=1)

    failed = [o for o in result.outcomes if o.state is State.FAILED]
    assert [o.code for o in failed] == ["quota", "quota"]
    assert all("load jobs per project" in o.reason and "will resume" in o.reason for o in failed)
    assert outcome(result, "one").state is State.CREATED
    assert (sandbox.usage.quota_refusals, sandbox.usage.jobs["extract"]) == (1, 3)
    assert leftovers(far) == []
    clock.sleep(DAY)
    assert far.assert_synced().count(State.UNCHANGED) == 3


def test_a_tables_quota_stops_that_table_alone_whatever_it_is_called(near, sandbox):
    for name in ("project", "shops", "user"):
        sandbox.create_table(f"{near.src}.{name}", "id:INT64", [{"id": 1}])
    message = "Quota exceeded: my-project:d.project exceeded quota for imports per table"
    sandbox.inject(
        Fault("job_error", resource=f"{near.dst}.project", reason="quotaExceeded", message=message)
    )

    result = near.try_sync(concurrency=1)

    assert (outcome(result, "project").code, result.count(State.CREATED)) == ("quota", 2)


def test_a_rerun_copies_only_the_partitions_that_the_quota_held_back(near, sandbox, clock):
    synced_days(near, held=12, changed=5)
    sandbox.enable_quotas(column_partition_modifications_per_day=3)
    assert outcome(near.try_sync(), "events").code == "quota"
    clock.sleep(DAY)

    near.sync()

    assert sum(is_job(call, "copy") for call in sandbox.calls) == 2
    assert_same_counts(near)


@pytest.mark.parametrize("effect", ["error", "job_error"])
def test_a_full_queue_is_waited_out(near, sandbox, effect):
    sandbox.create_table(f"{near.src}.shops", "id:INT64", [{"id": 1}])
    message = "Your project and region exceeded quota for max number of jobs that can be queued"
    sandbox.inject(Fault(effect, job_kind="copy", reason="quotaExceeded", message=message, times=2))

    near.assert_synced()
