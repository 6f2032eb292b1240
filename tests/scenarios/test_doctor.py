"""`doctor` finds what is in a sync's way, gives fixes that work, and writes nothing."""

import re
import shlex
from contextlib import suppress

import pytest

import bqsync
from bqsync.diagnosis import quotas
from bqsync.sandbox import Fault
from tests.support.identities import Account

KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/a"
TAG = "projects/t/locations/us/taxonomies/1/policyTags/2"
BY_DAY = {"type": "DAY", "field": "day"}


@pytest.fixture
def doctor(sandbox):
    def run(site, fixable=True, **options):
        sandbox.reset_usage()
        found = bqsync.doctor(site.spec(**options), site.credentials)
        assert sandbox.writes == []
        assert sandbox.usage.table_bytes_scanned == 0
        assert all(problem.fix for problem in found.problems) is fixable
        return found

    return run


def held(found, resource):
    return {p.name: p.held for p in found.permissions if str(p.resource) == resource}


def apply_grant(sandbox, command):
    """Do what a printed grant would do."""
    words = shlex.split(command)
    if words[0] == "bq":
        statement = re.fullmatch(r'GRANT `(.+)` ON SCHEMA `(.+)` TO "(.+)"', words[-1])
        role, resource, member = statement.groups()
    else:
        resource, member, role = (word.rpartition("=")[2] for word in words[-3:])
    sandbox.grant(member, role, resource)


def test_a_run_with_nothing_in_its_way(far, sandbox, doctor):
    far.table("{src}.plain", "id:INT64", [{"id": 1}])
    far.table("{src}.exported", "span:INTERVAL", [{"span": "0-1 0 0:0:0"}])
    far.sql("CREATE SNAPSHOT TABLE `{src}.old` CLONE `{src}.plain`")

    found = doctor(far)

    assert (found.ok, found.warnings) == (True, ())
    assert [caller.member for caller in found.callers] == [sandbox.caller]
    assert held(found, far.src)["bigquery.tables.export"] is True
    assert [(r.name, r.use, r.usable) for r in found.resources] == [
        ("gs://us-stage", "in US", True),
        ("gs://eu-stage", "in EU", True),
    ]
    assert [outcome.subject.name.name for outcome in found.skipped] == ["old"]
    billed = {str(each.subject.name): each.bytes_billed for each in found.billed}
    assert billed[far.name("{dst}.exported")] > billed[far.name("{dst}.plain")] == 0
    needed = {quota.name: quota.needed for quota in found.quotas}
    far.sync()
    kinds = [call.job_kind for call in sandbox.writes if call.method == "jobs.insert"]
    assert (needed["load jobs"], needed["bytes extracted"]) == (kinds.count("load"), 8)


def test_what_an_empty_destination_cannot_show_is_not_called_held(near, sandbox, doctor):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    sandbox.deny("bigquery.tables.updateData", near.dst)

    assert held(doctor(near), near.dst)["bigquery.tables.updateData"] is None


@pytest.mark.parametrize(
    ("permission", "resource"),
    [
        ("bigquery.jobs.create", "new-p"),
        ("bigquery.datasets.get", "{src}"),
        ("bigquery.tables.list", "{src}"),
        ("bigquery.tables.getData", "{src}"),
        ("bigquery.tables.export", "{src}"),
        ("bigquery.tables.create", "{dst}"),
        ("bigquery.tables.delete", "{dst}"),
        ("bigquery.routines.create", "{dst}"),
        ("storage.objects.delete", "gs://eu-stage"),
    ],
)
def test_a_missing_permission_is_named(far, sandbox, doctor, permission, resource):
    for dataset in ("{src}", "{dst}"):
        far.table(f"{dataset}.t", "id:INT64")
    far.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    sandbox.deny(permission, far.name(resource))

    found = doctor(far)

    assert [p.name for p in found.permissions if p.held is False] == [permission]
    (problem,) = found.problems
    assert f"lacks {permission} on {far.name(resource)}" in problem.message


