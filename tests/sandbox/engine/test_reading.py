from datetime import date

import pytest

from bqsync.sandbox.errors import ApiError
from bqsync.sandbox.warehouse import Rows, TableId

MIB = 2**20


@pytest.mark.parametrize(
    ("condition", "found", "rows_charged"),
    [
        ("day = '2024-01-02'", [2], 1),
        ("day > '2024-01-01' AND day < '2024-01-03'", [2], 1),
        ("'2024-01-03' <= day", [3, 6], 3),
        ("day IN ('2024-01-01', '2024-01-03') OR day IS NULL", [1, 3, 4], 3),
        ("day < '1960-01-01' OR day >= '2160-01-01'", [5, 6], 2),
        ("day BETWEEN DATE_SUB(DATE '2024-01-02', INTERVAL 1 DAY) AND '2024-01-02'", [1, 2], 2),
        ("day IS NULL OR day >= '0001-01-01'", [1, 2, 3, 4, 5, 6], 6),
        ("day = '2024-01-02' OR n = 1", [1, 2], 6),
        ("CAST(day AS STRING) = '2024-01-02'", [2], 6),
    ],
)
def test_only_constant_bounds_on_the_bare_column_prune(days, condition, found, rows_charged):
    sql = f"SELECT n FROM d.t WHERE {condition} ORDER BY n"
    partitions = days.table("t").partitions

    assert days.column(sql) == found
    null_days = rows_charged == 6 or 4 in found
    assert days.run(sql).bytes_processed == rows_charged * 16 - 8 * null_days
    assert partitions["__UNPARTITIONED__"].num_rows == 2


def test_integer_ranges_prune_below_zero(bq):
    bq.run("""
        CREATE TABLE d.t PARTITION BY RANGE_BUCKET(n, GENERATE_ARRAY(-15, 12, 10))
        AS SELECT n FROM UNNEST([-16, -15, -6, -5, 11, 12]) n""")

    assert bq.counts("t") == {"__UNPARTITIONED__": 2, "-15": 2, "-5": 1, "5": 1}
    result = bq.run("SELECT n FROM d.t WHERE n >= -10 AND n < -5")
    assert (result.rows.to_dicts(), result.bytes_processed) == ([{"n": -6}], 16)


def test_pruning_never_changes_an_outer_join(days):
    sql = """SELECT x FROM UNNEST([1, 7]) x LEFT JOIN d.t t ON t.n = x WHERE t.day IS NULL"""

    assert days.column(sql) == [7]
    assert (
        days.column("SELECT n FROM (SELECT * FROM d.t ORDER BY n LIMIT 1) WHERE day IS NULL") == []
    )


def test_a_view_is_charged_only_for_the_columns_used(days):
    days.run("CREATE VIEW d.v AS SELECT * FROM d.t")
    result = days.run("SELECT n FROM d.v")

    assert (result.bytes_processed, result.bytes_billed) == (48, 10 * MIB)
    assert result.columns_read == {TableId("p", "d", "t"): ["n"]}
    assert "bytesBilledLimitExceeded" in days.refusal("SELECT n FROM d.t", maximum_bytes_billed=MIB)


def test_a_required_filter_applies_through_views(days):
    days.run("ALTER TABLE d.t SET OPTIONS (require_partition_filter = TRUE)")
    days.run("CREATE VIEW d.v AS SELECT day AS d, n FROM d.t")

    assert days.column("SELECT n FROM d.v WHERE d = '2024-01-01'") == [1]
    for sql in ("SELECT n FROM d.v", "SELECT n FROM d.t WHERE day IS NULL OR n = 1"):
        assert "without a filter" in days.refusal(sql, dry_run=True)


def test_a_query_stays_in_one_location_and_minds_case(days):
    days.run("CREATE SCHEMA e OPTIONS (location = 'eu'); CREATE TABLE e.t (n INT64)")

    assert days.run("SELECT * FROM e.t").location == "EU"
    assert days.refusal("SELECT * FROM e.t", location="US").startswith("notFound")
    assert days.refusal("SELECT 1 FROM d.t a, e.t b").startswith("notFound")
    assert days.refusal("CREATE VIEW e.v AS SELECT * FROM d.t").startswith("notFound")
    assert days.refusal("SELECT * FROM d.T").startswith("notFound")


