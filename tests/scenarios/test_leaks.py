"""With no option given, a copy is no more open than its source."""

from itertools import count

import pytest

import bqsync
from bqsync import State, Verdict
from bqsync.errors import PreflightError
from tests.support.edge_values import field
from tests.support.identities import Account
from tests.support.protection import access, policies, put_policy, set_tag
from tests.support.site import LEDGER, outcome
from tests.support.tables import (
    BY_DAY,
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    patch_dataset,
    recreate,
    tag,
    tags_of,
)

ANN = {"role": "READER", "userByEmail": "ann@example.com"}
BOB = {"role": "READER", "userByEmail": "bob@example.com"}
BOSS = {"role": "OWNER", "userByEmail": "boss@example.com"}
EVERYONE = {"role": "READER", "iamMember": "allUsers"}
WINDOW = {"latest_date": "2024-01-04", "days_before_latest_day": 2}


def seed(site, **resource):
    site.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY, **resource)


def grant(site, dataset, *entries):
    patch_dataset(site, dataset, access=[*access(site, dataset), *entries])


def revoke(site, dataset, entry):
    patch_dataset(site, dataset, access=[e for e in access(site, dataset) if e != entry])


def protect(site, table, *members):
    put_policy(site, table, "all_rows", "TRUE", site.sandbox.caller, *members)


def reshape(site):
    recreate(site, "{src}.t", "id:INT64", [{"id": n} for n in range(9)])


def fail_back(site, **options):
    buckets = {"src_bucket": "eu-stage", "dst_bucket": "us-stage"} if site.crosses else {}
    return bqsync.sync(site.spec(pairs=[f"{site.dst}={site.src}"], **buckets, **options))


def as_account(site, source_role, destination_role):
    account = Account(site.sandbox, "night").grant("bigquery.jobUser", "new-p")
    account.grant(f"bigquery.{source_role}", site.src)
    account.grant(f"bigquery.{destination_role}", site.dst)
    account.grant("storage.admin", *(f"gs://{bucket}" for bucket in site.buckets))
    site.credentials = account.credentials
    return account


def watch_rows(site):
    """Return a set that gathers each table and id that the destination ever holds."""
    seen, sandbox = set(), site.sandbox

    def look(_):
        names = (name for name in sandbox.tables(site.dst) if not name.endswith(LEDGER))
        seen.update((name, next(iter(r.values()))) for name in names for r in sandbox.rows(name))

    sandbox.after_call.append(look)
    return seen


def test_a_tag_that_cannot_cross_refuses_its_table(far):
    seed(far)
    set_tag(far, "{src}.t", "id", tag("us"))

    assert outcome(far.try_sync(), "t").code == "unmapped-tag"
    assert far.names("{dst}") == []


def test_a_failback_leaves_the_old_sources_protection_and_owners(far):
    seed(far)
    set_tag(far, "{src}.t", "id", tag("us"))
    patch_dataset(far, "{src}", access=[BOSS, ANN, BOB])
    far.sync(on_unmapped_tag="strip")
    revoke(far, "{src}", BOB)
    revoke(far, "{dst}", ANN)

    for night in (5, 6):
        far.load("{dst}.t", [{"id": night, "day": "2024-01-01"}])
        assert fail_back(far).ok
        assert (tags_of(far, "{src}.t"), access(far, "{src}")) == ({"id": tag("us")}, [BOSS, ANN])
    far.assert_same_rows()


@pytest.mark.parametrize("upgraded", [False, True])
def test_what_the_source_revokes_is_revoked_and_the_rest_stays(near, upgraded):
    seed(near)
    grant(near, "{src}", ANN)
    protect(near, "{src}.t")
    put_policy(near, "{src}.t", "ann", "id = 1", "user:ann@example.com")
    near.sync()
    if upgraded:
        near.bq.delete_table(f"{near.dst}.{LEDGER}")
        near.sync()
    grant(near, "{dst}", BOB)
    put_policy(near, "{dst}.t", "bob", "id = 2", "user:bob@example.com")
    revoke(near, "{src}", ANN)
    near.sql("DROP ROW ACCESS POLICY ann ON `{src}.t`")

    assert [found.reasons for found in near.verify().objects] == [
        ("READER for ann@example.com is due to be revoked",),
        ("row policy ann is due to be dropped",),
    ]
    statuses = bqsync.status(near.spec()).datasets[0].objects
    assert [str(found.state) for found in statuses] == ["behind", "behind"]
    near.assert_synced()

    assert [entry for entry in (ANN, BOB) if entry in access(near, "{dst}")] == [BOB]
    assert policies(near, "{dst}.t") == ["all_rows", "bob"]
    assert near.verify().verdict is Verdict.EQUAL