def test_two_identities_with_no_roles_can_sync_after_the_fixes(near, sandbox, doctor):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sql("CREATE FUNCTION `{src}.f`() AS (1)")
    reader, writer = Account(sandbox, "reader"), Account(sandbox, "writer")
    near.options |= {"src_bucket": near.bucket("shared", "US")}
    for side, account in (("src", reader), ("dst", writer)):
        near.options[f"{side}_impersonate_service_account"] = account.email

    found = doctor(near)
    assert [caller.member for caller in found.callers] == [reader.member, writer.member]
    for problem in found.problems:
        assert near.dst not in problem.fix or reader.email not in problem.fix
        if problem.fix == "gcloud storage buckets update gs://shared --public-access-prevention":
            bucket = near.gcs.bucket("shared")
            bucket.iam_configuration.public_access_prevention = "enforced"
            bucket.patch()
        else:
            apply_grant(sandbox, problem.fix)

    found = doctor(near)
    assert found.ok
    assert any("bigquery.datasets.update" in warning.message for warning in found.warnings)
    near.sync()
    near.assert_same_rows()


def test_backups_and_table_access_add_their_permissions(near, sandbox, doctor):
    for dataset in ("{src}", "{dst}"):
        near.table(f"{dataset}.t", "id:INT64")
    backups = near.dataset("new-p", "backups", "US")
    sandbox.deny("bigquery.tables.create", backups)
    sandbox.deny("bigquery.tables.setIamPolicy")
    assert doctor(near).ok

    found = doctor(near, backup_dataset=backups, table_access=True)

    assert held(found, backups)["bigquery.tables.create"] is False
    assert held(found, near.dst)["bigquery.tables.setIamPolicy"] is False
    assert len(found.problems) == 2


def test_a_backup_dataset_that_does_not_exist_needs_the_right_to_create_it(near, sandbox, doctor):
    assert held(doctor(near, backup_dataset="new-p.backups"), "new-p")["bigquery.datasets.create"]
    sandbox.deny("bigquery.datasets.create")

    (problem,) = doctor(near, backup_dataset="new-p.backups").problems

    assert "to create new-p.backups" in problem.message


def test_scheduled_queries_need_the_transfer_api_in_both_projects(near, sandbox, doctor):
    asked = {"copy_types": ["SCHEDULEDQUERY"], "pairs": [f"{near.src}=new-p.absent"]}
    asked |= {"dst_location": "US"}
    assert held(doctor(near, **asked), "old-p")["bigquery.transfers.get"] is True
    sandbox.deny("bigquery.transfers.get", "new-p")
    assert doctor(near).ok

    (problem,) = doctor(near, **asked).problems
    assert "lacks bigquery.transfers.get on new-p" in problem.message

    off = "BigQuery Data Transfer API has not been used in project 1 before or it is disabled"
    fault = {"reason": "accessDenied", "message": off, "resource": "new-p"}
    sandbox.inject(Fault("error", "transferConfigs.list", **fault))
    assert [problem.fix for problem in doctor(near, **asked).problems] == [
        "gcloud services enable bigquerydatatransfer.googleapis.com --project=new-p"
    ]


def test_what_is_missing_comes_with_the_command_that_creates_it(far, sandbox, doctor):
    pairs = [f"{far.src}=new-p.absent"]

    assert [p.fix for p in doctor(far, pairs=pairs).problems] == [
        "bq --location=US mk -d new-p:absent"
    ]
    sandbox.deny("bigquery.datasets.create")
    options = {"dst_location": "EU", "dst_bucket": "gone", "backup_dataset": "new-p.backups"}
    assert [p.fix for p in doctor(far, pairs=pairs, **options).problems] == [
        "gcloud storage buckets create gs://gone --location=EU --soft-delete-duration=0 "
        "--public-access-prevention",
        "gcloud projects add-iam-policy-binding new-p --member=user:sandbox@example.com "
        "--role=roles/bigquery.user",
    ]


