"""The guards that stop a mistake or a failure from deleting data."""

import pytest

import bqsync
from bqsync import State
from bqsync.model.plan import NOT_OURS
from bqsync.sandbox import Fault
from tests.support.changed_source import BY_DAY, days
from tests.support.changes import once
from tests.support.site import outcome
from tests.support.tables import DAYS, recreate

ROW = [{"id": 1}]


def tables(site, side, names, rows=()):
    for name in names:
        site.table(f"{{{side}}}.{name}", "id:INT64", rows)


def left_behind(site, names, rows=()):
    """Sync these tables, and drop them at the source."""
    tables(site, "src", names, rows)
    site.sync(only=[f"{site.src}.{name}" for name in names])
    for name in names:
        site.bq.delete_table(f"{site.src}.{name}")


def partitioned(site, *, source, destination):
    """The destination's days come from a sync, after which the source changes."""
    site.table("{src}.events", DAYS, days(*destination), timePartitioning=BY_DAY)
    site.sync(only=[f"{site.src}.events"])
    kept = ", ".join(map(str, source))
    site.sql(f"DELETE FROM `{{src}}.events` WHERE EXTRACT(DAY FROM day) NOT IN ({kept})")
    if new := set(source) - set(destination):
        site.load("{src}.events", days(*new))


def codes(result):
    return {o.subject.name.name: o.code for o in result.outcomes if o.state.is_fault}


def test_dropping_most_objects_is_refused_with_the_counts_and_the_rest_goes_on(near):
    tables(near, "src", "a")
    near.sync()
    left_behind(near, "xy")
    tables(near, "src", "n")

    result = near.try_sync()

    assert codes(result) == {"x": "mass-delete", "y": "mass-delete"}
    assert "2 of 3 objects" in outcome(result, "x").reason
    assert (result.ok, near.names("{dst}")) == (False, list("anxy"))


def test_half_may_go_and_the_flag_lets_more_go(near):
    tables(near, "src", "a")
    near.sync()
    left_behind(near, "x")
    near.sync()
    left_behind(near, "xy")

    near.sync(allow_mass_delete=True)

    assert near.names("{dst}") == ["a"]


def test_emptying_counts_as_dropping(near):
    tables(near, "src", "a", ROW)
    near.sync()
    near.sql("TRUNCATE TABLE `{src}.a`")

    assert codes(near.try_sync()) == {"a": "mass-delete"}
    assert near.get("{dst}.a").num_rows == 1


def test_only_objects_in_scope_count_and_only_they_are_deleted(near):
    near.sql("CREATE VIEW `{src}.old_view` AS SELECT 1 AS n")
    near.sync()
    left_behind(near, ["keep1", "keep2", "old"])
    near.sql("DROP VIEW `{src}.old_view`")
    scope = {"table_or_views_to_exclude": ["keep"], "copy_types": ["TABLE"]}

    assert "1 of 1 object " in outcome(near.try_sync(**scope), "old").reason
    near.sync(**scope, allow_mass_delete=True)

    assert near.names("{dst}") == ["keep1", "keep2", "old_view"]


def test_max_delete_is_tighter_and_holds_under_the_flag(near):
    tables(near, "src", "ab")
    near.sync()
    left_behind(near, "xy")

    result = near.try_sync(max_delete=1, allow_mass_delete=True)

    assert "2 objects; --max-delete allows 1" in outcome(result, "x").reason
    near.sync(max_delete=2)
    assert near.names("{dst}") == ["a", "b"]


def test_a_replacement_is_not_a_deletion(near):
    tables(near, "src", "a", ROW)
    near.sync()
    recreate(near, "{src}.a", "id:DATE", [{"id": "2024-01-01"}])

    assert outcome(near.sync(max_delete=0), "a").state is State.REPLACED


@pytest.mark.parametrize("limit", [{}, {"max_delete": 0, "allow_mass_delete": True}])
def test_tables_that_the_pair_never_wrote_are_held(near, limit):
    tables(near, "src", "ab", ROW)
    near.table("{src}.c", DAYS, days(1))
    near.table("{dst}.a", DAYS, days(*range(1, 29)), timePartitioning=BY_DAY)
    near.table("{dst}.b", "id:INT64", [{"id": 7}])
    near.table("{dst}.c", DAYS, days(2, 3))
    before = [near.rows(f"{{dst}}.{name}") for name in "abc"]

    result = near.try_sync(**limit)

    assert codes(result) == dict.fromkeys("abc", NOT_OURS)
    assert "this pair never wrote" in outcome(result, "b").reason
    assert [near.rows(f"{{dst}}.{name}") for name in "abc"] == before
    assert outcome(
        near.assert_synced(allow_overwrite=True, allow_mass_delete=True), "b"
    ).destructive


def test_a_copy_made_by_other_means_needs_the_flag_once(near):
    near.table("{src}.t", DAYS, days(1, 2, 3, 4), timePartitioning=BY_DAY)
    near.table("{dst}.t", DAYS, days(1, 2, 3, 3), timePartitioning=BY_DAY)
    before = near.rows("{dst}.t")

    assert codes(near.try_sync()) == {"t": NOT_OURS}
    assert near.rows("{dst}.t") == before
    near.sync(max_delete=0, allow_overwrite=True)

    near.load("{src}.t", days(3))
    near.assert_synced()


