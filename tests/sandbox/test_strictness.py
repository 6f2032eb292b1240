"""What BigQuery does that is easy to miss: rate limits on DDL, what copies carry, and defaults."""

from datetime import UTC, date, datetime

import pytest
from google.api_core.exceptions import BadRequest
from google.cloud import bigquery

from tests.sandbox.clients import BY_DAY, days, failure, finished

SCHEMA = "id:INT64,day:DATE"
TRUNCATE = bigquery.CopyJobConfig(write_disposition="WRITE_TRUNCATE")
ALTER = "ALTER TABLE us.t SET OPTIONS (description = 'a');"
WAIT = """BEGIN
  DECLARE later TIMESTAMP DEFAULT TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 10 SECOND);
  WHILE CURRENT_TIMESTAMP() < later DO END WHILE;
END;"""


def listed(sandbox):
    sql = "SELECT * FROM us.INFORMATION_SCHEMA.PARTITIONS WHERE table_name = 't'"
    return {row["partition_id"]: row for row in sandbox.query(sql)}


@pytest.mark.parametrize(
    "sixth",
    [
        ALTER,
        "DROP TABLE us.t",
        "CREATE OR REPLACE TABLE us.t (id INT64)",
        "GRANT `roles/bigquery.dataViewer` ON TABLE us.t TO 'user:a@example.com'",
    ],
)
def test_ddl_counts_towards_a_tables_rate_limit(sandbox, bq, sixth):
    sandbox.create_table("p.us.t", "id:INT64")
    sandbox.enable_quotas()
    assert "too many table update" in failure(bq.query(ALTER * 5 + sixth, job_retry=None))


def test_dml_does_not_count_and_a_script_can_wait(sandbox, bq):
    sandbox.create_table("p.us.t", "id:INT64")
    sandbox.enable_quotas()
    finished(bq.query(ALTER * 5 + "INSERT us.t VALUES (1);" * 6 + WAIT + ALTER, job_retry=None))
    assert sandbox.row_count("p.us.t") == 6


def test_a_whole_copy_carries_the_expiry_and_a_new_one_the_resource_tags(sandbox, bq):
    carried = {"expirationTime": "9999999999000", "resourceTags": {"1/env": "prod"}}
    sandbox.create_table("p.us.t", SCHEMA, days(1), **BY_DAY, **carried)
    for name in ("old", "part"):
        sandbox.create_table(f"p.us.{name}", SCHEMA, days(2), **BY_DAY)
    for source, copy in (("t", "new"), ("t", "old"), ("t$20240601", "part$20240601")):
        finished(bq.copy_table(f"p.us.{source}", f"p.us.{copy}", job_config=TRUNCATE))
    sandbox.query("CREATE TABLE us.by_sql COPY us.t")

    def got(name):
        return [key for key in carried if sandbox.table(f"p.us.{name}").get(key) == carried[key]]

    assert got("new") == got("by_sql") == [*carried]
    assert (got("old"), got("part")) == (["expirationTime"], [])


def test_fine_grained_dml_leaves_deleted_rows_in_metadata_for_days(sandbox, bq, clock):
    sandbox.create_table("p.us.t", SCHEMA, days(1, 2, 3), **BY_DAY)
    sandbox.query("ALTER TABLE us.t SET OPTIONS (enable_fine_grained_mutations = TRUE)")
    with pytest.raises(BadRequest, match="fine-grained"):
        bq.delete_table("p.us.t$20240601")
    finished(bq.copy_table("p.us.t", "p.us.before"))
    sandbox.query("DELETE us.t WHERE day = '2024-06-01'")

    assert (len(listed(sandbox)), bq.get_table("p.us.t").num_rows) == (3, 3)
    assert "fine-grained" in failure(bq.copy_table("p.us.t", "p.us.after"))
    for sql in ("CREATE TABLE us.c CLONE us.t", "ALTER TABLE us.t RENAME TO u"):
        assert "fine-grained" in failure(bq.query(sql))
    partition = "p.us.before$20240602", "p.us.t$20240602"
    assert "fine-grained" in failure(bq.copy_table(*partition, job_config=TRUNCATE))
    clock.now += 5 * 86_400 + 1
    assert (len(listed(sandbox)), bq.get_table("p.us.t").num_rows) == (2, 2)


def test_a_projects_time_zone_applies_where_sql_names_none(sandbox):
    sandbox.set_time_zone("p", "-08:00")
    sql = """SELECT CAST(t AS STRING) AS text, STRING(t, 'UTC') AS named, DATE(t) AS day,
        EXTRACT(HOUR FROM t) AS hour, FORMAT_TIMESTAMP('%Y', t) AS year,
        TIMESTAMP '1970-01-01' AS literal FROM UNNEST([TIMESTAMP_SECONDS(0)]) AS t"""
    assert sandbox.query(sql)[0] == {
        "text": "1969-12-31 16:00:00-08",
        "named": "1970-01-01 00:00:00+00",
        "day": date(1969, 12, 31),
        "hour": 16,
        "year": "1969",
        "literal": datetime(1970, 1, 1, 8, tzinfo=UTC),
    }
    assert sandbox.query(sql, project="other")[0]["text"] == "1970-01-01 00:00:00+00"


def test_a_load_needs_to_get_its_bucket(sandbox, bq, gcs):
    sandbox.create_table("p.us.t", "id:INT64")
    gcs.bucket("files").blob("a.csv").upload_from_string("1")
    sandbox.deny("storage.buckets.get")
    assert "storage.buckets.get" in failure(bq.load_table_from_uri("gs://files/a.csv", "p.us.t"))


def test_physical_billing_goes_on_for_a_dropped_table(sandbox, bq):
    sandbox.create_dataset("p.physical", storageBillingModel="PHYSICAL")
    for name in ("p.us.t", "p.physical.t"):
        sandbox.create_table(name, "id:INT64", [{"id": 1}])
        bq.delete_table(name)
    assert sandbox.retained_bytes == 8


def test_touching_a_partition_moves_only_its_time_and_its_tables(sandbox):
    sandbox.create_table("p.us.t", SCHEMA, days(1, 2), **BY_DAY)
    before, rows, table = listed(sandbox), sandbox.rows("p.us.t"), sandbox.table("p.us.t")

    sandbox.touch_partition("p.us.t$20240601")

    after, time = listed(sandbox), "last_modified_time"
    assert after["20240601"].pop(time) > before["20240601"].pop(time)
    assert (after, sandbox.rows("p.us.t")) == (before, rows)
    assert sandbox.table("p.us.t")["lastModifiedTime"] > table["lastModifiedTime"]