def test_keys_and_tags_are_tried(near, sandbox, doctor):
    tagged = [{"name": "id", "type": "INT64", "policyTags": {"names": [TAG]}}]
    filtered = {"timePartitioning": {"type": "DAY"}, "requirePartitionFilter": True}
    near.table("{src}.t", tagged, encryptionConfiguration={"kmsKeyName": KEY}, **filtered)
    assert [(r.name, r.usable) for r in doctor(near).resources] == [(KEY, True), (TAG, True)]
    sandbox.add_key(KEY, projects=["old-p"])
    sandbox.deny_tag(TAG)

    key, tag = (problem.fix for problem in doctor(near).problems)

    assert re.search(f"{KEY} --member=serviceAccount:bq-[0-9]+@bigquery-encryption", key)
    assert f"{TAG} --member={sandbox.caller} " in tag


def test_a_refused_object_is_a_problem(near, doctor):
    odd = [{"name": "x", "type": "TIMESTAMP", "timestampPrecision": "12"}]
    near.table("{src}.odd one", odd)

    (problem,) = doctor(near).problems

    assert "would be refused" in problem.message
    assert doctor(near, table_or_views_to_exclude=[shlex.split(problem.fix)[2]]).ok


def test_a_quota_that_a_first_copy_would_exceed(far, doctor, monkeypatch):
    monkeypatch.setattr(quotas, "_CROSSINGS", quotas._CROSSINGS._replace(amount=2))
    for name in "abc":
        far.table(f"{{src}}.{name}", "day:DATE", [{"day": "2024-01-01"}], timePartitioning=BY_DAY)

    (problem,) = doctor(far, src_bucket=None, dst_bucket=None).problems

    assert "3 cross-region copy jobs for new-p" in problem.message
    assert "--src-bucket" in problem.fix
    assert doctor(far).ok


@pytest.mark.parametrize("predicate", ["TRUE", "id = 1"])
def test_a_row_policy_that_hides_rows_from_the_caller(near, doctor, predicate):
    for name, grantee in (("t", "user:ann@example.com"), ("shared", "allAuthenticatedUsers")):
        near.table(f"{{src}}.{name}", "id:INT64", [{"id": 1}])
        near.sql(
            f"CREATE ROW ACCESS POLICY p ON `{{src}}.{name}` GRANT TO ('{grantee}') "
            f"FILTER USING ({predicate if name == 't' else 'TRUE'})"
        )

    (problem,) = doctor(near).problems
    near.sql(shlex.split(problem.fix)[-1])

    assert doctor(near).ok
    near.assert_synced()


def test_what_fails_every_table_is_one_problem(near, sandbox, doctor):
    for name in "abc":
        near.table(f"{{src}}.{name}", "day:DATE", [{"day": "2024-01-01"}], timePartitioning=BY_DAY)
    sandbox.inject(Fault("error", "jobs.*", reason="billingNotEnabled"))

    (problem,) = doctor(near, fixable=False).problems

    assert "and 2 other objects would fail" in problem.message


def test_a_reversed_pair_is_turned_round(near, doctor):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()
    near.load("{src}.t", [{"id": 2}])

    (problem,) = doctor(near, pairs=[f"{near.dst}={near.src}"]).problems

    assert problem.fix == f"bqsync doctor {near.src}={near.dst}"


@pytest.mark.parametrize(("bucket", "is_needed"), [("eu-stage", True), ("us-stage", False)])
def test_getting_a_bucket_is_required_where_loads_read(far, sandbox, doctor, bucket, is_needed):
    far.options["allow_public_access"] = True
    far.table("{src}.t", "id:INT64", [{"id": 1}])
    sandbox.deny("storage.buckets.get", f"gs://{bucket}")

    found = doctor(far)

    (missing,) = (need for need in found.permissions if need.held is False)
    assert (missing.name, missing.required) == ("storage.buckets.get", is_needed)
    assert found.ok is not is_needed
    with suppress(bqsync.BqsyncError):
        far.try_sync()
    assert bool(sandbox.table(f"{far.dst}.t")) is not is_needed
