"""Schema changes are patched where possible. Otherwise a complete copy replaces the table."""

import pytest

from bqsync import State
from bqsync.model.plan import Risk
from bqsync.sandbox import Fault
from tests.support.edge_values import field, record
from tests.support.site import LEDGER, outcome
from tests.support.tables import (
    BY_DAY,
    DAY_MS,
    DAYS,
    columns,
    daily_rows,
    patch_dataset,
    recreate,
    resource,
)

ID, DAY, NOTE = field("id", "INT64"), field("day", "DATE"), field("note")
LAST_DAY = {"latest_date": "2024-01-04", "days_before_latest_day": 0}
READER = {"role": "roles/bigquery.dataViewer", "members": {"user:ann@example.com"}}


def test_added_relaxed_and_described_columns_are_patched_in_place(site):
    old = [field("id", "INT64", "REQUIRED", description="old"), DAY, record("r", field("a"))]
    site.table("{src}.t", old, daily_rows(), timePartitioning=BY_DAY, defaultCollation="und:ci")
    site.sync()
    before, created = site.partitions("{dst}.t"), site.get("{dst}.t").created
    inner = columns(site, "{src}.t")[2]["fields"]
    new = [ID, DAY | {"description": "new"}, record("r", *inner, field("b", "INT64", "REPEATED"))]
    new += [NOTE | {"collation": ""}, record("added", field("must", "INT64", "REQUIRED"))]
    site.patch("{src}.t", schema={"fields": new})
    site.sql("ALTER TABLE `{src}.t` ALTER COLUMN note SET DEFAULT 'none'")
    site.load("{src}.t", [{"day": "2024-01-05", "r": {"b": [1]}, "added": {"must": 1}}])

    site.assert_synced()

    assert columns(site, "{dst}.t") == columns(site, "{src}.t")
    assert site.get("{dst}.t").created == created
    assert before.items() <= site.partitions("{dst}.t").items()


REBUILDS = {
    "column note is gone": ([ID, DAY], BY_DAY),
    "column id changes type from INTEGER to NUMERIC": ([field("id", "NUMERIC"), DAY, NOTE], BY_DAY),
    "column id changes mode from NULLABLE to REQUIRED": (
        [ID | {"mode": "REQUIRED"}, DAY, NOTE],
        BY_DAY,
    ),
    "column note changes collation from none to und:ci": (
        [ID, DAY, NOTE | {"collation": "und:ci"}],
        BY_DAY,
    ),
    "column new is new, and not at the end": ([ID, field("new"), DAY, NOTE], BY_DAY),
    "its columns are in another order": ([DAY, ID, NOTE], BY_DAY),
    "partitioning changes from day of day to month of day": (
        [ID, DAY, NOTE],
        BY_DAY | {"type": "MONTH"},
    ),
}


def test_what_no_patch_can_change_is_rebuilt_and_shown_as_destructive(site):
    names = {f"t{number}": reason for number, reason in enumerate(REBUILDS)}
    for name in names:
        site.table(f"{{src}}.{name}", [ID, DAY, NOTE], daily_rows(2), timePartitioning=BY_DAY)
    site.sync()
    for name, (fields, partitioning) in zip(names, REBUILDS.values(), strict=True):
        recreate(site, f"{{src}}.{name}", fields, daily_rows(3), timePartitioning=partitioning)

    result = site.assert_synced()

    destroyed = {step.subject.name.name for step in result.plan.steps if step.risk is Risk.DESTROY}
    assert destroyed == set(names)
    for name, reason in names.items():
        assert (outcome(result, name).state, outcome(result, name).reason) == (
            State.REPLACED,
            reason,
        )
        copy, original = resource(site, f"{{dst}}.{name}"), resource(site, f"{{src}}.{name}")
        assert columns(site, f"{{dst}}.{name}") == columns(site, f"{{src}}.{name}")
        assert copy["timePartitioning"] == original["timePartitioning"]
        assert not {"expirationTime", "friendlyName"} & copy.keys()