@pytest.mark.parametrize(
    "layout",
    [
        {"schema": DAYS},
        {"schema": DAYS, "timePartitioning": BY_DAY | {"type": "MONTH"}},
        {"schema": "id:STRING,day:DATE", "timePartitioning": BY_DAY},
    ],
    ids=["unpartitioned", "monthly", "retyped"],
)
def test_the_partition_limit_holds_for_a_rebuild(near, layout):
    partitioned(near, source=[1], destination=range(1, 29))
    recreate(near, "{src}.events", rows=[{"id": "1", "day": "2024-01-01"}], **layout)

    result = near.try_sync()

    assert " of its 28 partitions" in outcome(result, "events").reason
    assert len(near.partitions("{dst}.events")) == 28
    near.assert_synced(allow_mass_delete=True)


def test_a_new_partitioning_that_keeps_the_rows_is_no_loss(near):
    partitioned(near, source=[1], destination=range(1, 29))
    recreate(near, "{src}.events", DAYS, days(*range(1, 29)))

    assert not outcome(near.assert_synced(max_delete=0, max_shrink=0), "events").loss


def test_max_delete_counts_across_the_rounds_of_a_run(near, sandbox):
    tables(near, "src", "abcde", ROW)
    near.sync()
    near.sql("TRUNCATE TABLE `{src}.a`")
    near.load("{src}.b", ROW)
    once(
        sandbox.before_call,
        lambda call: call.mutates,
        lambda: sandbox.query(f"TRUNCATE TABLE `{near.src}.b`"),
    )

    result = bqsync.sync(near.spec(max_delete=1))

    emptied = [name for name in "ab" if not near.get(f"{{dst}}.{name}").num_rows]
    assert len(emptied) <= 1
    assert "2 objects; --max-delete allows 1" in outcome(result, "b").reason


def test_a_removed_routine_does_not_block_the_table_of_its_name(near):
    tables(near, "src", "a")
    near.sql("CREATE FUNCTION `{src}.a`() AS (1)")
    near.sync()
    near.sql("DROP FUNCTION `{src}.a`")
    near.load("{src}.a", ROW)

    result = near.try_sync(max_delete=0)

    assert [o.subject.kind for o in result.outcomes if o.state.is_fault] == ["routine"]


def test_losing_most_of_many_partitions_is_refused_but_new_ones_arrive(near):
    partitioned(near, source=[1, 2, 20], destination=range(1, 13))

    result = near.try_sync()

    assert "10 of its 12 partitions" in outcome(result, "events").reason
    assert len(near.partitions("{dst}.events")) == 13
    near.assert_synced(allow_mass_delete=True)


def test_a_refused_table_keeps_the_partition_that_was_reloaded(site):
    site.table("{src}.events", DAYS, days(*range(1, 13)), timePartitioning=BY_DAY)
    site.sync()
    before = site.rows("{dst}.events")
    site.sql("TRUNCATE TABLE `{src}.events`")
    site.load("{src}.events", [{"id": 99, "day": "2024-01-03"}])

    assert codes(site.try_sync()) == {"events": "mass-delete"}
    assert site.rows("{dst}.events") == before
    site.assert_synced(allow_mass_delete=True)


def test_a_table_with_few_partitions_may_lose_most(near):
    partitioned(near, source=[1], destination=[1, 2, 3])

    near.sync()

    near.assert_same_rows()


@pytest.mark.parametrize(
    "fault",
    [
        {"effect": "error", "method": "tables.list", "resource": "old-p.*"},
        {"effect": "error", "method": "routines.list", "resource": "old-p.*"},
        {"effect": "error", "method": "tables.get", "resource": "old-p.sales.a"},
        {"effect": "job_error", "job_kind": "copy"},
    ],
    ids=["tables", "routines", "read", "copy"],
)
def test_nothing_is_deleted_after_a_failure_in_that_dataset(near, sandbox, fault):
    tables(near, "src", "a", ROW)
    tables(near, "dst", "a")
    left_behind(near, "x")
    partitioned(near, source=[1, 2], destination=[1, 2, 3])
    source, copy = (near.dataset("other-p", name, "US") for name in ("c", "d"))
    sandbox.create_table(f"{source}.x", "id:INT64")
    near.sync(pairs=[f"{source}={copy}"])
    near.bq.delete_table(f"{source}.x")
    sandbox.inject(Fault(**fault, reason="invalid"))

    result = near.try_sync(
        pairs=[f"{near.src}={near.dst}", f"{source}={copy}"], allow_mass_delete=True
    )

    assert not result.ok
    assert "x" in near.names("{dst}")
    assert len(sandbox.partitions(f"{near.dst}.events")) == 3
    assert near.names(copy) == []
    sandbox.clear_faults()
    near.assert_synced()


def test_what_is_refused_or_skipped_every_night_does_not_block_deletions(far, sandbox):
    far.dataset("old-p", "elsewhere", "US")
    sandbox.create_table("old-p.elsewhere.t", "id:INT64")
    sandbox.create_view(f"{far.src}.outside", "SELECT id FROM `old-p.elsewhere.t`")
    sandbox.create_model(f"{far.src}.forecast")
    tables(far, "src", "a")
    tables(far, "dst", "a")
    left_behind(far, "x")

    result = far.try_sync()

    assert codes(result) == {"outside": "other-location"}
    assert far.names("{dst}") == ["a"]
