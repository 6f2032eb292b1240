"""A table's settings follow its source, and take nothing from the destination dataset."""

from datetime import UTC, datetime, timedelta

from bqsync import State
from bqsync.read.resources import normal_table
from tests.support.edge_values import field
from tests.support.site import LEDGER, outcome
from tests.support.tables import (
    BY_DAY,
    DAY_MS,
    DAYS,
    daily_rows,
    patch_dataset,
    recreate,
    resource,
)

NEXT_YEAR = str(int((datetime.now(UTC) + timedelta(days=365)).timestamp()) * 1000)
SETTINGS = {
    "description": "Orders",
    "friendlyName": "All orders",
    "labels": {"team": "sales", "gold": ""},
    "clustering": {"fields": ["id"]},
    "requirePartitionFilter": True,
    "expirationTime": NEXT_YEAR,
    "timePartitioning": BY_DAY | {"expirationMs": str(36500 * DAY_MS)},
    "tableConstraints": {"primaryKey": {"columns": ["id"]}},
    "defaultCollation": "und:ci",
    "defaultRoundingMode": "ROUND_HALF_EVEN",
}
DATASET_DEFAULTS = {
    "defaultTableExpirationMs": str(DAY_MS),
    "defaultPartitionExpirationMs": str(DAY_MS),
    "defaultCollation": "und:ci",
    "defaultRoundingMode": "ROUND_HALF_EVEN",
}


def assert_same_settings(site, *names):
    for name in names:
        copy, original = (resource(site, f"{side}.{name}") for side in ("{dst}", "{src}"))
        assert normal_table(copy) == normal_table(original)


def test_settings_are_added_and_removed_without_moving_rows(near):
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    partitions, bare = near.partitions("{dst}.t"), normal_table(resource(near, "{dst}.t"))
    removed = dict.fromkeys(SETTINGS) | {"labels": dict.fromkeys(SETTINGS["labels"])}
    removed |= {
        "timePartitioning": BY_DAY | {"expirationMs": None},
        "requirePartitionFilter": False,
    }

    for changes, expected in ((SETTINGS, bare | SETTINGS), (removed, bare)):
        near.patch("{src}.t", **changes)

        assert outcome(near.assert_synced(), "t").state is State.UPDATED
        assert normal_table(resource(near, "{dst}.t")) == expected
    assert near.partitions("{dst}.t") == partitions


def test_settings_survive_a_job_that_replaces_every_row(site):
    site.table("{src}.t", DAYS, daily_rows(), **SETTINGS)
    site.table("{src}.by_job", DAYS, daily_rows(), **dict([*SETTINGS.items()][:-2]))
    site.sync()
    assert_same_settings(site, "t", "by_job")
    site.load("{src}.t", daily_rows())
    site.patch("{src}.t", clustering={"fields": ["day", "id"]})

    assert "the whole table" in outcome(site.assert_synced(), "t").route

    assert_same_settings(site, "t")


def test_nothing_is_inherited_from_the_destination_dataset(site):
    patch_dataset(site, "{dst}", **DATASET_DEFAULTS)
    schema = f"{DAYS},name:STRING,price:NUMERIC"
    site.table("{src}.daily", schema, daily_rows(), timePartitioning=BY_DAY)
    site.table("{src}.rebuilt", f"{schema},old:BOOL", daily_rows(), timePartitioning=BY_DAY)
    site.table("{src}.whole", schema, daily_rows())
    site.assert_synced()
    assert_same_settings(site, "daily", "rebuilt", "whole")
    site.load("{src}.daily", [*daily_rows(1), {"id": 0}])
    site.load("{src}.whole", daily_rows(1))
    recreate(site, "{src}.rebuilt", schema, daily_rows(), timePartitioning=BY_DAY)

    site.assert_synced()

    assert_same_settings(site, "daily", "rebuilt", "whole")