def test_an_entry_that_someone_else_added_first_stays(near):
    patch_dataset(near, "{src}", access=[{"role": "OWNER", "specialGroup": "projectOwners"}])
    seed(near)
    near.sync()
    grant(near, "{dst}", BOB)
    grant(near, "{src}", BOB)
    near.sync()
    revoke(near, "{src}", BOB)

    near.assert_synced()

    assert BOB in access(near, "{dst}")


@pytest.mark.parametrize("mode", ["merge", "mirror"])
def test_the_caller_and_the_last_row_policy_are_never_removed(near, sandbox, mode):
    caller = {"role": "OWNER", "userByEmail": sandbox.caller.partition(":")[2]}
    seed(near)
    protect(near, "{src}.t")
    patch_dataset(near, "{src}", access=[BOSS, caller])
    near.sync(access=mode)
    revoke(near, "{src}", caller)
    near.sql("DROP ALL ROW ACCESS POLICIES ON `{src}.t`")

    near.assert_synced(access=mode)

    assert caller in access(near, "{dst}")
    assert policies(near, "{dst}.t") == ["all_rows"]


def test_a_grant_is_recorded_before_it_is_given_and_forgotten_once_it_is_gone(near, sandbox):
    def kill_at_each_call(is_done):
        for number in range(1, 40):
            calls = count(1)

            def fail(call, calls=calls, number=number):
                if next(calls) == number:
                    sandbox.deny("bigquery.*")

            sandbox.after_call.append(fail)
            try:
                near.try_sync()
            except bqsync.BqsyncError:
                pass
            finally:
                sandbox.after_call.remove(fail)
                sandbox.allow_all()
                patch_dataset(near, "{dst}", labels=None)
            if is_done():
                return
        pytest.fail("no run got that far")

    near.sync()
    grant(near, "{src}", ANN)
    kill_at_each_call(lambda: ANN in access(near, "{dst}"))
    revoke(near, "{src}", ANN)
    kill_at_each_call(lambda: ANN not in access(near, "{dst}"))

    assert ANN not in access(near, "{dst}")
    near.assert_synced()


def test_a_denied_revocation_fails_and_holds_back_new_rows_until_it_is_done(near):
    seed(near)
    grant(near, "{src}", ANN)
    near.sync()
    revoke(near, "{src}", ANN)
    near.load("{src}.t", [{"id": 9, "day": "2024-01-09"}])
    as_account(near, "dataViewer", "dataEditor")

    for _ in range(2):
        assert outcome(near.try_sync(), "sales_eu").state is State.FAILED
    assert near.rows("{dst}.t").total() == 4
    near.credentials = None
    near.assert_synced()
    assert ANN not in access(near, "{dst}")


def test_the_destinations_own_tag_and_key_stay_until_mirror(near, sandbox):
    key = kms_key("us")
    sandbox.add_key(key)
    seed(near)
    near.table("{dst}.t", DAYS, daily_rows(), timePartitioning=BY_DAY, **encrypted(key))
    set_tag(near, "{dst}.t", "id", tag("us"))

    def protection():
        return tags_of(near, "{dst}.t"), near.get("{dst}.t").encryption_configuration

    before = protection()
    for change in (lambda: None, lambda: near.load("{src}.t", daily_rows()), lambda: reshape(near)):
        change()
        near.assert_synced()
        assert protection() == before
    assert near.verify().verdict is Verdict.EQUAL
    near.assert_synced(access="mirror")
    assert protection() == ({}, None)


