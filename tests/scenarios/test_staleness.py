"""A shallow check misses no change in a table that has no column to tell by, and is named."""

import pytest

from bqsync.compare.scans import tracks_modification
from bqsync.config.parsers import DEFAULT_TIME_COLUMNS
from bqsync.read import unchanged
from bqsync.report.sync.summary import shallow_notes
from tests.support.changes import copied, seed_days
from tests.support.edge_values import field, record
from tests.support.site import outcome

UPDATE = "UPDATE `{src}.t` SET total = 2 WHERE id = 30"


def test_which_columns_track_modification():
    tracking = "updated_at UpdatedAt modified_at last_updated _fivetran_synced last_modified_time"
    others = "create_time created_at version conversions updated last_updated_by update_time_zone"
    others += " password_updated_at dbt_updated_at modified_attempts"

    names = [*tracking.split(), *others.split()]
    assert [n for n in names if tracks_modification(field(n, "TIMESTAMP"))] == tracking.split()
    assert not tracks_modification(field("updated_at", "DATE"))
    assert not tracks_modification(field("updated_at", "TIMESTAMP", "REPEATED"))


def test_a_change_shows_in_updated_at_though_conversions_looks_like_a_version(near):
    row = {"spend": 1, "conversions": 1, "updated_at": "2024-01-01 00:00:00"}
    near.table("{src}.t", "spend:INT64,conversions:INT64,updated_at:TIMESTAMP", [row])
    near.sync()
    near.sql("UPDATE `{src}.t` SET spend = 2, updated_at = '2024-01-02' WHERE TRUE")

    assert outcome(near.assert_synced(check_depth=-1), "t").reason == "its fingerprint differs"


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (field("create_time", "TIMESTAMP"), "2024-01-01 00:00:00"),
        (record("app_info", field("version")), {"version": "1"}),
        (record("app_info", field("update_time", "INT64")), {"update_time": 1}),
    ],
    ids=["creation", "version", "nested"],
)
def test_other_time_columns_prove_nothing(near, column, value):
    schema = [field("id", "INT64"), field("total", "INT64"), column]
    near.table("{src}.t", schema, [{"id": 30, "total": 1, column["name"]: value}])
    near.sync()
    near.sql(UPDATE)

    assert copied(near.assert_synced(check_depth=-1)) == [""]


def test_a_version_is_still_hashed_beside_a_tracking_column(near):
    near.table("{src}.t", "version:INT64,updated_at:INT64", [{"version": 1, "updated_at": 1}])
    near.sync()
    near.sql("UPDATE `{src}.t` SET version = 2 WHERE TRUE")

    assert copied(near.assert_synced(check_depth=-1)) == [""]


def test_what_a_shallow_check_let_pass_is_found_by_the_next_default_run(near):
    seed_days(near, "id:INT64,day:DATE,total:INT64,version:INT64")
    near.sync()
    near.sql(UPDATE)
    assert outcome(near.sync(time_columns=DEFAULT_TIME_COLUMNS), "t").shallow

    result = near.assert_synced()

    assert (copied(result), outcome(result, "t").shallow) == (["20240103"], False)


@pytest.mark.parametrize("many_objects", [1, 20], ids=["skipped", "read"])
def test_every_run_names_the_tables_that_rest_on_a_shallow_check(near, monkeypatch, many_objects):
    monkeypatch.setattr(unchanged, "MANY_OBJECTS", many_objects)
    seed_days(near)
    near.sync()
    near.sql(UPDATE)
    near.sync(check_depth=-1)

    notes = list(shallow_notes(near.assert_converged(check_depth=-1).outcomes))

    assert notes == [f"Equal by a shallow check only: {near.dst}.t"]
    assert not list(shallow_notes(near.assert_synced().outcomes))
