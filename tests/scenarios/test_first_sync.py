"""The whole path: tables, a view, a change, a removal."""

import pytest

import bqsync
from bqsync import State
from tests.support.site import outcome

BY_DAY = {"type": "DAY", "field": "day"}


def seed(site):
    orders = [{"id": n, "day": f"2024-01-{n % 5 + 1:02}", "total": n * 1.5} for n in range(20)]
    site.table(
        "{src}.orders",
        "id:INT64,day:DATE,total:FLOAT64",
        orders,
        timePartitioning=BY_DAY,
        clustering={"fields": ["id"]},
        description="One row an order",
        labels={"team": "sales", "gold": ""},
    )
    site.table("{src}.shops", "id:INT64,city:STRING", [{"id": 1, "city": "Köln"}, {"id": 2}])
    site.table("{src}.returns", "id:INT64")
    site.sql("CREATE VIEW `{src}.big` AS SELECT id FROM `{src}.orders` WHERE total > 25")


def test_tables_arrive_with_their_rows_and_settings(site):
    seed(site)

    result = site.assert_synced()

    assert result.count(State.CREATED) == 4
    copy, original = site.get("{dst}.orders"), site.get("{src}.orders")
    assert copy.schema == original.schema
    assert copy.time_partitioning == original.time_partitioning
    assert copy.clustering_fields == ["id"]
    assert copy.description == "One row an order"
    assert original.labels.items() <= copy.labels.items()


def test_a_view_reads_the_destination(site):
    seed(site)

    site.sync()

    assert site.get("{dst}.big").view_query == site.name(
        "SELECT id FROM `{dst}.orders` WHERE total > 25"
    )
    assert sorted(row["id"] for row in site.sql("SELECT * FROM `{dst}.big`")) == [17, 18, 19]


def test_only_the_changed_partition_moves(site):
    seed(site)
    site.sync()
    before = site.partitions("{dst}.orders")
    site.sql("UPDATE `{src}.orders` SET total = 0 WHERE id = 7")

    result = site.assert_synced()

    after = site.partitions("{dst}.orders")
    assert [name for name in after if after[name] != before[name]] == ["20240103"]
    assert result.count(State.COPIED) == 1


def test_what_the_source_no_longer_has_is_removed(site):
    seed(site)
    site.sync()
    site.sql("DROP VIEW `{src}.big`")

    assert outcome(site.assert_synced(), "big").state is State.REMOVED


def test_removal_can_be_turned_off(near):
    seed(near)
    near.table("{dst}.mine", "id:INT64")

    near.sync(remove_deleted_tables=False)

    assert "mine" in near.names("{dst}")


@pytest.mark.parametrize(
    ("options", "copied"),
    [
        ({"copy_types": ["TABLE"]}, ["orders", "returns", "shops"]),
        ({"table_or_views_to_copy": ["^sh", "tur"]}, ["returns", "shops"]),
        ({"table_or_views_to_exclude": ["s$", "big"]}, []),
    ],
)
def test_filters_choose_what_is_copied(near, options, copied):
    seed(near)

    near.sync(**options)

    assert near.names("{dst}") == copied


def test_a_missing_destination_is_created_only_where_told(far):
    seed(far)
    far.bq.delete_dataset(far.dst)

    with pytest.raises(bqsync.BqsyncError, match="--dst-location"):
        far.sync()
    far.assert_synced(dst_location="EU")

    assert far.bq.get_dataset(far.dst).location == "EU"


def test_a_plan_gives_reasons_and_writes_nothing(far, sandbox):
    seed(far)
    sandbox.reset_usage()

    plan = far.plan()

    assert plan.has_changes
    assert all(step.reason for step in plan.steps)
    assert sandbox.writes == []


def test_rendered_sql_scans_nothing_and_writes_nothing(far, sandbox):
    seed(far)
    far.sync(table_or_views_to_copy=["orders"])
    far.sql("UPDATE `{src}.orders` SET total = 0 WHERE id = 7")
    sandbox.reset_usage()

    script = bqsync.render_sql(far.spec(check_depth="all"))

    assert "FARM_FINGERPRINT" in script.text
    assert "CREATE TABLE `new-p.sales_eu.shops`" in script.text
    assert (sandbox.writes, sandbox.usage.table_bytes_scanned) == ([], 0)
    assert bqsync.render_sql(far.spec(check_depth="all")) == script
