"""An unchanged table costs nothing, and no change on either side is missed."""

import pytest

from bqsync import State
from bqsync.sandbox import Fault
from tests.support.changes import BY_DAY, copied, once, reads_partitions_for_result, seed_days
from tests.support.holds import assert_held
from tests.support.site import finished, outcome

both_shapes = pytest.mark.parametrize(
    "shape", [BY_DAY, {"description": "unpartitioned"}], ids=["by day", "unpartitioned"]
)


@both_shapes
def test_an_unchanged_table_costs_no_scan_and_no_write(near, shape):
    seed_days(near, **shape)
    near.sync()

    again = near.assert_converged(check_depth="all")

    assert again.cost.bytes_scanned == 0


def test_a_new_description_moves_and_scans_no_rows(near):
    seed_days(near)
    near.sync()
    near.patch("{src}.t", description="new")

    result = near.assert_synced()

    assert outcome(result, "t").state is State.UPDATED
    assert (result.cost.bytes_scanned, result.cost.bytes_moved) == (0, 0)


@both_shapes
def test_an_edit_at_the_destination_that_keeps_rows_and_bytes_is_held(near, shape):
    seed_days(near, **shape)
    near.sync()
    near.sql("UPDATE `{dst}.t` SET total = 2 WHERE id = 30")

    assert_held(near)
    result = near.assert_synced(allow_overwrite=True)

    assert outcome(result, "t").reason.endswith("edited at the destination")
    assert len(copied(result)) == 1
    assert result.cost.bytes_scanned == 0


def test_a_newer_destination_does_not_hide_an_update_at_the_source(near):
    seed_days(near)
    near.sync()
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")
    near.sql("UPDATE `{dst}.t` SET total = 3 WHERE id = 31")

    assert_held(near)
    assert copied(near.assert_synced(allow_overwrite=True)) == ["20240103"]


@both_shapes
def test_different_rows_deleted_on_each_side_are_found(near, shape):
    seed_days(near, **shape)
    near.sync()
    near.sql("DELETE `{src}.t` WHERE id = 30")
    near.sql("DELETE `{dst}.t` WHERE id = 31")

    assert_held(near)
    assert len(copied(near.assert_synced(allow_overwrite=True))) == 1


def test_unrelated_changes_on_each_side_need_no_scan(near):
    seed_days(near)
    near.sync()
    near.sql("DELETE `{src}.t` WHERE id = 30")
    near.load("{dst}.t", [{"id": 19, "day": "2024-01-01"}])

    assert_held(near)
    result = near.assert_synced(allow_overwrite=True)

    assert copied(result) == ["20240101", "20240103"]
    assert result.cost.bytes_scanned == 0


@both_shapes
def test_a_recreated_source_is_noticed_though_its_time_columns_are_the_same(near, shape):
    seed_days(near, **shape)
    near.sync()
    near.sql("DROP TABLE `{src}.t`")
    seed_days(near, **shape)
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")

    assert "recreated" in outcome(near.assert_synced(), "t").reason


def test_an_older_table_renamed_into_the_sources_place_is_noticed(near):
    seed_days(near)
    near.sql("UPDATE `{src}.t` SET total = 2 WHERE id = 30")
    near.sql("ALTER TABLE `{src}.t` RENAME TO older")
    seed_days(near)
    near.sync(table_or_views_to_copy=["^t$"])
    near.sql("DROP TABLE `{src}.t`")
    near.sql("ALTER TABLE `{src}.older` RENAME TO t")

    near.assert_synced()


def test_a_partition_that_is_emptied_and_refilled_is_compared_again(near):
    seed_days(near)
    near.sync()
    near.sql("DELETE `{src}.t` WHERE day = '2024-01-03'")
    near.load(
        "{src}.t", [{"id": n, "day": "2024-01-03", "total": 1, "updated_at": 2} for n in range(3)]
    )

    assert copied(near.assert_synced()) == ["20240103"]


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
def test_a_column_dropped_and_added_again_is_found_beside_other_changes(near, sandbox, side):
    seed_days(near)
    near.sync()
    near.sql(f"ALTER TABLE `{side}.t` DROP COLUMN updated_at")
    near.sql(f"ALTER TABLE `{side}.t` ADD COLUMN updated_at INT64")
    near.load("{src}.t", [{"id": 60, "day": "2024-01-06"}])

    if side == "{dst}":
        assert_held(near)
    near.assert_synced(allow_overwrite=side == "{dst}")


