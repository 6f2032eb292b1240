"""A status says which side changed and when, from metadata alone."""

from datetime import timedelta

import pytest
from google.cloud import bigquery

import bqsync
from bqsync.model.names import DatasetName
from bqsync.read import unchanged
from bqsync.sql import metadata
from tests.support.changes import BY_DAY

HOUR = 3600
SCHEMA = "id:INT64,day:DATE,version:INT64"
ROWS = [{"id": n, "day": f"2024-01-0{1 + n // 2}", "version": 1} for n in range(6)]
INSERT = "INSERT `{side}.t` VALUES (9, '2024-01-01', 1)"
# Each change, and the rows that wait if it is made at the source.
CHANGES = {
    "insert": (INSERT, 3),
    "new day": ("INSERT `{side}.t` VALUES (9, '2024-02-01', 1)", 1),
    "update": ("UPDATE `{side}.t` SET version = 2 WHERE id = 0", 2),
    "delete": ("DELETE `{side}.t` WHERE id = 0", 1),
    "delete a day": ("DELETE `{side}.t` WHERE day = '2024-01-01'", 0),
    "description": ("ALTER TABLE `{side}.t` SET OPTIONS (description = 'new')", 0),
    "view": ("CREATE OR REPLACE VIEW `{side}.v` AS SELECT 2 AS n", 0),
}


@pytest.fixture
def shop(near, sandbox):
    sandbox.create_table(f"{near.src}.t", SCHEMA, ROWS, **BY_DAY)
    sandbox.create_table(f"{near.src}.other", SCHEMA, ROWS)
    sandbox.create_view(f"{near.src}.v", "SELECT 1 AS n")
    return near


@pytest.fixture(params=[3, 20], ids=["skipping", "reading"])
def synced(request, shop, clock, monkeypatch):
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", request.param)
    clock.sleep(HOUR)
    shop.sync()
    clock.sleep(24 * HOUR)
    return shop


def status(site, **options):
    site.sandbox.reset_usage()
    found = bqsync.status(site.spec(**options))
    assert (site.sandbox.writes, found.cost.bytes_scanned) == ([], 0)
    return found


def not_in_sync(found):
    return [each for each in found.objects if each.state != "in sync"]


def hours(span):
    return round(span / timedelta(hours=1), 1)


def test_an_unchanged_source_is_not_behind_and_costs_no_more_than_a_sync(synced, sandbox):
    synced.sync()
    night = len(sandbox.calls)

    found = status(synced, max_lag="1s")

    assert (not_in_sync(found), found.is_late, found.datasets[0].state) == ([], False, "in sync")
    assert hours(found.checked - found.datasets[0].since) == 24
    assert len(sandbox.calls) <= night


@pytest.mark.parametrize("synced", [3], ids=["skipping"], indirect=True)
@pytest.mark.parametrize(("sql", "rows"), CHANGES.values(), ids=CHANGES)
def test_a_change_at_the_source_waits_from_when_it_was_made(synced, sandbox, clock, sql, rows):
    sandbox.query(sql.format(side=synced.src))
    clock.sleep(2 * HOUR)

    found = status(synced, max_lag=timedelta(hours=1))

    (changed,) = not_in_sync(found)
    assert (changed.state, changed.rows_waiting) == ("behind", rows)
    assert (hours(found.lag), found.is_late) == (2, True)


@pytest.mark.parametrize("sql", [sql for sql, _ in CHANGES.values()], ids=CHANGES)
def test_an_edit_at_the_destination_is_not_lag(shop, sandbox, clock, sql):
    shop.sync()
    clock.sleep(24 * HOUR)
    sandbox.query(sql.format(side=shop.dst))
    clock.sleep(2 * HOUR)

    found = status(shop, max_lag="1h")

    (changed,) = not_in_sync(found)
    assert (changed.state, found.is_late) == ("edited", False)
    assert hours(found.checked - changed.since) == 2


def test_an_edit_does_not_hide_an_older_change_at_the_source(shop, sandbox, clock):
    shop.sync()
    for side in (shop.src, shop.dst):
        sandbox.query(INSERT.format(side=side))
        clock.sleep(2 * HOUR)

    found = status(shop)

    assert (found.datasets[0].state, hours(found.lag)) == ("edited", 4)


@pytest.mark.parametrize(("side", "state"), [("src", "streaming"), ("dst", "edited")])
def test_streamed_rows_are_found(synced, clock, side, state):
    synced.bq.insert_rows_json(f"{getattr(synced, side)}.other", ROWS[:2])
    clock.sleep(HOUR)

    found = status(synced)

    (table,) = not_in_sync(found)
    assert (table.state, hours(found.checked - table.since)) == (state, 1)
    assert (table.rows_waiting, hours(found.lag)) == ((2, 1) if side == "src" else (0, 0))