@pytest.fixture
def retyped(near):
    """The destination has two rows and a reader; the source now has three, of another type."""
    near.table("{src}.t", DAYS, daily_rows(2))
    near.sync()
    policy = near.bq.get_iam_policy(f"{near.dst}.t")
    policy.bindings = [READER]
    near.bq.set_iam_policy(f"{near.dst}.t", policy)
    keys = {"primaryKey": {"columns": ["id"]}}
    recreate(near, "{src}.t", "id:NUMERIC,day:DATE", daily_rows(3), tableConstraints=keys)
    return near


def row_counts(site):
    names = site.sandbox.tables(site.dst)
    return [site.sandbox.row_count(name) for name in names if not name.endswith(LEDGER)]


def test_the_old_table_goes_only_when_the_new_is_complete(retyped, sandbox):
    held = []
    sandbox.after_call.append(lambda _: held.append(max(row_counts(retyped), default=0)))

    retyped.assert_synced()

    assert held == sorted(held)
    assert set(held) == {2, 3}
    assert retyped.bq.get_iam_policy(f"{retyped.dst}.t").bindings == [READER]
    assert resource(retyped, "{dst}.t")["tableConstraints"] == {"primaryKey": {"columns": ["id"]}}


def test_a_replacement_that_cannot_be_filled_leaves_the_old_table(retyped, sandbox):
    before = retyped.rows("{dst}.t")
    sandbox.inject(Fault("job_error", job_kind="copy", reason="invalid"))

    assert outcome(retyped.try_sync(), "t").state is State.FAILED

    assert (retyped.names("{dst}"), retyped.rows("{dst}.t")) == (["t"], before)


def test_a_ready_table_is_not_renamed_into_the_datasets_default_expiry(retyped, sandbox, clock):
    patch_dataset(retyped, "{dst}", defaultTableExpirationMs=str(DAY_MS))
    sandbox.inject(Fault("kill_after", method="tables.delete", resource=f"{retyped.dst}.t"))
    retyped.try_sync()
    sandbox.clear_faults()
    clock.sleep(2 * DAY_MS / 1000)

    failed = outcome(retyped.try_sync(), "t")

    assert "renaming would delete it" in failed.reason
    assert row_counts(retyped) == [3]
    patch_dataset(retyped, "{dst}", defaultTableExpirationMs=None)
    retyped.assert_synced()
    assert retyped.bq.get_iam_policy(f"{retyped.dst}.t").bindings == [READER]


@pytest.mark.parametrize("options", [LAST_DAY, {"copy_data": False}])
def test_a_rebuild_that_would_lose_rows_is_refused(near, options):
    near.table("{src}.t", [ID, DAY, NOTE], daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    before = near.rows("{dst}.t")
    recreate(near, "{src}.t", [ID, DAY], daily_rows(), timePartitioning=BY_DAY)

    refused = outcome(near.try_sync(**options), "t")

    assert (refused.state, refused.code) == (State.REFUSED, "would-lose-rows")
    assert near.rows("{dst}.t") == before


def test_under_a_window_a_column_added_in_the_middle_goes_at_the_end(site):
    kinds = {"plain": "STRING", "encoded": "INTERVAL"}
    for name, kind in kinds.items():
        fields = [ID, DAY, record("r", field("z", kind))]
        site.table(f"{{src}}.{name}", fields, daily_rows(), timePartitioning=BY_DAY)
    site.sync()
    for name, kind in kinds.items():
        fields = [field("first", "INT64"), ID, DAY, record("r", field("a"), field("z", kind))]
        rows = daily_rows(first=7, r={"a": "x", "z": "P1D"}) * 2
        recreate(site, f"{{src}}.{name}", fields, rows, timePartitioning=BY_DAY)

    result = site.sync(**LAST_DAY)

    for name in kinds:
        assert "another order" in outcome(result, name).warnings[0]
        found = site.sql(f"SELECT id, first, r.a FROM `{{dst}}.{name}` WHERE id > 2 ORDER BY id")
        assert [tuple(row.values()) for row in found] == [(3, None, None), (4, 7, "x"), (4, 7, "x")]
    site.sync(**LAST_DAY)
    assert not site.sandbox or site.sandbox.writes == []
    site.assert_synced()
    assert columns(site, "{dst}.plain") == columns(site, "{src}.plain")
