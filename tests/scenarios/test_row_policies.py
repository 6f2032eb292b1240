"""Row access policies are carried, and no write leaves rows without them."""

import pytest

from bqsync import State, Verdict
from tests.support.edge_values import field, record
from tests.support.exposure import ExposureWatch
from tests.support.moving_source import MovingSource, mid_run
from tests.support.protection import key_buckets
from tests.support.site import LEDGER, outcome
from tests.support.tables import (
    BY_DAY,
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    recreate,
    tag,
    tagged,
)

CALLER, ANN = "user:sandbox@example.com", "user:ann@example.com"


def grant(site, table, name, predicate="TRUE", grantee=CALLER):
    site.sql(
        f"CREATE OR REPLACE ROW ACCESS POLICY {name} ON `{table}` "
        f"GRANT TO ('{grantee}') FILTER USING ({predicate})"
    )


def policies(site, table):
    return {
        found["rowAccessPolicyReference"]["policyId"]: (
            found["filterPredicate"],
            *found["grantees"],
        )
        for found in site.sandbox.row_policies(site.name(table))
    }


def seed(site):
    site.table("{src}.t", DAYS, daily_rows(5), timePartitioning=BY_DAY)
    grant(site, "{src}.t", "everything")
    grant(site, "{src}.t", "some", "id < 3", ANN)


def test_no_table_ever_holds_protected_rows_without_key_tags_and_row_policy(site, sandbox):
    keys, tags = ("europe", "eu") if site.crosses else ("us", "us")
    key_buckets(site)
    site.options["policy_tags"] = {tag("us"): tag(tags, 2)}
    held_keys = [kms_key(keys), kms_key(keys, "b")]
    watch = ExposureWatch(sandbox, site.dst, keys=held_keys, tags=[tag(tags, 2)], row_policy=True)
    fields = [
        field("id", "INT64"),
        field("day", "DATE"),
        record("r", field("x", **tagged(tag("us")))),
    ]
    rows = [*daily_rows(r={"x": "secret"}), {"id": 0}]

    def make(create, schema, key):
        create("{src}.t", schema, rows, timePartitioning=BY_DAY, **encrypted(kms_key("us", key)))
        grant(site, "{src}.t", "everything")
        grant(site, "{src}.t", "some", "id < 3", ANN)

    make(site.table, fields, "a")
    site.assert_synced()
    site.sql("UPDATE `{src}.t` SET id = 9 WHERE id = 0")
    site.sql("DELETE FROM `{src}.t` WHERE id = 4")
    site.patch("{src}.t", **encrypted(kms_key("us", "b")))
    site.assert_synced()
    make(lambda *a, **k: recreate(site, *a, **k), [field("a b", "INTERVAL"), *fields], "b")
    assert outcome(site.assert_synced(), "t").state is State.REPLACED

    assert watch.exposures == []
    assert len(watch.checked) == 5
    assert policies(site, "{dst}.t") == policies(site, "{src}.t")
    assert site.get("{dst}.t").encryption_configuration.kms_key_name.startswith(held_keys[1])


def test_the_watch_notices_a_job_that_strips_protection(near, sandbox):
    seed(near)
    near.sync()
    watch = ExposureWatch(sandbox, near.dst, row_policy=True)

    near.sql("CREATE OR REPLACE TABLE `{dst}.t` PARTITION BY day AS SELECT * FROM `{src}.t`")

    assert watch.exposures


def test_a_predicate_reads_the_destination_and_follows_changes(site, sandbox):
    seed(site)
    site.table("{src}.who", "id:INT64", [{"id": 1}])
    grant(site, "{src}.t", "listed", "id IN (SELECT id FROM `{src}.who`)", ANN)
    site.sync()
    grant(site, "{src}.t", "some", "id < 2", "group:all@example.com")

    assert outcome(site.assert_synced(), "t").reason == "row policies changed"

    assert policies(site, "{dst}.t") == {
        "everything": ("TRUE", CALLER),
        "some": ("id < 2", "group:all@example.com"),
        "listed": (site.name("id IN (SELECT id FROM `{dst}.who`)"), ANN),
    }


def test_a_policy_that_the_source_gains_goes_on_before_new_rows(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(1))
    near.sync()
    near.load("{src}.t", daily_rows(2))
    grant(near, "{src}.t", "everything")
    seen = set()
    sandbox.after_job.append(
        lambda _: seen.add((sandbox.row_count(f"{near.dst}.t"), len(policies(near, "{dst}.t"))))
    )

    near.assert_synced()

    assert (3, 1) in seen
    assert (3, 0) not in seen


def test_the_destinations_own_policy_survives_new_rows_and_a_rebuild(site, sandbox):
    site.table("{src}.t", DAYS, daily_rows())
    site.sync()
    grant(site, "{dst}.t", "destination_only")
    watch = ExposureWatch(sandbox, site.dst, row_policy=True)
    site.load("{src}.t", daily_rows())
    site.assert_synced(access="mirror")
    recreate(site, "{src}.t", "id:INT64", [{"id": 1}])

    result = site.assert_synced()

    assert (watch.exposures, policies(site, "{dst}.t")) == (
        [],
        {"destination_only": ("TRUE", CALLER)},
    )
    assert "destination_only" in outcome(result, "t").warnings[0]


