"""Each route puts rows in the right partitions, and leaves the other partitions alone."""

import pytest

from bqsync import State
from bqsync.model.actions import MoveFiles
from tests.support.holds import assert_held
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows

SPECIAL = [{"id": 90}, {"id": 91, "day": "1900-01-01"}]
BY_TENS = {"field": "id", "range": {"start": "0", "end": "100", "interval": "10"}}


def counts(site, name):
    return {partition: rows for partition, (rows, _) in site.partitions(name).items()}


def rewritten(before, after):
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def by_ingestion(site, name, schema, days=4):
    site.table(name, schema, timePartitioning={"type": "DAY"})
    rows = ", ".join(f"(TIMESTAMP '2024-01-{n:02}', {n})" for n in range(1, days + 1))
    site.sql(f"INSERT INTO `{name}` (_PARTITIONTIME, id) VALUES {rows}")


def test_ingestion_time_is_kept(site):
    by_ingestion(site, "{src}.plain", "id:INT64")
    by_ingestion(site, "{src}.encoded", "id:INT64,span:INTERVAL")
    site.sync()
    before = site.partitions("{dst}.plain"), site.partitions("{dst}.encoded")
    for name in ("plain", "encoded"):
        site.load(f"{{src}}.{name}$20240102", [{"id": 20}])

    site.assert_synced()

    for name, earlier in zip(("{dst}.plain", "{dst}.encoded"), before, strict=True):
        assert counts(site, name) == {"20240101": 1, "20240102": 2, "20240103": 1, "20240104": 1}
        assert rewritten(earlier, site.partitions(name)) == {"20240102"}


def test_special_partitions_are_replaced_and_removed_alone(site):
    site.table("{src}.t", DAYS, daily_rows(6) + SPECIAL, timePartitioning=BY_DAY)
    site.patch("{src}.t", requirePartitionFilter=True)
    site.sync()
    before = site.partitions("{dst}.t")
    site.load("{src}.t", [{"id": 92}, {"id": 93, "day": "2024-01-02"}])
    site.sql("DELETE FROM `{src}.t` WHERE day = '1900-01-01'")

    result = site.assert_synced()

    after = site.partitions("{dst}.t")
    assert rewritten(before, after) == {"__NULL__", "__UNPARTITIONED__", "20240102"}
    assert "no job can replace a special partition" in outcome(result, "t").route


def test_ranges_hours_and_months_are_followed(site):
    times = [{"id": n * 10, "at": f"2024-0{n}-01 0{n}:30:00"} for n in range(1, 6)]
    layouts = {
        "ranged": {"rangePartitioning": BY_TENS},
        "hourly": {"timePartitioning": {"type": "HOUR", "field": "at"}},
        "monthly": {"timePartitioning": {"type": "MONTH", "field": "at"}},
    }
    for name, layout in layouts.items():
        site.table(f"{{src}}.{name}", "id:INT64,at:DATETIME", times, **layout)
    site.sync()
    before = {name: site.partitions(f"{{dst}}.{name}") for name in layouts}
    for name in layouts:
        site.load(f"{{src}}.{name}", [times[1], {"id": -5}])

    site.assert_synced()

    assert {n: rewritten(before[n], site.partitions(f"{{dst}}.{n}")) for n in layouts} == {
        "ranged": {"20", "__UNPARTITIONED__"},
        "hourly": {"2024020102", "__NULL__"},
        "monthly": {"202402", "__NULL__"},
    }


def test_an_emptied_table_is_emptied_and_filled_again(site):
    for name in ("t", "other"):
        site.table(f"{{src}}.{name}", DAYS, daily_rows(), labels={"team": "a"})
    site.sync()
    site.sql("TRUNCATE TABLE `{src}.t`")

    assert outcome(site.assert_synced(), "t").reason == "empty at the source"

    site.load("{src}.t", daily_rows(2))
    site.assert_synced()
    assert site.get("{dst}.t").labels["team"] == "a"


def test_more_partitions_than_one_job_may_write(far, sandbox):
    days = [{"id": n} for n in range(4010)]
    wide = {"field": "id", "range": {"start": "0", "end": "5000", "interval": "1"}}
    sandbox.create_table(f"{far.src}.t", "id:INT64", days[:4000], rangePartitioning=wide)
    sandbox.append_rows(f"{far.src}.t", days[4000:])

    far.sync()

    assert sandbox.partitions(f"{far.dst}.t") == {str(n): 1 for n in range(4010)}
    assert sum(sandbox.usage.jobs.values()) < 10
    sandbox.append_rows(f"{far.src}.t", days[:1200:2])
    sandbox.query(f"DELETE FROM `{far.src}.t` WHERE id >= 3400")

    far.sync()

    assert sandbox.partitions(f"{far.dst}.t") == sandbox.partitions(f"{far.src}.t")
    assert sum(sandbox.usage.calls.values()) < 100
    far.assert_converged()


@pytest.mark.parametrize("absent", ["src_bucket", "dst_bucket"])
def test_one_bucket_is_enough(far, absent):
    del far.options[absent]
    far.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    far.table("{src}.encoded", "span:INTERVAL", [{"span": "P1D"}])

    result = far.assert_synced()

    assert not [step for step in result.plan.steps if isinstance(step.action, MoveFiles)]


@pytest.fixture
def bucketless(far):
    del far.options["src_bucket"], far.options["dst_bucket"]
    return far


def test_with_no_bucket_whole_tables_go_by_copy_job(bucketless):
    site = bucketless
    by_ingestion(site, "{src}.t", "id:INT64,span:INTERVAL")
    site.patch("{src}.t", description="kept", labels={"team": "a"})
    assert "cross-region copy job" in outcome(site.sync(), "t").route
    site.load("{src}.t$20240102", [{"id": 20}])
    site.assert_synced()
    site.patch(
        "{dst}.t",
        schema={
            "fields": [
                *site.get("{dst}.t").to_api_repr()["schema"]["fields"],
                {"name": "extra", "type": "BOOL"},
            ]
        },
    )

    assert_held(site)
    assert outcome(site.assert_synced(allow_overwrite=True), "t").state is State.REPLACED

    assert counts(site, "{dst}.t") == counts(site, "{src}.t")
    assert site.get("{dst}.t").description == "kept"


def test_with_no_bucket_a_window_is_refused_only_if_rows_have_to_move(bucketless):
    site, window = bucketless, {"latest_date": "2024-01-04", "days_before_latest_day": 0}
    site.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    site.sync()
    before = site.rows("{dst}.t")

    same = site.sync(**window, do_day_partition_deep_check=True)
    site.load("{src}.t", daily_rows())
    refused = outcome(site.try_sync(**window), "t")

    assert outcome(same, "t").state is State.UNCHANGED
    assert (refused.state, refused.code) == (State.REFUSED, "needs-bucket")
    assert "--src-bucket" in refused.reason
    assert site.rows("{dst}.t") == before


def test_a_table_that_copy_jobs_refuse_goes_by_statements(site):
    site.table("{src}.t", f"{DAYS},old:STRING", daily_rows(), timePartitioning=BY_DAY)
    site.sync()
    for side in ("{src}", "{dst}"):
        site.sql(f"ALTER TABLE `{side}.t` DROP COLUMN old")
    site.load("{src}.t", daily_rows(1))

    assert_held(site)
    site.assert_synced(allow_overwrite=True)
