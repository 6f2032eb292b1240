"""Rows in a streaming buffer: queries see them, and copy and extract jobs do not."""

import pytest

from bqsync.model.proof import Verdict
from tests.support.changes import BY_DAY, copied
from tests.support.holds import assert_held
from tests.support.site import outcome

SCHEMA = "id:INT64,day:DATE,updated_at:INT64"
SHAPES = {
    "unpartitioned": {},
    "by day": BY_DAY,
    "by ingestion": {"timePartitioning": {"type": "DAY"}},
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
DEEP = {"do_day_partition_deep_check": True, "check_depth": "all"}


def rows(*ids, day="2024-01-01"):
    return [{"id": n, "day": day, "updated_at": 1} for n in ids]


def stream(site, table, *ids, day="2024-01-01"):
    assert site.bq.insert_rows_json(site.name(table), rows(*ids, day=day)) == []


def ids(site, table):
    return sorted(row["id"] for row in site.sql(f"SELECT id FROM `{table}`"))


def is_behind(result):
    return any(warning.startswith("behind") for warning in outcome(result, "t").warnings)


@pytest.mark.parametrize(
    ("crosses", "shape"), [(False, "unpartitioned"), (True, "by day"), (False, "by ingestion")]
)
def test_stored_rows_are_copied_now_and_buffered_rows_once_stored(
    make_site, sandbox, crosses, shape
):
    site = make_site(crosses)
    site.table("{src}.t", SCHEMA, rows(1, 2, 3), **SHAPES[shape])
    stream(site, "{src}.t", 4, 5)

    assert is_behind(site.sync())
    assert ids(site, "{dst}.t") == [1, 2, 3]
    assert site.verify().verdict is Verdict.NOT_CHECKED

    stream(site, "{src}.t", 6)
    again = site.assert_converged()
    assert (is_behind(again), again.cost.bytes_scanned) == (True, 0)

    sandbox.flush_streaming_buffer()
    assert not is_behind(site.assert_synced())
    assert ids(site, "{dst}.t") == [1, 2, 3, 4, 5, 6]


def test_a_deep_check_does_not_take_buffered_rows_for_a_difference(near, sandbox):
    near.table("{src}.t", SCHEMA, rows(1, 2, 3), **BY_DAY)
    near.sync()
    stream(near, "{src}.t", 4, 5)

    (warning,) = outcome(near.assert_converged(**DEEP), "t").warnings

    assert warning.startswith("behind")


@every_shape
def test_an_update_to_stored_rows_is_copied_while_streaming_goes_on(near, sandbox, shape):
    near.table("{src}.t", SCHEMA, rows(1, 2, 3), **shape)
    near.sync()
    near.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE id = 1")
    stream(near, "{src}.t", 4)

    assert len(copied(near.sync())) == 1
    assert near.sql("SELECT updated_at FROM `{dst}.t` WHERE id = 1") == [{"updated_at": 2}]
    near.assert_converged()


def test_a_table_with_no_stored_rows_yet_arrives_empty(near, sandbox):
    near.table("{src}.t", SCHEMA, **BY_DAY)
    stream(near, "{src}.t", 1)

    assert is_behind(near.sync())
    near.assert_converged()

    sandbox.flush_streaming_buffer()
    assert copied(near.assert_synced()) == ["20240101"]


def test_buffered_rows_that_travel_by_query_are_not_copied_again_and_again(near, sandbox):
    near.table("{src}.t", SCHEMA, rows(1, 2, 3))
    near.sql(
        "CREATE ROW ACCESS POLICY everyone ON `{src}.t` "
        "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
    )
    stream(near, "{src}.t", 4, 5)

    near.sync()
    near.assert_converged()

    sandbox.flush_streaming_buffer()
    near.sync()
    assert ids(near, "{dst}.t") == [1, 2, 3, 4, 5]


def test_rows_streamed_into_the_destination_go_only_if_allowed_and_once_stored(near, sandbox):
    near.table("{src}.t", SCHEMA, rows(1, 2, 3))
    near.sync()
    stream(near, "{dst}.t", 9)

    assert_held(near)
    assert is_behind(near.assert_converged(allow_overwrite=True))
    assert is_behind(near.assert_converged(**DEEP, allow_overwrite=True))

    sandbox.flush_streaming_buffer()
    assert_held(near)
    near.assert_synced(allow_overwrite=True)
    assert ids(near, "{dst}.t") == [1, 2, 3]