def test_only_mirror_drops_a_policy_that_bqsync_did_not_give(near, sandbox):
    seed(near)
    near.sync()
    grant(near, "{dst}.t", "own", "id = 1", ANN)
    near.sql("DROP ROW ACCESS POLICY some ON `{src}.t`")

    near.assert_synced()
    assert policies(near, "{dst}.t").keys() == {"everything", "own"}
    near.assert_synced(access="mirror")
    assert policies(near, "{dst}.t").keys() == {"everything"}


def test_a_caller_who_sees_some_rows_copies_none(site, sandbox):
    seed(site)
    sandbox.caller = ANN

    failed = outcome(site.try_sync(), "t")

    assert failed.state is State.FAILED
    assert sandbox.row_count(f"{site.dst}.t") == 0
    assert site.names("{dst}") == ["t"]


def test_a_caller_who_sees_some_rows_never_finds_the_sides_equal(near, sandbox):
    seed(near)
    near.sync()
    sandbox.caller = ANN

    failed = outcome(near.try_sync(do_day_partition_deep_check=True), "t")

    assert "2 of 5 rows" in failed.reason
    assert near.verify().verdict is not Verdict.EQUAL


def test_a_table_that_nobody_sees_whole_is_refused(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    grant(near, "{src}.t", "some", "id < 3")

    assert outcome(near.try_sync(), "t").code == "row-policy"
    assert near.names("{dst}") == []


@pytest.mark.parametrize("permission", ["list", "getIamPolicy"])
def test_policies_that_cannot_be_read_are_never_left_behind(site, sandbox, permission):
    seed(site)
    sandbox.deny(f"bigquery.rowAccessPolicies.{permission}", f"{site.src}*")
    watch = ExposureWatch(sandbox, site.dst, row_policy=True)

    found = outcome(site.try_sync(), "t")

    assert watch.exposures == []
    assert (found.state, site.names("{dst}")) == (State.FAILED, [])
    assert "cannot be listed" in found.reason


def test_protected_rows_do_not_go_where_policies_cannot_be_read(near, sandbox):
    seed(near)
    near.sync()
    near.load("{src}.t", daily_rows())
    sandbox.deny("bigquery.rowAccessPolicies.list", f"{near.dst}*")

    assert outcome(near.try_sync(), "t").code == "row-policy"
    assert sandbox.row_count(f"{near.dst}.t") == 5


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
def test_a_biglake_table_with_a_policy_is_neither_created_nor_replaced(near, sandbox, side):
    lake = {"sourceFormat": "CSV", "connectionId": "p.us.lake"}
    for number, dataset in enumerate({"{src}", side}):
        files = {"sourceUris": [f"gs://lake/{number}/*"]}
        near.table(f"{dataset}.t", DAYS, externalDataConfiguration=lake | files)
    grant(near, f"{side}.t", "everything")

    skipped = outcome(near.sync(), "t")

    assert (skipped.state, skipped.code) == (State.SKIPPED, "row-policy")
    written = {call.resource for call in sandbox.writes if call.method.startswith("tables.")}
    assert written <= {f"{near.dst}.{LEDGER}"}


def test_a_deleted_grantee_is_left_out_with_a_warning(near, sandbox):
    seed(near)
    sandbox.delete_account(ANN)

    result = near.sync()

    assert f"leaves out the grantee deleted:{ANN}" in " ".join(outcome(result, "t").warnings)
    assert policies(near, "{dst}.t") == {"everything": ("TRUE", CALLER), "some": ("id < 3",)}
    near.assert_converged()
    assert near.verify().verdict is Verdict.EQUAL


def test_a_deleted_grantee_of_the_destinations_own_policy_does_not_stop_a_rebuild(near, sandbox):
    seed(near)
    near.sync()
    grant(near, "{dst}.t", "own", "id = 1", "user:bob@example.com")
    sandbox.delete_account("user:bob@example.com")
    recreate(near, "{src}.t", "id:FLOAT64,day:DATE", daily_rows(5), timePartitioning=BY_DAY)
    grant(near, "{src}.t", "everything")

    near.assert_synced()

    assert policies(near, "{dst}.t")["own"] == ("id = 1",)


@pytest.mark.parametrize(
    ("grantees", "fault"), [(f"{CALLER}', '{ANN}", "did not add"), (ANN, "kept")]
)
def test_an_update_that_bigquery_takes_without_its_grantees_fails(near, sandbox, grantees, fault):
    seed(near)
    grant(near, "{src}.t", "some", "id < 3")
    near.sync()
    grant(near, "{src}.t", "some", "id < 3", grantees)
    sandbox.before_call.append(
        lambda call: (
            call.method == "rowAccessPolicies.update" and call.body.update(grantees=[CALLER])
        )
    )

    assert f"BigQuery {fault} " in outcome(near.try_sync(), "t").reason


@pytest.mark.parametrize("work", ["partitions", "whole table", "rebuild"])
def test_a_policy_that_the_copy_gains_during_a_run_is_kept(site, sandbox, work):
    table = MovingSource(site, work)
    sql = (
        f"CREATE ROW ACCESS POLICY own ON `{table.copy}` GRANT TO ('{CALLER}') FILTER USING (TRUE)"
    )
    mid_run(sandbox, lambda: sandbox.query(sql, project=site.destination_project))

    failed = outcome(site.try_sync(), "t")

    assert failed.state is State.FAILED and "gained the row policy own" in failed.reason
    site.assert_synced()
    assert policies(site, table.copy) == {"own": ("TRUE", CALLER)}
