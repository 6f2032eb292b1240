"""What each check depth finds and misses, and that a deeper run finds the rest."""

import pytest

from bqsync.model.plan import PartitionState
from bqsync.report.sync.summary import shallow_notes
from tests.support.changes import (
    BY_DAY,
    WITHOUT_TIME_COLUMN,
    copied,
    partitions,
    seed_days,
)
from tests.support.edge_values import field, record
from tests.support.site import outcome

NESTED = [
    field("day", "DATE"),
    field("updated_at", "INT64"),
    field("top", "INT64"),
    record("outer_", field("middle", "INT64"), record("inner_", field("leaf", "INT64"))),
]
DEPTHS = [-2, -1, 0, 1, 2]


def shallow(result):
    return partitions(result, PartitionState.SHALLOW)


@pytest.mark.parametrize(
    ("column", "found_at"),
    [("updated_at", -1), ("top", 0), ("outer_.middle", 1), ("outer_.inner_.leaf", 2)],
)
def test_each_deeper_run_looks_again_until_the_change_is_found(near, column, found_at):
    def row(day, changed=None):
        def one(name):
            return 2 if name == changed else 1

        outer = {"middle": one("outer_.middle"), "inner_": {"leaf": one("outer_.inner_.leaf")}}
        return {"day": day, "updated_at": one("updated_at"), "top": one("top"), "outer_": outer}

    near.table("{src}.t", NESTED, [row("2024-01-01"), row("2024-01-02")], **BY_DAY)
    near.sync()
    near.sql("DELETE `{src}.t` WHERE day = '2024-01-02'")
    near.load("{src}.t", [row("2024-01-02", column)])

    for depth in DEPTHS[: DEPTHS.index(found_at)]:
        result = near.sync(check_depth=depth)
        assert (copied(result), "20240102" in shallow(result)) == ([], True)

    assert copied(near.assert_synced(check_depth=found_at)) == ["20240102"]