@both_shapes
def test_a_change_made_during_the_copy_is_picked_up_by_the_next_run(make_site, sandbox, shape):
    site = make_site(crosses=shape is BY_DAY)
    seed_days(site, **shape)
    update = f"UPDATE `{site.src}.t` SET updated_at = 2 WHERE id = 30"

    def read_the_source(job):
        return job["configuration"]["jobType"] in ("COPY", "EXTRACT")

    once(sandbox.after_job, read_the_source, lambda: sandbox.query(update))
    site.sync()
    assert site.rows("{dst}.t") != site.rows("{src}.t")

    assert len(copied(site.assert_synced())) == 1


@pytest.mark.parametrize("row", [10, 30], ids=["left alone", "just copied"])
@pytest.mark.parametrize("edit", ["UPDATE `{dst}.t` SET total = 2", "DELETE `{dst}.t`"])
def test_an_edit_just_before_the_result_is_held_by_the_next_run(near, sandbox, edit, row):
    seed_days(near)
    near.sync()
    near.load("{src}.t", [{"id": 39, "day": "2024-01-03"}])
    statement = near.name(f"{edit} WHERE id = {row}")
    once(
        sandbox.before_call, reads_partitions_for_result(sandbox), lambda: sandbox.query(statement)
    )
    near.sync()
    assert near.rows("{dst}.t") != near.rows("{src}.t")

    assert_held(near)
    near.assert_synced(allow_overwrite=True)


def test_rows_deleted_just_before_the_result_are_not_hidden_by_a_deletion_at_the_source(
    near, sandbox
):
    seed_days(near)
    statement = near.name("DELETE `{dst}.t` WHERE id = 30")
    once(
        sandbox.before_call, reads_partitions_for_result(sandbox), lambda: sandbox.query(statement)
    )
    near.sync()
    near.sql("DELETE `{src}.t` WHERE id = 31")

    assert_held(near)
    assert copied(near.assert_synced(allow_overwrite=True)) == ["20240103"]


def test_a_column_filled_while_the_source_was_being_read_is_found(near, sandbox):
    seed_days(near)
    near.sync()

    def backfill():
        sandbox.query(f"ALTER TABLE `{near.src}.t` ADD COLUMN note STRING")
        sandbox.query(f"UPDATE `{near.src}.t` SET note = 'late' WHERE id = 30")

    once(sandbox.before_call, lambda call: "PARTITIONS" in str(call.body), backfill)
    near.try_sync()

    near.assert_synced()


def test_a_run_that_fails_to_record_its_results_leaves_nothing_to_copy_or_scan(near, sandbox):
    seed_days(near, days=20)
    near.sync()
    near.load("{src}.t", [{"id": 39, "day": "2024-01-03"}])
    refusal = Fault("error", method="jobs.insert", reason="accessDenied")
    once(sandbox.before_call, reads_partitions_for_result(sandbox), lambda: sandbox.inject(refusal))
    assert any("left to the next run" in warning for warning in near.sync().warnings)
    sandbox.clear_faults()

    result = near.assert_synced()

    assert (result.cost.bytes_moved, result.cost.bytes_scanned) == (0, 0)


def test_a_copy_made_by_another_tool_is_compared_and_adopted(near):
    seed_days(near, description="unpartitioned")
    finished(near.bq.copy_table(near.name("{src}.t"), near.name("{dst}.t")))

    result = near.assert_synced(check_depth="all")

    assert result.cost.bytes_moved == 0
    assert result.cost.bytes_scanned > 0


def test_another_tools_copy_is_repaired_only_where_it_differs(near):
    seed_days(near)
    finished(near.bq.copy_table(near.name("{src}.t"), near.name("{dst}.t")))
    near.sql("UPDATE `{dst}.t` SET updated_at = 2 WHERE id = 30")

    assert_held(near, code="not-ours")
    assert copied(near.assert_synced(allow_overwrite=True)) == ["20240103"]


