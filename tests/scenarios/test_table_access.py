"""`--table-access` carries the IAM grants of tables, views and routines."""

import pytest
from rich.console import Console

import bqsync
from bqsync import State, UsageError, Verdict
from bqsync.report.sync.terminal import show_sync
from bqsync.sandbox import Fault
from tests.support.site import outcome
from tests.support.tables import DAYS, daily_rows, recreate

VIEWER = "roles/bigquery.dataViewer"
ANN, BOB = "user:ann@example.com", "group:bob@example.com"
CY = "user:cy@example.com"
OBJECTS = ("t", "v", "f")


def iam(site, name, verb, body):
    project, dataset, leaf = site.name(name).split(".")
    collection = "routines" if leaf == "f" else "tables"
    path = f"/projects/{project}/datasets/{dataset}/{collection}/{leaf}:{verb}"
    return site.bq._connection.api_request("POST", path, data=body)


def grant(site, name, *members, role=VIEWER):
    iam(site, name, "setIamPolicy", {"policy": {"bindings": [{"role": role, "members": members}]}})


def members(site, name):
    return {
        m for b in iam(site, name, "getIamPolicy", {}).get("bindings", ()) for m in b["members"]
    }


@pytest.fixture
def shop(near):
    near.table("{src}.t", DAYS, daily_rows())
    near.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    near.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    for name in OBJECTS:
        grant(near, f"{{src}}.{name}", ANN)
    near.options["table_access"] = True
    return near


def test_merge_revokes_its_own_grants_and_mirror_all_and_verify_agrees(shop, monkeypatch):
    monkeypatch.setattr("bqsync.read.unchanged.MANY_OBJECTS", 1)
    shop.assert_synced()
    for name in OBJECTS:
        grant(shop, f"{{src}}.{name}", BOB)
        grant(shop, f"{{dst}}.{name}", ANN, CY)
    assert {o.reasons for o in shop.verify().objects} == {
        (
            f"the grant of {VIEWER} to {BOB} is missing",
            f"only the destination grants {VIEWER} to {ANN}",
        )
    }

    assert outcome(shop.assert_synced(), "t").state is State.UPDATED
    assert [members(shop, f"{{dst}}.{name}") for name in OBJECTS] == [{BOB, CY}] * 3
    assert shop.verify().verdict is Verdict.EQUAL
    assert shop.verify(access="mirror").verdict is Verdict.DIFFERENT

    shop.assert_synced(access="mirror")
    assert [members(shop, f"{{dst}}.{name}") for name in OBJECTS] == [{BOB}] * 3


def test_the_destinations_own_grants_survive_a_replacement(shop):
    shop.sync()
    for name in ("t", "f"):
        grant(shop, f"{{dst}}.{name}", BOB)
    recreate(shop, "{src}.t", "id:STRING", [{"id": "a"}])
    grant(shop, "{src}.t", ANN)
    shop.sql("DROP FUNCTION `{src}.f`; CREATE PROCEDURE `{src}.f`() BEGIN SELECT 1; END")

    shop.assert_synced()

    assert (members(shop, "{dst}.t"), members(shop, "{dst}.f")) == ({ANN, BOB}, {BOB})


def test_public_deleted_and_custom_role_grants_are_left_out_and_named(shop):
    grant(shop, "{src}.t", ANN, "allUsers", "deleted:user:old@example.com?uid=1")
    grant(shop, "{src}.v", ANN, role="projects/old-p/roles/reader")

    result = shop.assert_synced()

    assert (members(shop, "{dst}.t"), members(shop, "{dst}.v")) == ({ANN}, set())
    assert "--allow-public-access" in outcome(result, "t").warnings[0]
    assert "custom role" in outcome(result, "v").warnings[0]
    shop.sync(allow_public_access=True)
    assert members(shop, "{dst}.t") == {ANN, "allUsers"}


def test_a_policy_that_changes_under_the_run_is_read_again(shop, sandbox):
    sandbox.inject(Fault("error", "tables.setIamPolicy", status=409, reason="aborted", times=1))

    shop.sync()

    assert members(shop, "{dst}.t") == members(shop, "{dst}.v") == {ANN}


def test_a_policy_that_cannot_be_read_revokes_nothing(shop, sandbox):
    shop.sync()
    sandbox.deny("bigquery.tables.getIamPolicy", f"{shop.src}.t")

    assert outcome(shop.try_sync(access="mirror"), "t").state is State.FAILED
    assert members(shop, "{dst}.t") == {ANN}


def test_the_script_grants_the_same(shop):
    shop.sync(table_access=False)

    shop.sql(bqsync.render_sql(shop.spec()).text)

    assert members(shop, "{dst}.t") == members(shop, "{dst}.v") == {ANN}


def test_without_the_option_a_run_says_so_once_and_reads_no_policy(shop, sandbox):
    show_sync(shop.sync(table_access=False), console := Console(record=True, width=200))

    assert console.export_text().count("only with --table-access") == 1
    assert not [call for call in sandbox.calls if call.method.endswith("IamPolicy")]
    assert shop.sync(table_access=False).plan.notes == ()
    with pytest.raises(UsageError, match="--table-access needs --access"):
        shop.sync(access="none")