def test_the_destinations_own_protection_survives_a_restore(near):
    backups = near.dataset("new-p", "backups", "US")
    seed(near)
    near.sync()
    near.load("{src}.t", daily_rows())
    near.sync(backup_dataset=backups)
    set_tag(near, "{dst}.t", "id", tag("us"))
    protect(near, "{dst}.t")

    spec = bqsync.RestoreSpec(run="last", backup_dataset=backups, endpoint=near.sandbox.url)
    assert bqsync.restore(spec).ok

    assert near.rows("{dst}.t").total() == 4
    assert (tags_of(near, "{dst}.t"), policies(near, "{dst}.t")) == (
        {"id": tag("us")},
        ["all_rows"],
    )


def test_a_tag_of_the_destinations_own_is_not_replaced_by_the_sources(near):
    seed(near)
    near.sync()
    set_tag(near, "{dst}.t", "id", tag("us", 2))
    set_tag(near, "{src}.t", "id", tag("us", 1))

    assert outcome(near.try_sync(), "t").code == "own-protection"
    assert tags_of(near, "{dst}.t") == {"id": tag("us", 2)}
    assert near.verify().verdict is Verdict.DIFFERENT
    near.assert_synced(access="mirror")
    assert tags_of(near, "{dst}.t") == {"id": tag("us", 1)}


@pytest.mark.parametrize("why", ["edited", "shrink"])
def test_a_held_table_gains_protection_and_loses_what_is_revoked(near, why):
    near.table("{src}.t", [field("id", "INT64")], [{"id": n} for n in range(200)])
    near.table("{src}.u", DAYS, daily_rows())
    near.sync()
    near.sql("DELETE FROM `{%s}.t` WHERE id > 0" % ("dst" if why == "edited" else "src"))
    rows = near.rows("{dst}.t")
    set_tag(near, "{src}.t", "id", tag("us"))
    protect(near, "{src}.t")
    put_policy(near, "{src}.t", "ann", "id = 1", "user:ann@example.com")

    assert outcome(near.try_sync(), "t").code == why
    assert tags_of(near, "{dst}.t") == {"id": tag("us")}
    assert policies(near, "{dst}.t") == ["all_rows", "ann"]
    near.sql("DROP ROW ACCESS POLICY ann ON `{src}.t`")
    assert outcome(near.try_sync(), "t").code == why
    assert (policies(near, "{dst}.t"), near.rows("{dst}.t")) == (["all_rows"], rows)
    assert (outcome(near.try_sync(), "t").code, near.sandbox.writes) == (why, [])


def test_a_refused_table_still_gains_its_row_policy(near):
    seed(near)
    near.sync()
    near.load("{src}.t", daily_rows())
    put_policy(near, "{src}.t", "ann", "id = 1", "user:ann@example.com")

    assert outcome(near.try_sync(), "t").state.is_fault
    assert policies(near, "{dst}.t") == ["ann"]


@pytest.mark.parametrize("obstacle", ["unmapped", "denied"])
def test_no_reader_is_let_in_while_a_table_lacks_its_new_tag(far, sandbox, obstacle):
    seed(far)
    far.sync()
    set_tag(far, "{src}.t", "id", tag("us"))
    grant(far, "{src}", ANN)
    mapped = {"policy_tags": {tag("us"): tag("eu")}}
    sandbox.deny("bigquery.tables.update", f"{far.dst}.t")

    assert not far.try_sync(**mapped if obstacle == "denied" else {}).ok
    assert ANN not in access(far, "{dst}")
    sandbox.allow_all()
    far.assert_synced(**mapped)
    assert ANN in access(far, "{dst}")


def test_a_new_dataset_is_never_open_to_its_project(near, sandbox):
    seed(near)
    patch_dataset(near, "{src}", access=[BOSS])
    near.bq.delete_dataset(near.dst)
    seen = []
    sandbox.after_call.append(
        lambda _: seen.extend((sandbox.dataset(near.dst) or {}).get("access", ()))
    )

    near.assert_synced(dst_location="US")

    assert {entry["role"] for entry in seen} == {"OWNER"}
    assert BOSS in seen


def test_a_script_does_not_create_an_open_copy_of_a_closed_dataset(near):
    seed(near)
    patch_dataset(near, "{src}", access=[BOSS])
    near.bq.delete_dataset(near.dst)

    text = bqsync.render_sql(near.spec(dst_location="US"), with_data=True).text

    assert "CREATE SCHEMA" not in text
    assert "open to its project" in text