def test_staging_tables_expire_and_a_users_table_with_a_similar_name_is_kept(far, sandbox, clock):
    far.table("{src}._bqsync_notes", "span:INTERVAL", [{"span": "P1D"}])
    lifetimes = set()

    def look(_):
        for name in sandbox.tables(far.dst):
            if not name.endswith(("notes", LEDGER)):
                lifetimes.add(
                    round(
                        (int(sandbox.table(name)["expirationTime"]) - clock.now() * 1000) / DAY_MS
                    )
                )

    sandbox.after_call.append(look)

    far.sync()

    assert lifetimes == {7}
    assert far.names("{dst}") == ["_bqsync_notes"]
    assert far.sync().plan.steps == ()


def test_a_longer_partition_expiry_goes_on_before_old_rows_and_a_shorter_one_after(near):
    today = datetime.now(UTC).date()
    rows = [{"id": age, "day": str(today - timedelta(days=age))} for age in (0, 1, 30)]
    short = BY_DAY | {"expirationMs": str(7 * DAY_MS)}
    near.table("{dst}.t", DAYS, timePartitioning=short)
    near.table("{src}.t", DAYS, rows, timePartitioning=BY_DAY)
    near.assert_synced()
    near.patch("{src}.t", timePartitioning=short)

    assert outcome(near.try_sync(max_delete=0), "t").code == "mass-delete"
    assert near.rows("{dst}.t").total() == 3

    near.assert_synced()
    assert near.rows("{dst}.t").total() == 2
    assert_same_settings(near, "t")


def foreign_key(table):
    project, dataset, name = table.split(".")
    return {
        "name": f"to_{name}",
        "referencedTable": {"projectId": project, "datasetId": dataset, "tableId": name},
        "columnReferences": [{"referencingColumn": "shop", "referencedColumn": "id"}],
    }


def test_foreign_keys_point_at_the_destination_through_every_change(site):
    primary = {"primaryKey": {"columns": ["id"]}}
    site.table("{src}.shops", [field("id", "INT64")], [{"id": 1}], tableConstraints=primary)
    keys = primary | {"foreignKeys": [foreign_key(f"{site.src}.shops")]}
    site.table("{src}.orders", "id:INT64,shop:INT64,old:BOOL", [{"id": 1}], tableConstraints=keys)
    mapped = primary | {"foreignKeys": [foreign_key(f"{site.dst}.shops")]}

    def sync():
        site.assert_synced()
        return resource(site, "{dst}.orders")["tableConstraints"]

    assert sync() == mapped
    site.load("{src}.orders", [{"id": 2}])
    assert sync() == mapped
    recreate(site, "{src}.orders", "id:INT64,shop:INT64", [{"id": 1}], tableConstraints=keys)
    assert sync() == mapped
    site.patch("{src}.orders", tableConstraints=primary | {"foreignKeys": None})
    assert sync() == primary


def test_a_key_to_the_table_itself_comes_and_goes_with_its_primary_key(near):
    near.table("{src}.t", "id:INT64,shop:INT64", [{"id": 1}])
    primary = {"primaryKey": {"columns": ["id"]}}
    near.patch(
        "{src}.t", tableConstraints=primary | {"foreignKeys": [foreign_key(f"{near.src}.t")]}
    )
    near.assert_synced()
    found = resource(near, "{dst}.t")["tableConstraints"]
    near.patch("{src}.t", tableConstraints=None)

    near.assert_synced()

    assert found == primary | {"foreignKeys": [foreign_key(f"{near.dst}.t")]}
    assert not resource(near, "{dst}.t").get("tableConstraints")


def test_a_table_with_no_room_for_a_stamp_keeps_all_its_labels(near):
    labels = {f"label{number}": "x" for number in range(64)}
    near.table("{src}.t", DAYS, daily_rows())
    near.sync()
    near.patch("{src}.t", labels=labels)

    near.sync()

    assert near.get("{dst}.t").labels == labels
    assert not near.plan().has_changes


def test_max_staleness_is_warned_about_with_the_statement_that_sets_it(near):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sql("ALTER TABLE `{src}.t` SET OPTIONS (max_staleness = INTERVAL 15 MINUTE)")

    (warning,) = outcome(near.assert_synced(), "t").warnings
    near.sql(warning.partition("run: ")[2])

    source, copy = (near.get(name).to_api_repr() for name in ("{src}.t", "{dst}.t"))
    assert copy["maxStaleness"] == source["maxStaleness"]
    assert not outcome(near.sync(), "t").warnings
