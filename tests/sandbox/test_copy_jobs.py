from datetime import date, timedelta

import pytest
from google.cloud import bigquery

from tests.sandbox.clients import (
    BY_DAY,
    EU_KEY,
    US_KEY,
    US_TAG,
    add_row_policy,
    days,
    failure,
    finished,
)

SCHEMA = "id:INT64,day:DATE"
TAGGED = [{"name": "id", "type": "INTEGER", "policyTags": {"names": [US_TAG]}}]


@pytest.fixture
def copy(sandbox, bq):
    """Starts a copy. `p.us.src` holds days 1 and 2; `p.us.dst` holds days 2 (twice) and 3."""
    sandbox.create_table("p.us.src", SCHEMA, days(1, 2), **BY_DAY)
    sandbox.create_table("p.us.dst", SCHEMA, days(2, 2, 3), **BY_DAY)

    def start(sources, destination, disposition="TRUNCATE", key=None, **settings):
        config = bigquery.CopyJobConfig(write_disposition=f"WRITE_{disposition}", **settings)
        if key:
            config.destination_encryption_configuration = bigquery.EncryptionConfiguration(key)
        sources = [f"p.{source}" for source in sources.split()]
        return bq.copy_table(sources, f"p.{destination}", job_config=config)

    return start


@pytest.mark.parametrize(
    ("sources", "destination", "disposition", "rows_by_day"),
    [
        ("us.src$20240602", "us.dst$20240602", "TRUNCATE", {2: 1, 3: 1}),
        ("us.src$20240603", "us.dst$20240603", "TRUNCATE", {2: 2}),
        ("us.src$20240601", "us.dst", "TRUNCATE", {1: 1}),
        ("us.src$20240601", "us.dst", "APPEND", {1: 1, 2: 2, 3: 1}),
        ("us.src$20240601 us.src$20240602", "us.dst", "APPEND", {1: 1, 2: 3, 3: 1}),
        ("us.src$20240601 us.src$20240602", "us.dst", "TRUNCATE", {1: 1, 2: 1}),
    ],
)
def test_decorators(sandbox, copy, sources, destination, disposition, rows_by_day):
    finished(copy(sources, destination, disposition))

    expected = {f"2024060{day}": rows for day, rows in rows_by_day.items()}
    assert sandbox.partitions("p.us.dst") == expected


@pytest.mark.parametrize(
    ("sources", "destination", "disposition", "complaint"),
    [
        ("us.src", "us.dst", "EMPTY", "duplicate"),
        ("us.src", "us.dst", "TRUNCATE_DATA", "not supported"),
        ("us.src$20240601", "us.dst$20240602", "TRUNCATE", "decorator"),
        ("us.src$__NULL__", "us.dst", "APPEND", "special"),
        ("us.src", "us.dst$__UNPARTITIONED__", "TRUNCATE", "special"),
        ("us.flat", "us.dst", "TRUNCATE", "partitioning"),
        ("us.clustered", "us.dst", "TRUNCATE", "clustering"),
        ("us.view", "us.dst", "TRUNCATE", "VIEW"),
        ("us.src@0", "us.dst", "TRUNCATE", "time travel"),
        ("us.src", "eu.new", "APPEND", "cross-region"),
        ("us.src$20240601", "eu.new", "TRUNCATE", "decorators"),
        ("us.tagged", "eu.new", "TRUNCATE", "policy tags"),
        ("us.encrypted", "eu.new", "TRUNCATE", "destination key"),
        ("us.encrypted", "us.flat", "APPEND", "encryption"),
    ],
)
def test_refusals_change_nothing(sandbox, copy, sources, destination, disposition, complaint):
    sandbox.create_table("p.us.flat", SCHEMA, days(1))
    sandbox.create_table("p.us.clustered", SCHEMA, clustering={"fields": ["id"]}, **BY_DAY)
    sandbox.create_table("p.us.tagged", TAGGED)
    sandbox.create_table("p.us.encrypted", SCHEMA, encryptionConfiguration={"kmsKeyName": US_KEY})
    sandbox.create_view("p.us.view", "SELECT 1 AS id")
    before = [sandbox.table(name) for name in sandbox.tables()]

    assert complaint in failure(copy(sources, destination, disposition))
    assert [sandbox.table(name) for name in sandbox.tables()] == before