def test_private_rows_go_into_no_public_dataset(near):
    seed(near)
    grant(near, "{dst}", EVERYONE)

    result = near.try_sync()

    assert (outcome(result, "t").code, outcome(result, "sales_eu").code) == ("public", "public")
    assert near.names("{dst}") == []
    near.assert_synced(allow_public_access=True)


def test_a_public_grant_that_bqsync_gave_is_revoked_before_new_rows_arrive(near, sandbox):
    seed(near)
    grant(near, "{src}", EVERYONE)
    near.sync(allow_public_access=True)
    revoke(near, "{src}", EVERYONE)
    near.load("{src}.t", daily_rows())
    states = set()
    sandbox.after_call.append(
        lambda _: states.add(
            (EVERYONE in access(near, "{dst}"), sandbox.row_count(f"{near.dst}.t"))
        )
    )

    near.assert_synced()

    assert {rows for is_public, rows in states if is_public} == {4}


def test_private_rows_go_into_no_public_backup_dataset(near):
    backups = near.dataset("new-p", "backups", "US", access=[BOSS, EVERYONE])
    seed(near)

    with pytest.raises(PreflightError, match="is open to allUsers"):
        near.sync(backup_dataset=backups)
    near.sync(backup_dataset=backups, allow_public_access=True)


@pytest.mark.parametrize("bucket", ["us-stage", "eu-stage"])
def test_private_rows_go_through_no_public_bucket(far, sandbox, bucket):
    seed(far)
    policy = far.gcs.bucket(bucket).get_iam_policy()
    policy.bindings = [{"role": "roles/storage.objectViewer", "members": {"allUsers"}}]
    far.gcs.bucket(bucket).set_iam_policy(policy)

    assert outcome(far.try_sync(), "t").code == "public"
    assert far.names("{dst}") == []
    assert "extract" not in {call.job_kind for call in sandbox.calls}
    far.assert_synced(allow_public_access=True)


def test_a_table_with_a_key_goes_through_no_bucket_without_one(far, sandbox):
    for location in ("us", "europe"):
        sandbox.add_key(kms_key(location))
    seed(far, **encrypted(kms_key("us")))

    for name, location in (("us-stage", "us"), ("eu-stage", "europe")):
        refused = outcome(far.try_sync(), "t")
        assert (refused.code, far.names("{dst}")) == ("keyless-bucket", [])
        bucket = far.gcs.bucket(name)
        bucket.default_kms_key_name = kms_key(location)
        bucket.patch()
    far.assert_synced()


@pytest.mark.parametrize("others", [1, 20])
def test_a_source_policy_that_cannot_be_listed_fails_its_table(near, others):
    seed(near)
    for number in range(others):
        near.sandbox.create_table(f"{near.src}.u{number}", [field("id", "INT64")])
    account = as_account(near, "dataViewer", "dataOwner")
    near.sync()
    protect(near, "{src}.t", account.member)

    result = near.try_sync()

    assert [o.subject.name.name for o in result.outcomes if o.state is State.FAILED] == ["t"]
    assert near.verify().verdict is Verdict.NOT_CHECKED


def test_a_destination_policy_that_cannot_be_listed_lets_no_row_into_staging(site):
    seed(site)
    account = as_account(site, "dataViewer", "dataEditor")
    site.sync()
    protect(site, "{dst}.t", account.member)
    site.load("{src}.t", daily_rows())
    seen = watch_rows(site)

    assert outcome(site.try_sync(), "t").state is State.FAILED
    assert {name for name, _ in seen} == {f"{site.dst}.t"}


@pytest.mark.parametrize("protected", [False, True])
def test_staging_shows_only_the_days_of_the_window(site, protected):
    seed(site)
    if protected:
        protect(site, "{src}.t")
    seen = watch_rows(site)

    site.sync(**WINDOW)

    assert {int(value) for _, value in seen} == {2, 3, 4}


def test_verify_does_not_pass_if_it_compared_nothing(near):
    seed(near)
    near.sync()

    assert near.verify(table_or_views_to_copy=["^tt$"]).verdict is Verdict.NOT_CHECKED
    only = [f"{near.src}.t", f"{near.src}.never_built"]
    assert near.verify(only=only).verdict is Verdict.EQUAL