def test_a_stamp_that_cannot_be_read_is_ignored(near):
    seed_days(near, description="unpartitioned")
    finished(near.bq.copy_table(near.name("{src}.t"), near.name("{dst}.t")))
    near.patch("{dst}.t", labels={"bqsync-stamp": "v2-from-a-later-version"})

    result = near.assert_synced()

    assert (result.cost.bytes_moved, result.cost.bytes_scanned > 0) == (0, True)


def test_a_record_does_not_apply_to_another_source(near):
    other = near.dataset(near.source_project, "other", "US")
    near.table(f"{other}.t", "id:INT64", [{"id": 1}])
    near.table("{src}.t", "id:INT64", [{"id": 2}])
    near.sync()

    options = {"pairs": [f"{other}={near.dst}"], "allow_mass_delete": True}
    assert_held(near, code="not-ours", **options)
    near.sync(**options, allow_overwrite=True)

    assert near.rows("{dst}.t") == near.rows(f"{other}.t")


def test_a_table_with_no_room_for_labels_is_recorded_like_any_other(near):
    labels = {f"label{n}": "x" for n in range(64)}
    seed_days(near, "id:INT64,day:DATE,total:INT64,edition:INT64", labels=labels, **BY_DAY)
    near.assert_synced()
    near.sql("UPDATE `{dst}.t` SET total = 2 WHERE id = 30")

    assert_held(near)
    assert copied(near.assert_synced(allow_overwrite=True)) == ["20240103"]
    assert near.get("{dst}.t").labels == labels


def test_a_change_travels_down_a_chain_of_syncs(near):
    third = near.dataset(near.destination_project, "third", "US")
    onward = {"pairs": [f"{near.dst}={third}"]}
    seed_days(near)
    near.sync()
    near.sync(**onward)
    near.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 30")
    near.sync()

    result = near.sync(**onward)

    assert copied(result) == ["20240103"]
    assert near.rows(f"{third}.t") == near.rows("{src}.t")
    assert near.assert_converged(**onward).cost.bytes_scanned == 0
    assert near.assert_converged().cost.bytes_scanned == 0


def test_a_new_record_upstream_is_no_change_downstream(near):
    third = near.dataset(near.destination_project, "third", "US")
    seed_days(near)
    near.sync()
    near.sync(pairs=[f"{near.dst}={third}"])
    near.sql("UPDATE `{src}.t` SET total = total WHERE id = 30")
    assert near.sync(check_depth="all").cost.bytes_scanned > 0

    near.assert_converged(pairs=[f"{near.dst}={third}"])


def test_a_destination_made_again_by_someone_else_is_not_trusted(near):
    seed_days(near)
    near.sync()
    near.bq.delete_table(near.name("{dst}.t"))
    finished(near.bq.copy_table(near.name("{src}.t"), near.name("{dst}.t")))
    near.sql("UPDATE `{dst}.t` SET total = 2 WHERE TRUE")

    assert_held(near)
    near.assert_synced(allow_overwrite=True)


def test_a_new_record_hides_no_change_where_partitions_are_hashed_at_two_depths(near, sandbox):
    """With the new column, depth 0 takes in the same columns as a hash of every column."""
    rows = [{"id": n, "day": f"2024-01-0{n}"} for n in (1, 2, 3)]
    by_day = {"type": "DAY", "field": "day"}
    sandbox.create_table(f"{near.src}.t", "id:INT64,day:DATE", rows, timePartitioning=by_day)
    near.sync(check_depth=0)
    sandbox.query(f"ALTER TABLE `{near.src}.t` ADD COLUMN details STRUCT<size INT64>")
    sandbox.query(f"UPDATE `{near.src}.t` SET id = id + 10 WHERE id < 3")
    sandbox.query(f"UPDATE `{near.dst}.t` SET id = 7 WHERE id = 2")

    assert_held(near, check_depth=0)
    near.assert_synced(check_depth=0, allow_overwrite=True)
