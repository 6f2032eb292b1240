"""One account reads the source, and one writes the destination. Each is denied the other side."""

import pytest

import bqsync
from bqsync import BqsyncError, State, UsageError, Verdict
from bqsync.sandbox import Fault
from tests.support.changes import once, seed_days
from tests.support.identities import Account
from tests.support.site import outcome
from tests.support.tables import DAYS, daily_rows, recreate


def two_accounts(site, bucket=True):
    reader = Account(site.sandbox, "reader").grant("bigquery.jobUser", "old-p")
    writer = Account(site.sandbox, "writer").grant("bigquery.jobUser", "new-p")
    reader.grant("bigquery.dataOwner", site.src).grant("storage.objectAdmin", "gs://us-stage")
    writer.grant("bigquery.dataOwner", site.dst).grant("storage.admin", "gs://*")
    if bucket and not site.crosses:
        site.options["src_bucket"] = site.bucket("us-stage", "US")
    return reader, writer


def sign_in(site, reader, writer):
    site.credentials = bqsync.SideCredentials(
        source=reader.credentials, destination=writer.credentials
    )


def job_projects(sandbox, kind):
    calls = (call for call in sandbox.calls if call.method == "jobs.insert")
    return {c.body["jobReference"]["projectId"] for c in calls if c.job_kind == kind}


def test_a_migration_runs_on_two_key_files(site, sandbox, tmp_path):
    seed_days(site)
    site.table("{src}.exported", "id:INT64,at:DATETIME,span:INTERVAL", [{"id": 1}])
    site.sql("CREATE VIEW `{src}.v` AS SELECT id FROM `{src}.t`")
    site.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    reader, writer = two_accounts(site)
    site.options["src_credentials"] = reader.key_file(tmp_path)
    site.options["dst_credentials"] = str(writer.key_file(tmp_path))
    site.assert_synced(max_bytes_billed=10**12)

    site.sql("UPDATE `{src}.t` SET updated_at = 2 WHERE day = '2024-01-02'")
    site.sql("DELETE FROM `{src}.t` WHERE day = '2024-01-01'")
    recreate(site, "{src}.exported", "id:STRING", [{"id": "a"}])
    site.sync()
    proof = site.verify()

    assert [c.method for c in sandbox.calls if c.status == 403] == []
    site.assert_same_rows()
    assert proof.verdict is Verdict.EQUAL
    queries = [query for found in proof.objects for query in found.queries]
    assert {(q.table.parent.project, q.project) for q in queries} == {
        ("old-p",) * 2,
        ("new-p",) * 2,
    }


def test_a_source_that_changes_is_checked_as_its_own_identity(near, sandbox):
    seed_days(near)
    sign_in(near, *two_accounts(near))
    once(
        sandbox.before_call,
        lambda call: call.job_kind == "extract",
        lambda: sandbox.query(f"DELETE FROM `{near.src}.t` WHERE day = '2024-01-01'"),
    )

    near.sync()

    near.assert_same_rows()
    assert near.rows("{dst}.t").total() == 12


def test_a_pattern_and_a_mark_work_with_two_identities(near, sandbox, monkeypatch):
    monkeypatch.setattr("bqsync.read.unchanged.MANY_OBJECTS", 1)
    near.table("{src}.t", DAYS, daily_rows())
    sign_in(near, *two_accounts(near))
    near.options["pairs"] = ["old-p.*=new-p.*_eu"]

    near.assert_synced()

    assert sandbox.usage.calls["tables.get"] == 0


def test_row_policies_travel_when_a_true_policy_names_both(near):
    near.table("{src}.t", DAYS, daily_rows())
    reader, writer = two_accounts(near)
    sign_in(near, reader, writer)
    members = f"'{reader.member}', '{writer.member}', '{near.sandbox.caller}'"
    near.sql(f"CREATE ROW ACCESS POLICY p ON `{{src}}.t` GRANT TO ({members}) FILTER USING (TRUE)")

    near.assert_synced()

    assert near.verify().verdict is Verdict.EQUAL


def test_each_side_impersonates_its_own_account(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    reader, writer = two_accounts(near)
    caller = Account(sandbox, "caller").grant("iam.serviceAccountTokenCreator", reader.email)
    near.credentials = caller.credentials
    near.options["impersonate_service_account"] = writer.email
    near.options["src_impersonate_service_account"] = reader.member

    with pytest.raises(BqsyncError, match=f"could not impersonate {writer.email}.*Token Creator"):
        near.sync()
    caller.grant("iam.serviceAccountTokenCreator", writer.email)

    near.assert_synced()


def test_one_impersonated_account_needs_no_bucket(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    admin = Account(sandbox, "admin").grant("bigquery.admin", "old-p", "new-p")

    result = near.sync(impersonate_service_account=admin.email)

    assert outcome(result, "t").state is State.CREATED
    assert {call.caller for call in sandbox.writes} == {admin.member}


def test_jobs_that_only_read_the_source_can_run_in_another_project(far, sandbox):
    far.table("{src}.t", DAYS, daily_rows())

    far.sync(src_analysis_project="reads-p")

    assert job_projects(sandbox, "extract") == {"reads-p"}
    assert job_projects(sandbox, "load") == {"new-p"}


def test_what_each_identity_lacks_is_named_before_anything_is_written(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    sign_in(near, *two_accounts(near, bucket=False))

    with pytest.raises(BqsyncError, match="add --src-bucket"):
        near.sync()
    with pytest.raises(BqsyncError) as raised:
        near.sync(src_bucket=near.bucket("other", "US"), src_analysis_project="reads-p")

    assert "the source's identity cannot write to gs://other" in str(raised.value)
    assert "the source's identity lacks bigquery.jobs.create in reads-p" in str(raised.value)
    assert sandbox.writes == []


@pytest.mark.parametrize("text", ["", "secret words", "[1]", '{"type": "service_account"}'])
def test_a_bad_credentials_file_is_named_and_not_quoted(near, tmp_path, text):
    (path := tmp_path / "key.json").write_text(text)

    with pytest.raises(UsageError, match=r"key\.json") as raised:
        near.sync(src_credentials=path)

    assert "secret" not in str(raised.value)


def test_a_misspelt_account_makes_no_call_as_anyone_else(near, sandbox):
    with pytest.raises(UsageError, match="is not a service account"):
        near.sync(dst_impersonate_service_account="ann@example.com")

    assert sandbox.calls == []


@pytest.mark.parametrize("killed_at", ["extract", "load"])
def test_a_killed_migration_is_finished_by_the_next_run(near, sandbox, killed_at):
    seed_days(near)
    reader, writer = two_accounts(near)
    sign_in(near, reader.grant("bigquery.user", "old-p"), writer.grant("bigquery.user", "new-p"))
    once(
        sandbox.after_call,
        lambda call: call.job_kind == killed_at,
        lambda: sandbox.inject(Fault("kill")),
    )
    assert not near.try_sync().ok
    sandbox.clear_faults()

    assert near.assert_synced().warnings == ()


def test_an_instant_and_a_rule_are_read_as_the_sources_identity(near):
    seed_days(near)
    sign_in(near, *two_accounts(near))

    near.options["rules"] = [{"tables": "^t$", "where": "id < 30"}]

    near.sync(as_of="now")

    assert near.rows("{dst}.t").total() == 6
    assert near.verify().verdict is Verdict.EQUAL