def test_buffered_rows_are_seen_but_not_counted_or_changed(days):
    table = days.table("t")
    table.stream(Rows.from_dicts(table.fields, [{"day": date(2024, 1, 1), "n": 9}]))

    assert days.column("SELECT n FROM d.t WHERE day = '2024-01-01' ORDER BY n") == [1, 9]
    assert table.describe()["numRows"] == "6"
    assert "streaming buffer" in days.refusal("DELETE d.t WHERE n = 9")
    table.flush_buffer()
    assert days.counts("t")["20240101"] == 2


def test_row_policies_filter_in_silence(days):
    days.run("CREATE ROW ACCESS POLICY few ON d.t GRANT TO ('user:a@x.test') FILTER USING (n < 3)")
    result = days.run("SELECT COUNT(*) AS n FROM d.t", caller="a@x.test")

    assert (result.rows.to_dicts(), result.row_security_applied) == ([{"n": 2}], True)
    assert days.column("SELECT n FROM d.t", caller="b@x.test") == []
    assert len(days.engine.read_as(days.table("t"), "a@x.test").rows) == 2
    assert days.refusal("DELETE d.t WHERE TRUE", caller="a@x.test").startswith("accessDenied")
    days.run("CREATE ROW ACCESS POLICY every ON d.t GRANT TO ('domain:x.test') FILTER USING (TRUE)")
    assert days.run("DELETE d.t WHERE TRUE", caller="a@x.test").dml.deleted == 6


def test_tagged_columns_are_masked_or_denied(days):
    days.table("t").fields[2]["policyTags"] = {"names": ["secret"]}
    days.warehouse.masked_tags["secret"] = {"masked"}
    days.warehouse.denied_tags["secret"] = {"denied"}
    sql = "SELECT s FROM d.t WHERE n = 1"

    assert days.column(sql) == ["a"]
    assert days.column(sql, caller="masked") == [None]
    assert days.run(sql, caller="masked").masking_applied
    assert days.refusal(sql, caller="denied").startswith("accessDenied")
    assert days.column("SELECT MAX(n) FROM d.t", caller="denied") == [6]


def test_wildcards_take_the_newest_schema_and_prune_by_suffix(bq):
    bq.run("CREATE TABLE d.s_1 AS SELECT 1 a; CREATE TABLE d.s_2 AS SELECT 'x' b, 2 a")

    assert bq.rows("SELECT *, _TABLE_SUFFIX FROM `d.s_*` ORDER BY a") == [
        (None, 1, "1"),
        ("x", 2, "2"),
    ]
    assert bq.run("SELECT a FROM `d.s_*` WHERE _TABLE_SUFFIX > '1'").bytes_processed == 8


def test_partitions_view_needs_a_filter_beyond_a_thousand_tables(days):
    for number in range(1000):
        days.warehouse.create_table({"tableReference": TableId("p", "d", f"n{number}").reference()})
    sql = "SELECT partition_id, total_rows FROM d.INFORMATION_SCHEMA.PARTITIONS"

    assert "too many tables" in days.refusal(sql)
    assert days.rows(f"{sql} WHERE table_name IN ('t', 'n1') ORDER BY 1 LIMIT 2") == [
        (None, 0),
        ("20240101", 1),
    ]
    assert days.rows("SELECT row_count, type FROM d.__TABLES__ WHERE table_id = 't'") == [(6, 1)]


def test_job_history_is_read_in_its_own_region(bq):
    bq.jobs.append(
        {
            "jobReference": {"projectId": "p", "jobId": "j"},
            "configuration": {"query": {"query": "SELECT 1"}, "labels": {"team": "ads"}},
            "statistics": {"creationTime": "1718452700000"},
        }
    )
    sql = "SELECT job_id, l.value FROM p.`region-us`.INFORMATION_SCHEMA.JOBS, UNNEST(labels) l"

    assert bq.rows(sql) == [("j", "ads")]
    assert "cannot be queried from location EU" in bq.refusal(sql, location="EU")


def test_a_sample_of_a_small_table_is_all_of_it_and_has_the_documented_limits(bq):
    bq.run("CREATE TABLE d.t AS SELECT 1 AS a UNION ALL SELECT 2")
    bq.run("CREATE VIEW d.v AS SELECT a FROM d.t")
    sampled = "SELECT a FROM d.{} TABLESAMPLE SYSTEM (1 PERCENT)".format

    assert sorted(bq.column(sampled("t"))) == [1, 2]
    for sql in (
        sampled("v"),
        f"{sampled('t')} UNION ALL SELECT a FROM d.t",
        f"SELECT 1 IN ({sampled('t')})",
    ):
        with pytest.raises(ApiError, match="Sampling"):
            bq.run(sql)
