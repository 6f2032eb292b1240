"""Every kind of partition is compared, copied and removed by itself."""

from datetime import UTC, datetime, timedelta

import pytest

from bqsync.model.plan import PartitionState
from tests.support.changes import BY_DAY, copied, partitions, seed_days
from tests.support.holds import assert_held
from tests.support.site import outcome

ID_LENGTHS = {"HOUR": 10, "DAY": 8, "MONTH": 6, "YEAR": 4}
TIMES = ["2021-06-15 12:00:00", "2022-12-31 23:59:59.999999", "2023-01-01 00:00:00"]
TIMES += ["2024-02-29 01:02:03", "2025-03-03 03:03:03"]
HOURS = ["2021061512", "2022123123", "2023010100", "2024022901", "2025030303"]
DAY_MS = 24 * 3600 * 1000


def seed_units(site, column_type, units):
    for unit in units:
        name, partitioning = f"{{src}}.{unit}", {"type": unit}
        if column_type == "ingestion time":
            site.table(name, "id:INT64,n:INT64", timePartitioning=partitioning)
            for n, hour in enumerate(HOURS):
                site.load(f"{name}${hour[: ID_LENGTHS[unit]]}", [{"id": n, "n": 0}])
        else:
            keys = [time[:10] if column_type == "DATE" else time for time in TIMES]
            rows = [{"id": n, "n": 0, "k": key} for n, key in enumerate(keys)]
            schema = f"id:INT64,n:INT64,k:{column_type}"
            site.table(name, schema, rows, timePartitioning=partitioning | {"field": "k"})


def row_counts(site, name):
    return {partition: rows for partition, (rows, _) in site.partitions(name).items()}


@pytest.mark.parametrize(
    ("crosses", "column_type", "units"),
    [
        (False, "TIMESTAMP", ["HOUR", "DAY", "MONTH", "YEAR"]),
        (False, "DATETIME", ["HOUR", "DAY", "MONTH", "YEAR"]),
        (False, "DATE", ["DAY", "MONTH", "YEAR"]),
        (False, "ingestion time", ["HOUR", "YEAR"]),
        (True, "DATETIME", ["MONTH"]),
        (True, "ingestion time", ["DAY", "MONTH"]),
    ],
)
def test_the_edited_partition_moves_and_the_deleted_one_goes(
    make_site, crosses, column_type, units
):
    site = make_site(crosses)
    seed_units(site, column_type, units)
    site.sync()
    for unit in units:
        site.sql(f"UPDATE `{{src}}.{unit}` SET n = IF(id = 1, 1, n) WHERE id IN (1, 2)")
        site.sql(f"DELETE `{{src}}.{unit}` WHERE id = 3")

    result = site.assert_synced(check_depth="all")

    for unit in units:
        ids = [hour[: ID_LENGTHS[unit]] for hour in HOURS]
        assert copied(result, unit) == [ids[1]]
        assert partitions(result, PartitionState.REMOVED, unit) == [ids[3]]
        assert row_counts(site, f"{{dst}}.{unit}") == row_counts(site, f"{{src}}.{unit}")


def test_ranges_may_be_negative_and_the_last_may_be_short(near):
    ranges = {"field": "k", "range": {"start": -25, "end": 22, "interval": 10}}
    rows = [{"k": k, "n": 0} for k in (-26, -25, -16, -15, -5, 4, 5, 15, 21, 22, 24, None)]
    near.table("{src}.t", "k:INT64,n:INT64", rows, rangePartitioning=ranges)
    near.sync()
    near.sql("UPDATE `{src}.t` SET n = 1 WHERE k IN (-16, 21)")
    assert copied(near.assert_synced(check_depth="all")) == ["-25", "15"]
    near.sql("UPDATE `{src}.t` SET n = 1 WHERE k = 22")

    assert copied(near.assert_synced(check_depth="all")) == ["__UNPARTITIONED__"]


def test_special_partitions_are_compared_copied_and_removed_under_a_required_filter(site):
    seed_days(site, requirePartitionFilter=True, **BY_DAY)
    odd = [(1, None), (2, "1959-12-31"), (3, "2160-01-01")]
    site.load("{src}.t", [{"id": n, "day": day, "updated_at": 1} for n, day in odd])
    site.assert_synced()
    site.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE day IS NULL")
    site.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE day = '2160-01-01'")

    result = site.assert_synced(time_columns="updated_at")

    assert outcome(result, "t").reason == "2 partitions with a different fingerprint"
    assert copied(result) == ["__NULL__", "__UNPARTITIONED__"]
    site.sql("DELETE `{src}.t` WHERE day IS NULL")
    assert partitions(site.assert_synced(), PartitionState.REMOVED) == ["__NULL__"]


def test_a_row_that_moves_between_partitions_moves_at_the_destination(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET day = '2024-01-04' WHERE id = 30")

    assert copied(near.assert_synced()) == ["20240103", "20240104"]


def test_a_partition_that_only_the_destination_has_is_removed_only_if_allowed(near):
    seed_days(near)
    near.sync()
    near.load("{dst}.t", [{"id": 90, "day": "2024-01-09"}])

    assert_held(near)
    assert (
        outcome(near.assert_synced(allow_overwrite=True), "t").reason
        == "1 partition gone from the source"
    )


def test_partitions_that_expire_each_night_cause_no_scan(near, clock):
    def row(days_ago):
        day = datetime.fromtimestamp(clock.now(), UTC).date() - timedelta(days_ago)
        return {"id": days_ago, "day": str(day)}

    expiring = {"type": "DAY", "field": "day", "expirationMs": str(5 * DAY_MS)}
    near.table("{src}.t", "id:INT64,day:DATE", map(row, range(6)), timePartitioning=expiring)
    near.sync()

    for _ in range(2):
        clock.sleep(DAY_MS / 1000)
        near.load("{src}.t", [row(0)])
        result = near.assert_synced(check_depth="all")
        assert (len(copied(result)), result.cost.bytes_scanned) == (1, 0)
        assert len(near.partitions("{dst}.t")) == 6


def test_a_longer_expiry_is_set_before_older_partitions_arrive(near):
    today = datetime.now(UTC).date()
    rows = [{"day": str(today - timedelta(days))} for days in (0, 1, 2, 20)]
    expiring = {"type": "DAY", "field": "day", "expirationMs": str(5 * DAY_MS)}
    near.table("{src}.t", "day:DATE", rows[:3], timePartitioning=expiring)
    near.sync()
    near.patch("{src}.t", timePartitioning=expiring | {"expirationMs": str(50 * DAY_MS)})
    near.load("{src}.t", rows[3:])

    near.assert_synced()

    assert len(near.partitions("{dst}.t")) == 4