def test_an_unchanged_night_with_grants_takes_11_calls_and_writes_nothing(near, sandbox):
    for number in range(20):
        sandbox.create_table(f"{near.src}.t{number}", [field("id", "INT64")], [{"id": 1}])
    grant(near, "{src}", ANN)
    near.sync()

    near.sync()

    assert (len(sandbox.calls), sandbox.writes) == (11, [])


def test_a_held_table_says_that_it_lacks_its_key(near):
    seed(near)
    near.sync()
    near.load("{dst}.t", daily_rows(1))
    recreate(near, "{src}.t", DAYS, daily_rows(), **encrypted(kms_key("us")))

    result = near.try_sync()

    held = outcome(result, "t")
    assert (held.code, result.ok) == ("edited", False)
    assert [warning for warning in held.warnings if kms_key("us") in warning]


@pytest.mark.parametrize("is_own", [False, True])
def test_with_table_access_private_rows_go_into_no_public_table(near, is_own):
    def set_members(name, *members):
        policy = near.bq.get_iam_policy(near.name(name))
        policy.bindings = [{"role": "roles/bigquery.dataViewer", "members": set(members)}]
        near.bq.set_iam_policy(near.name(name), policy)

    seed(near)
    near.options["table_access"] = True
    near.sync()
    set_members("{src}.t" if is_own else "{dst}.t", "allUsers")
    near.sync(allow_public_access=is_own)
    near.load("{src}.t", daily_rows())
    if is_own:
        near.assert_synced()
        set_members("{src}.t")
        near.load("{src}.t", daily_rows())
        near.assert_synced()
        assert near.bq.get_iam_policy(f"{near.dst}.t").bindings == []
    else:
        assert (outcome(near.try_sync(), "t").code, near.rows("{dst}.t").total()) == ("public", 4)
        near.assert_synced(allow_public_access=True)


def patch_bucket(site, name, **changes):
    site.gcs._connection.api_request("PATCH", f"/b/{name}", data=changes)


def test_no_row_goes_through_a_bucket_whose_settings_cannot_be_read(far, sandbox):
    seed(far)
    sandbox.deny("storage.buckets.get", "gs://us-stage")

    with pytest.raises(PreflightError, match="us-stage may be public; grant storage"):
        far.sync()


@pytest.mark.parametrize("bucket", ["us-stage", "eu-stage"])
def test_no_row_goes_through_a_bucket_whose_policy_cannot_be_read(far, sandbox, bucket):
    seed(far)
    sandbox.deny("storage.buckets.getIamPolicy", f"gs://{bucket}")

    with pytest.raises(PreflightError, match=f"gs://{bucket} may be public"):
        far.sync()

    far.plan(allow_public_access=True)
    patch_bucket(far, bucket, iamConfiguration={"publicAccessPrevention": "enforced"})
    assert far.assert_synced().warnings == ()


@pytest.mark.parametrize(
    "cure",
    [{"publicAccessPrevention": "enforced"}, {"uniformBucketLevelAccess": {"enabled": True}}],
    ids=["prevention", "uniform"],
)
def test_no_row_goes_through_a_bucket_whose_new_files_are_public(far, cure):
    seed(far)
    patch_bucket(far, "us-stage", defaultObjectAcl=[{"entity": "allUsers", "role": "READER"}])

    with pytest.raises(PreflightError, match="opens its new files to allUsers"):
        far.sync()

    far.plan(allow_public_access=True)
    patch_bucket(far, "us-stage", iamConfiguration=cure)
    far.assert_synced()


@pytest.mark.parametrize("role", ["OWNER", "READER"])
def test_a_caller_who_may_own_the_dataset_through_a_revoked_group_stays(near, role):
    team = {"role": role, "groupByEmail": "team@example.com"}
    seed(near)
    for dataset in ("{src}", "{dst}"):
        patch_dataset(near, dataset, access=[BOSS, team])
    account = as_account(near, "dataOwner", "dataOwner")
    near.sync()
    revoke(near, "{src}", team)

    near.assert_synced()

    own = [{"role": "OWNER", "userByEmail": account.email}] if role == "OWNER" else []
    assert access(near, "{dst}") == [BOSS, *own]
    near.credentials = None
    near.assert_converged()
