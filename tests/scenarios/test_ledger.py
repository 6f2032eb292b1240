"""The ledger as a table: where it lives, what it shows, and how large it grows."""

import os
import re
from pathlib import Path

import pytest

import bqsync
from bqsync import BqsyncError
from tests.support.site import LEDGER, outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows

MANUAL = Path(__file__).parents[2] / "docs/reference/stored-formats.md"


def sql(site, statement):
    return site.sandbox.query(site.name(statement), project=site.source_project)


def ids(site, name):
    return sorted(row["id"] for row in site.sandbox.rows(site.name(name)))


def assert_knows_its_writes(site, copy, **options):
    """A change at the source is copied, and then an edit of the copy is held."""
    sql(site, "INSERT `{src}.t` VALUES (2)")
    site.sync(**options)
    assert ids(site, copy) == [1, 2]
    sql(site, f"UPDATE `{copy}` SET id = 7 WHERE id = 1")
    assert outcome(site.try_sync(**options), "t").code == "edited"
    assert ids(site, copy) == [2, 7]


def test_a_state_dataset_leaves_the_destination_with_copies_alone(site):
    state = site.dataset("new-p", "state", site.destination_location)
    site.table("{src}.t", "id:INT64", [{"id": 1}])

    site.sync(state_dataset=state)

    assert site.sandbox.tables(site.dst) == [f"{site.dst}.t"]
    assert site.sandbox.tables(state) == [f"{state}.{LEDGER}"]
    assert_knows_its_writes(site, "{dst}.t", state_dataset=state)


def test_a_move_to_a_state_dataset_holds_nothing(near):
    state = near.dataset("new-p", "state", "US")
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()

    assert_knows_its_writes(near, "{dst}.t", state_dataset=state)


def test_a_hidden_dataset_has_a_ledger(near):
    hidden = near.dataset("new-p", "_hidden", "US")
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    pairs = [f"{near.src}={hidden}"]
    near.sync(pairs=pairs)

    assert_knows_its_writes(near, f"{hidden}.t", pairs=pairs)


def test_a_table_with_no_room_for_labels_is_recorded(near):
    near.table("{src}.t", "id:INT64", [{"id": 1}], labels={f"l{n}": "x" for n in range(64)})
    near.assert_synced()

    assert_knows_its_writes(near, "{dst}.t")


def test_the_ledger_outlives_the_datasets_default_expiry(near):
    dataset = near.dataset("new-p", "short", "US", defaultTableExpirationMs=str(3_600_000))
    near.table("{src}.t", "id:INT64", [{"id": 1}])

    near.sync(pairs=[f"{near.src}={dataset}"])

    assert near.get(f"{dataset}.{LEDGER}").expires is None


@pytest.mark.parametrize(
    ("change", "message"),
    [("version = 2", "later bqsync"), ("partitions = 'AAAA'", "damaged")],
)
def test_a_ledger_that_cannot_be_read_is_not_taken_for_none(near, change, message):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()
    sql(near, f"UPDATE `{{dst}}.{LEDGER}` SET {change} WHERE TRUE")
    sql(near, "INSERT `{src}.t` VALUES (2)")

    try:
        said = " ".join(o.reason for o in near.try_sync(allow_overwrite=True).outcomes)
    except BqsyncError as error:
        said = str(error)

    assert message in said
    assert near.sandbox.writes == []


def test_without_its_ledger_equal_tables_are_recorded_and_others_held(near):
    for name in ("t", "differs"):
        near.table(f"{{src}}.{name}", "id:INT64", [{"id": 1}])
    near.sync()
    near.bq.delete_table(f"{near.dst}.{LEDGER}")
    sql(near, "UPDATE `{src}.differs` SET id = 5 WHERE TRUE")

    assert outcome(near.try_sync(), "differs").code == "not-ours"

    assert ids(near, "{dst}.differs") == [1]
    assert_knows_its_writes(near, "{dst}.t", only=[f"{near.src}.t"])


def test_the_manuals_query_says_when_each_table_was_written(near, clock):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    result = near.sync()
    (query,) = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)

    (row,) = near.sql(query.replace("shop-eu.sales", "{dst}"))

    assert row["destination"] == f"{near.dst}.t"
    assert result.started.timestamp() - 1 <= row["written"].timestamp() <= clock.now() + 1


def test_runs_every_five_minutes_meet_no_quota_and_keep_the_ledger_small(near, clock):
    runs = 1000 if os.environ.get("ALL_FAULTS") else 4
    near.sandbox.create_table(f"{near.src}.t", DAYS, daily_rows(30), timePartitioning=BY_DAY)
    near.sync()
    # Stands for earlier runs, so that a short test reaches a compaction.
    sql(
        near,
        f"""INSERT `{{dst}}.{LEDGER}` SELECT * REPLACE (GENERATE_UUID() AS id,
            TIMESTAMP_SUB(recorded_at, INTERVAL 1 DAY) AS recorded_at)
        FROM (SELECT old.* FROM `{{dst}}.{LEDGER}` AS old, UNNEST(GENERATE_ARRAY(1, 2500))
            WHERE record = 'intent')""",
    )
    sizes = [near.get(f"{{dst}}.{LEDGER}").num_bytes]
    near.sandbox.enable_quotas()
    near.sandbox.reset_usage()
    for run in range(runs):
        clock.sleep(300)
        sql(near, f"UPDATE `{{src}}.t` SET id = id + 1000 WHERE MOD(id, 30) = {run % 30}")
        assert bqsync.sync(near.spec()).ok
        sizes.append(near.get(f"{{dst}}.{LEDGER}").num_bytes)

    assert max(sizes[1:]) < 1_200_000 < sizes[0]
    assert (near.sandbox.usage.quota_refusals, near.sandbox.usage.rate_limit_refusals) == (0, 0)
    near.assert_same_rows()
    near.assert_converged()
