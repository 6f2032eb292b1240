"""A source that is rebuilt every night is hashed, and its copy is known by its fingerprints."""

import pytest

from bqsync.model.actions import TakeFingerprints
from bqsync.model.names import DatasetName
from bqsync.model.plan import PartitionState, State
from bqsync.state.ledger import read_ledger
from tests.support.holds import assert_held
from tests.support.site import LEDGER, outcome

ROWS = [{"id": n, "day": f"2024-01-0{n}", "amount": n} for n in range(1, 6)]
ROW_BYTES = 24
BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}
NEW_DAY = "* FROM `{src}.t` UNION ALL SELECT 9, DATE '2024-02-0%d', 9"
CHANGED = "* REPLACE (IF(id = 2, 7, amount) AS amount) FROM `{src}.t`"
POLICY = (
    "CREATE ROW ACCESS POLICY everyone ON `{src}.t` "
    "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
)


def rebuild(site, select="* FROM `{src}.t`"):
    layout = "PARTITION BY day" if site.get("{src}.t").time_partitioning else ""
    site.sandbox.query(
        site.name(f"CREATE OR REPLACE TABLE `{{src}}.t` {layout} AS SELECT {select}")
    )


def after_one_night(site, **settings):
    """At this price, hashing is cheaper than copying, as it is for a table of real size."""
    site.options["price_per_tib"] = 0
    site.sandbox.create_table(f"{site.src}.t", "id:INT64,day:DATE,amount:INT64", ROWS, **settings)
    site.sync()
    rebuild(site)
    site.sync()
    return site


@pytest.fixture
def daily(far):
    return after_one_night(far, **BY_DAY)


def night(site, **options):
    """Sync, and return how many rows were scanned and which partitions were copied."""
    states = outcome(site.sync(**options), "t").partitions
    scanned = site.sandbox.usage.table_bytes_scanned / ROW_BYTES
    site.assert_same_rows("t")
    return scanned, [name for name, state in states.items() if state is PartitionState.COPIED]


def recorded_fingerprints(site):
    dataset, rows = DatasetName.parse(site.dst), site.sandbox.rows(f"{site.dst}.{LEDGER}")
    cells = [(row | {"recorded_at": row["recorded_at"].timestamp() * 1e6}).values() for row in rows]
    records = read_ledger(dataset.child(LEDGER), dataset, cells).records.values()
    return [e.fingerprint for r in records for e in r.partitions.values() if e.fingerprint]


def test_only_the_source_is_scanned_and_only_new_days_move(daily):
    rebuild(daily, NEW_DAY % 1)
    assert night(daily) == (5, ["20240201"])
    rebuild(daily, NEW_DAY % 2)
    # The day that was copied is hashed on both sides once.
    assert night(daily) == (7, ["20240202"])
    daily.assert_converged()


def test_a_changed_day_is_found_without_hashing_the_copy(daily, sandbox):
    rebuild(daily, CHANGED)
    plan = daily.plan(scan=False)
    scans = [step for step in plan.steps if isinstance(step.action, TakeFingerprints)]
    assert [step.conditional for step in scans] == [False]
    assert night(daily) == (5, ["20240102"])


def test_a_day_that_has_gone_is_not_hashed(daily):
    rebuild(daily, "* FROM `{src}.t` WHERE id > 1")
    assert night(daily) == (4, [])


def test_an_unpartitioned_copy_is_never_scanned(far):
    after_one_night(far)
    rebuild(far)
    assert night(far) == (5, [])
    rebuild(far, CHANGED)
    assert night(far) == (5, [""])


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE `{dst}.t` SET amount = 0 WHERE id = 3",
        "ALTER TABLE `{dst}.t` DROP COLUMN amount; ALTER TABLE `{dst}.t` ADD COLUMN amount INT64",
    ],
    ids=["update", "column"],
)
def test_a_fingerprint_hides_no_edit_of_the_copy(daily, sandbox, edit):
    sandbox.query(daily.name(edit))
    rebuild(daily)
    assert_held(daily)
    assert "20240103" in night(daily, allow_overwrite=True)[1]


def test_a_table_that_gains_a_row_policy_loses_its_fingerprints(daily, sandbox):
    assert len(recorded_fingerprints(daily)) == 5
    sandbox.query(daily.name(POLICY))
    daily.sync()
    assert recorded_fingerprints(daily) == []


def test_a_row_policy_that_cannot_be_listed_gets_no_fingerprint_either(far, sandbox):
    far.options["price_per_tib"] = 0
    sandbox.create_table(f"{far.src}.t", "id:INT64,day:DATE,amount:INT64", ROWS)
    far.sync()
    rebuild(far)
    sandbox.query(far.name(POLICY))
    sandbox.deny("bigquery.rowAccessPolicies.list", far.src)
    assert outcome(far.try_sync(), "t").state is State.FAILED
    assert recorded_fingerprints(far) == []


def test_a_deep_check_trusts_no_fingerprint(daily):
    rebuild(daily)
    assert night(daily, do_day_partition_deep_check=True) == (10, [])


def test_rows_that_changed_between_the_hash_and_the_copy_are_not_taken_for_the_hashed(far, sandbox):
    after_one_night(far)
    rebuild(far, CHANGED)

    def change_again(call):
        if call.job_kind == "extract":
            sandbox.before_call.remove(change_again)
            sandbox.query(f"UPDATE `{far.src}.t` SET amount = 8 WHERE id = 2")

    sandbox.before_call.append(change_again)
    far.sync()
    rebuild(far, CHANGED)
    assert outcome(far.sync(), "t").state is State.COPIED
    far.assert_same_rows("t")