def test_a_shallow_verdict_is_reported_once_and_survives_other_changes(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")

    note, _ = shallow_notes(near.sync(check_depth=-1).outcomes)
    assert "1 modified partition" in note
    assert "--check-depth all" in note
    assert near.assert_converged(check_depth=-1).cost.bytes_scanned == 0

    near.load("{src}.t", [{"id": 19, "day": "2024-01-01"}])
    assert copied(near.sync(check_depth=-1)) == ["20240101"]
    assert copied(near.assert_synced()) == ["20240103"]
    assert near.assert_converged().cost.bytes_scanned == 0


def test_other_time_columns_invalidate_a_shallow_check(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")
    assert shallow(near.sync(check_depth=-1)) == ["20240103"]

    assert copied(near.assert_synced(time_columns="^total$")) == ["20240103"]


def test_without_time_columns_a_modified_partition_is_copied_where_that_is_free(near):
    seed_days(near, WITHOUT_TIME_COLUMN)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")

    result = near.assert_synced()

    assert outcome(result, "t").reason == "1 partition modified at the source"
    assert result.cost.bytes_scanned == 0


def test_without_time_columns_every_column_is_hashed_where_copying_costs_more(far):
    seed_days(far, WITHOUT_TIME_COLUMN)
    far.sync()
    far.sql("UPDATE `{src}.t` SET total = IF(id = 30, 2, total) WHERE id IN (10, 30)")

    result = far.assert_synced(transfer_price_per_gib=10**6)

    assert outcome(result, "t").reason == "1 partition with a different fingerprint"
    assert (copied(result), shallow(result)) == (["20240103"], [])


def test_a_change_of_size_needs_no_fingerprint(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = NULL WHERE id = 30")

    result = near.assert_synced()

    assert outcome(result, "t").reason == "1 partition with a different size"
    assert result.cost.bytes_scanned == 0


def test_a_check_of_counts_alone_does_not_satisfy_a_table_without_time_columns(near):
    seed_days(near, WITHOUT_TIME_COLUMN)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")
    assert shallow(near.sync(check_depth=-2)) == ["20240103"]

    assert copied(near.assert_synced()) == ["20240103"]


def test_counts_only_never_scans(near):
    seed_days(near)
    near.sync()
    near.sql("DELETE `{src}.t` WHERE id = 30")
    near.sql("DELETE `{dst}.t` WHERE id = 31")

    assert near.assert_synced(check_depth=-2, allow_overwrite=True).cost.bytes_scanned == 0


@pytest.mark.parametrize("structure_first", [False, True])
def test_a_new_column_moves_only_the_partitions_that_fill_it(near, structure_first):
    seed_days(near, days=20)
    near.sync()
    near.sql("ALTER TABLE `{src}.t` ADD COLUMN note STRING")
    near.sql("UPDATE `{src}.t` SET note = IF(id = 30, 'new', NULL) WHERE id IN (10, 30)")
    if structure_first:
        assert near.sync(copy_data=False).cost.bytes_moved == 0

    result = near.assert_synced(check_depth="all")

    assert copied(result) == ["20240103"]
    assert result.cost.bytes_scanned < near.get("{src}.t").num_bytes / 4


def test_structure_alone_leaves_the_rows_to_the_next_run(near):
    seed_days(near)

    near.sync(copy_data=False)

    assert (near.get("{dst}.t").num_rows, near.get("{dst}.t").labels) == (0, {})
    assert len(copied(near.assert_synced())) == 5


def test_a_deep_check_scans_an_unchanged_table_and_writes_only_its_fingerprints(near):
    seed_days(near)
    near.sync()
    before = near.sandbox.table(f"{near.dst}.t")
    near.sync(do_day_partition_deep_check=True, check_depth="all")
    assert near.sandbox.table(f"{near.dst}.t") == before

    result = near.assert_converged(do_day_partition_deep_check=True, check_depth="all")

    assert result.cost.bytes_scanned == 2 * near.get("{src}.t").num_bytes


def test_one_leaf_in_an_array_of_structs_is_found_without_a_key(near):
    def row(quantity):
        return {"updated_at": 1, "lines": [{"sku": "a", "n": 1}, {"sku": "b", "n": quantity}]}

    lines = record("lines", field("sku"), field("n", "INT64"), mode="REPEATED")
    near.table("{src}.t", [field("updated_at", "INT64"), lines], [row(1), row(1)])
    near.sync()
    near.sql("DELETE `{src}.t` WHERE TRUE")
    near.load("{src}.t", [row(1), row(2)])

    result = near.assert_synced(check_depth="all")

    assert outcome(result, "t").reason == "its fingerprint differs"


def test_hashes_that_would_overflow_an_integer_are_summed_exactly(near):
    near.table("{src}.t", "id:INT64", [{"id": 7}] * 500 + [{"id": 8}] * 500)
    near.sync()
    near.sql("UPDATE `{src}.t` SET id = id WHERE TRUE")
    assert copied(near.sync(check_depth="all")) == []
    near.sql("UPDATE `{src}.t` SET id = 9 WHERE id = 8")

    assert copied(near.assert_synced(check_depth="all")) == [""]


def test_a_datetime_keeps_its_type_and_microseconds_across_regions(far):
    at = "2024-02-29T01:02:03.000004"
    schema = [field("at_", "DATETIME"), record("r", field("at_", "DATETIME"))]
    far.table("{src}.t", schema, [{"at_": at, "r": {"at_": at}}])

    far.assert_synced()

    (row,) = far.sql("SELECT at_, r.at_ AS nested FROM `{dst}.t`")
    assert [value.isoformat() for value in row.values()] == [at, at]
    assert far.get("{dst}.t").schema == far.get("{src}.t").schema


def test_an_object_json_null_and_sql_null_stay_three_values_across_regions(far):
    far.table("{src}.t", "id:INT64,j:JSON")
    far.sql("""INSERT `{src}.t` VALUES (1, JSON '{"a": 1}'), (2, JSON 'null'), (3, NULL)""")
    read = "SELECT j IS NULL AS absent, TO_JSON_STRING(j) AS text FROM `{dst}.t` ORDER BY id"
    far.sync()
    assert [tuple(row.values()) for row in far.sql(read)] == [
        (False, '{"a":1}'),
        (False, "null"),
        (True, "null"),
    ]
    far.sql("UPDATE `{src}.t` SET j = IF(id = 3, JSON 'null', NULL) WHERE id > 1")

    assert copied(far.sync(check_depth="all")) == [""]
    assert [row["absent"] for row in far.sql(read)] == [False, True, False]


def alter_in_transit(sandbox):
    """Change every loaded total, in a way that bqsync cannot tell from its own load job."""

    def tamper(call):
        copy = (call.body or {}).get("configuration", {}).get("copy")
        if call.method == "jobs.insert" and copy:
            twin = copy["sourceTables"][0]
            name = f"{twin['projectId']}.{twin['datasetId']}.{twin['tableId'].partition('$')[0]}"
            sandbox.query(f"UPDATE `{name}` SET total = -1 WHERE TRUE")

    sandbox.before_call.append(tamper)


def test_a_value_that_changes_in_transit_is_retried_once_and_then_reported(far, sandbox):
    window = {"latest_date": "2024-01-04"}
    seed_days(far)
    far.sync(**window)
    alter_in_transit(sandbox)
    deep = {"do_day_partition_deep_check": True, "check_depth": "all"} | window

    for row, day in ((10, "20240101"), (30, "20240103")):
        far.sql(f"UPDATE `{{src}}.t` SET updated_at = 2 WHERE id = {row}")
        assert copied(far.sync(**window)) == [day]
        far.assert_converged(**window)
        assert copied(far.sync(**deep)) == [day]

    result = far.assert_converged(**deep)
    assert partitions(result, PartitionState.FAILED) == ["20240101", "20240103"]
    assert "does not survive the trip" in outcome(result, "t").warnings[0]