def test_the_timelines_show_a_stream_beside_the_modified_times(near):
    """An assumption, so this also runs on BigQuery."""
    near.table("{src}.t", SCHEMA)
    near.bq.insert_rows_json(f"{near.src}.t", ROWS)
    query = metadata.streamed_times_query(DatasetName.parse(near.src), "US", 0)

    found = (row["streamed"] for _ in range(100) for row in near.sql(query))

    assert any(found)


def test_streamed_rows_are_found_without_the_timelines(synced, sandbox, monkeypatch):
    monkeypatch.setattr("bqsync.sql.metadata.streamed_times_query", lambda *_: "SELECT refused")
    synced.bq.insert_rows_json(f"{synced.src}.t", ROWS[:2])

    assert status(synced).datasets[0].state == "streaming"


def test_a_destination_that_does_not_exist_was_never_synced(shop, clock):
    clock.sleep(3 * HOUR)

    found = status(shop, pairs=[f"{shop.src}=new-p.absent"])

    assert {each.state for each in found.objects} == {"never synced"}
    assert (found.datasets[0].rows_waiting, hours(found.lag)) == (12, 3)


def test_a_table_on_one_side_only(shop, sandbox):
    shop.sync()
    sandbox.query(f"DROP TABLE `{shop.src}.other`")
    sandbox.create_table(f"{shop.dst}.extra", SCHEMA)

    states = {each.subject.name.name: each.state for each in not_in_sync(status(shop))}

    assert states == {"other": "behind", "extra": "skipped"}


def test_a_shallow_check_shows_until_every_column_is_checked(shop, sandbox):
    shop.sync()
    sandbox.query(f"UPDATE `{shop.src}.t` SET id = 7 WHERE id = 0")
    shop.sync(check_depth=-2)

    found = status(shop, check_depth=-2)
    assert [each.subject.name.name for each in found.objects if each.shallow] == ["t"]
    assert not_in_sync(found) == []

    shop.sync(check_depth="all")
    assert not status(shop).datasets[0].shallow


def test_a_table_with_no_room_for_labels_has_a_status_too(shop, sandbox):
    shop.patch("{src}.t", labels={f"k{n}": "v" for n in range(62)})
    shop.sync()
    assert not_in_sync(status(shop)) == []

    sandbox.query(CHANGES["update"][0].format(side=shop.src))
    assert [each.state for each in not_in_sync(status(shop))] == ["behind"]


def test_across_locations_it_needs_no_buckets(far, sandbox):
    sandbox.create_table(f"{far.src}.t", SCHEMA, ROWS, **BY_DAY)
    far.sync()
    sandbox.query(INSERT.format(side=far.src))

    (table,) = status(far, src_bucket=None, dst_bucket=None).objects

    assert (table.state, table.rows_waiting) == ("behind", 3)
    assert "refused" not in table.reason


@pytest.mark.parametrize(("seconds", "run"), [(60, "running"), (-60, "unfinished")])
def test_a_lease_shows_a_run(shop, clock, seconds, run):
    dataset = bigquery.Dataset(shop.dst)
    dataset.labels = {"bqsync-lease": f"v1-1700000000r0000abcd-{int(clock.now() + seconds)}"}
    shop.bq.update_dataset(dataset, ["labels"])

    assert status(shop).datasets[0].run == run


def test_an_edit_does_not_hide_a_partition_that_left_the_source(shop, sandbox, clock):
    shop.sync()
    sandbox.query(f"DELETE `{shop.src}.t` WHERE day = '2024-01-03'")
    clock.sleep(2 * HOUR)
    sandbox.query(INSERT.format(side=shop.dst))

    assert hours(status(shop).lag) == 2


@pytest.mark.parametrize(
    ("where", "then", "state"),
    [
        ("id < 3", {"do_day_partition_deep_check": True}, "in sync"),
        ("id < 3 AND day < CURRENT_DATE()", {}, "behind"),
        ("id < 3", {"rules": [{"tables": "^t$", "where": "id < 5"}]}, "behind"),
        ("id < 3", {"rules": []}, "behind"),
    ],
)
def test_rows_that_a_filter_left_out_are_not_an_edit(shop, clock, where, then, state):
    shop.options["rules"] = [{"tables": "^t$", "where": where}]
    shop.sync()
    clock.sleep(2 * HOUR)

    found = status(shop, max_lag="1h", **then)

    assert (found.datasets[0].state, found.is_late) == (state, False)


def test_a_detached_dataset_is_not_reported_as_on_time(shop):
    shop.sync()
    bqsync.detach(shop.spec())

    found = status(shop, max_lag="1h")

    assert (found.ok, found.datasets[0].state) == (False, "not checked")


def test_a_filter_that_matches_nothing_and_a_copy_with_no_source_are_named(shop):
    found = status(shop, pairs=["old-p.*=new-p.*"], only=[f"{shop.src}.typo"])

    typo, orphan = found.warnings
    assert f"{shop.src}.typo" in typo
    assert f"no source for {shop.dst}" in orphan