def test_a_truncate_strips_protection_and_metadata(sandbox, copy):
    sandbox.create_table("p.us.plain", "id:INT64", [{"id": 1}])
    extras = {
        "description": "d",
        "labels": {"a": "b"},
        "expirationTime": "4000000000000",
        "encryptionConfiguration": {"kmsKeyName": US_KEY},
        "tableConstraints": {"primaryKey": {"columns": ["id"]}},
    }
    sandbox.create_table("p.us.guarded", TAGGED, **extras)
    add_row_policy(sandbox, "us", "guarded")

    finished(copy("us.plain", "us.guarded"))

    table = sandbox.table("p.us.guarded")
    assert sandbox.jobs()[0]["statistics"]["copy"]["copiedRows"] == "1"
    assert not extras.keys() & table.keys()
    assert "policyTags" not in table["schema"]["fields"][0]
    assert sandbox.row_policies("p.us.guarded") == []


def test_row_policies_travel_clash_and_demand_a_true_filter(sandbox, copy):
    add_row_policy(sandbox, "us", "src")
    finished(copy("us.src", "us.dst", "APPEND"))

    (policy,) = sandbox.row_policies("p.us.dst")
    assert policy["rowAccessPolicyReference"]["tableId"] == "dst"
    assert "duplicate" in failure(copy("us.src", "us.dst", "APPEND"))
    sandbox.caller = "user:other@example.com"
    assert "accessDenied" in failure(copy("us.src", "us.new"))


def test_a_cross_region_copy_runs_at_the_source_and_takes_the_named_key(sandbox, copy):
    job = finished(copy("us.src", "eu.new", key=EU_KEY))

    assert job.location == "US"
    assert sandbox.partitions("p.eu.new") == sandbox.partitions("p.us.src")
    assert sandbox.table("p.eu.new")["encryptionConfiguration"] == {"kmsKeyName": EU_KEY}


def test_a_dropped_column_blocks_copies_until_the_table_is_replaced(sandbox, copy):
    sandbox.query("ALTER TABLE us.dst ADD COLUMN extra STRING")
    sandbox.query("ALTER TABLE us.dst DROP COLUMN extra")

    assert "physical schemas" in failure(copy("us.dst", "us.new"))
    assert "physical schemas" in failure(copy("us.src", "us.dst", "APPEND"))
    finished(copy("us.src", "us.dst"))
    finished(copy("us.dst", "us.new"))
    assert sandbox.row_count("p.us.new") == 2


def test_a_copy_misses_what_is_written_while_it_runs(sandbox, copy):
    job = copy("us.src", "us.new")
    sandbox.append_rows("p.us.src", days(9))
    finished(job)

    assert sandbox.row_count("p.us.new") == 2


def test_rows_copied_into_expired_partitions_vanish(sandbox, copy):
    thirteen_days = 13 * 86_400_000
    sandbox.create_dataset("p.brief", defaultPartitionExpirationMs=thirteen_days)

    finished(copy("us.src", "brief.new"))

    assert sandbox.partitions("p.brief.new") == {"20240602": 1}


def test_ingestion_time_partitions_fit_an_enclosing_one(sandbox, copy):
    sandbox.create_table("p.us.daily", "id:INT64", timePartitioning={"type": "DAY"})
    sandbox.create_table("p.us.monthly", "id:INT64", timePartitioning={"type": "MONTH"})
    sandbox.create_table("p.us.flat", "id:INT64", [{"id": 2}])
    sandbox.append_rows("p.us.daily$20200105", [{"id": 1}])

    finished(copy("us.daily$20200105", "us.monthly$202001"))
    finished(copy("us.flat", "us.monthly", "APPEND"))

    assert sandbox.partitions("p.us.monthly") == {"202001": 1, "202406": 1}


def test_one_job_changes_at_most_4000_partitions(sandbox, copy):
    rows = [{"day": date(2000, 1, 1) + timedelta(days=n)} for n in range(4001)]
    sandbox.create_table("p.us.long", "day:DATE", rows, **BY_DAY)

    assert "4000" in failure(copy("us.long", "us.new"))
    assert sandbox.table("p.us.new") is None


def test_snapshots_are_read_only_and_clones_overwrite_nothing(bq, copy):
    finished(copy("us.src", "us.snap", "EMPTY", operation_type="SNAPSHOT"))
    finished(copy("us.snap", "us.clone", "EMPTY", operation_type="CLONE"))

    assert bq.get_table("p.us.snap").table_type == "SNAPSHOT"
    assert bq.get_table("p.us.clone").clone_definition.base_table_reference.table_id == "snap"
    assert "SNAPSHOT" in failure(copy("us.src", "us.snap"))
    assert "duplicate" in failure(copy("us.src", "us.clone", operation_type="CLONE"))
