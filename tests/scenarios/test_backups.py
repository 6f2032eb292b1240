"""With --backup-dataset, no object changes before it has a backup."""

import pytest

import bqsync
from bqsync import BqsyncError, State, UsageError
from tests.support.backups import Backups, change_everything, contents, seed_everything
from tests.support.changed_source import sample
from tests.support.changes import once
from tests.support.exposure import ExposureWatch
from tests.support.identities import Account
from tests.support.site import outcome
from tests.support.tables import (
    BY_DAY,
    DAY_MS,
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    patch_dataset,
    tag,
    tagged,
)


@pytest.fixture
def changed(near):
    """`t` has been synced, and one of its partitions has changed since."""
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    near.load("{src}.t", [{"id": 9, "day": "2024-01-02"}])
    return Backups(near)


def test_a_backup_is_a_clone_that_expires(changed, near, sandbox, clock):
    before, started = sandbox.rows(f"{near.dst}.t"), clock.now()

    result = near.sync(keep_backups="2d")

    (clone,) = changed.clones()
    assert sandbox.rows(clone) == before
    assert sandbox.table(clone)["cloneDefinition"]["baseTableReference"]["tableId"] == "t"
    (expires,) = {int(sandbox.table(name)["expirationTime"]) for name in changed.tables()}
    assert expires == pytest.approx(started * 1000 + 2 * DAY_MS, abs=1000)
    assert result.undo.startswith(f"bqsync restore {result.run} --backup-dataset new-p.backups")

    clock.sleep(2 * DAY_MS / 1000 + 1)

    assert changed.tables() == changed.runs() == []


def test_a_night_with_no_change_makes_no_backup(changed, near):
    near.sync()
    kept = changed.tables()

    assert near.assert_converged().undo is None
    assert changed.tables() == kept


def test_a_new_record_alone_makes_no_backup(near):
    for side in ("{src}", "{dst}"):
        near.table(f"{side}.t", DAYS, daily_rows())
    backups = Backups(near)

    assert near.sync().plan.steps
    assert backups.tables() == []


def test_a_plan_shows_the_backup_and_makes_none(changed, near):
    assert [s.id for s in near.plan().steps if "back up" in s.id] == [
        "table new-p.sales_eu.t: back up"
    ]
    assert "back it up in new-p.backups" in bqsync.render_sql(near.spec()).text
    assert changed.tables() == []


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("new-p.away", "is in EU, away from the destination"),
        ("new-p.sales_eu", "that this run syncs"),
        ("old-p.sales", "that this run syncs"),
        ("new-p.short", "has a default partition expiry"),
        ("new-p._hidden", "is hidden"),
        ("backups", "is not a dataset"),
    ],
)
def test_an_unfit_backup_dataset_stops_the_run(near, sandbox, name, problem):
    sandbox.create_table(f"{near.src}.t", DAYS)
    near.dataset("new-p", "away", "EU")
    near.dataset("new-p", "_hidden", "US")
    near.dataset("new-p", "short", "US", defaultPartitionExpirationMs=DAY_MS)

    with pytest.raises(BqsyncError, match=problem):
        near.try_sync(backup_dataset=name)

    assert sandbox.writes == []


@pytest.mark.parametrize("text", ["7", "0d", "10min", "a week"])
def test_a_bad_retention_is_refused(near, text):
    with pytest.raises(UsageError, match="--keep-backups"):
        near.try_sync(keep_backups=text)


@pytest.mark.parametrize("permission", sample(["create", "update"], 1))
def test_an_object_that_cannot_be_backed_up_is_not_touched(near, sandbox, permission):
    seed_everything(near)
    backups, before = Backups(near), contents(near)
    change_everything(near)
    sandbox.deny(f"bigquery.tables.{permission}", f"{backups.dataset}.bqsync_backup_*_*_*")

    result = near.try_sync()

    untouched = before if permission == "create" else ["days", "retyped", "dropped"]
    assert {n: contents(near)[n] for n in untouched} == {n: before[n] for n in untouched}
    assert "no backup could be made" in outcome(result, "days").reason
    assert outcome(result, "fresh").state is State.CREATED
    assert [run.objects for run in backups.runs()] == [0 if permission == "create" else 2]


def test_a_table_with_buffered_rows_is_not_touched(changed, near):
    near.bq.insert_rows_json(f"{near.dst}.t", [{"id": 5, "day": "2024-01-02"}])
    before = contents(near)

    assert "streaming buffer" in outcome(near.try_sync(), "t").reason
    assert contents(near) == before


def test_a_table_that_cannot_be_cloned_is_copied(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(2))
    base = near.dataset("new-p", "bases", "US")
    near.table(f"{base}.t0", DAYS, daily_rows(3))
    for old, new in ((f"{base}.t0", f"{base}.t1"), (f"{base}.t1", f"{base}.t2")):
        near.sql(f"CREATE TABLE `{new}` CLONE `{old}`")
    near.sql(f"CREATE TABLE `{{dst}}.t` CLONE `{base}.t2`")
    backups, before = Backups(near), contents(near)

    result = near.sync(allow_overwrite=True)

    assert any("is a full copy" in warning for warning in result.warnings)
    backups.restore()
    backups.assert_restored(before)


def test_backups_and_restored_tables_are_never_unprotected(near, sandbox):
    columns = [{"name": "id", "type": "INT64"} | tagged(tag("us"))]
    near.table("{src}.t", columns, [{"id": 1}], **encrypted(kms_key("us")))
    near.sql(
        "CREATE ROW ACCESS POLICY everything ON `{src}.t` "
        "GRANT TO ('user:sandbox@example.com') FILTER USING (TRUE)"
    )
    near.sync()
    backups, before = Backups(near), contents(near)
    protection = {"keys": [kms_key("us")], "tags": [tag("us")], "row_policy": True}
    watches = [ExposureWatch(sandbox, d, **protection) for d in (backups.dataset, near.dst)]
    near.bq.delete_table(f"{near.src}.t")

    near.sync(allow_mass_delete=True)
    backups.restore()

    backups.assert_restored(before)
    assert [(bool(watch.checked), watch.exposures) for watch in watches] == [(True, [])] * 2


def test_the_destinations_identity_alone_backs_up_and_restores(changed, near, sandbox, tmp_path):
    reader = Account(sandbox, "reader").grant("bigquery.dataOwner", near.src)
    writer = Account(sandbox, "writer").grant("bigquery.dataOwner", near.dst, changed.dataset)
    for account, project in ((reader, "old-p"), (writer, "new-p")):
        account.grant("bigquery.jobUser", project).grant("storage.admin", "gs://*")
    before, key = contents(near), writer.key_file(tmp_path)

    result = near.sync(
        src_credentials=reader.key_file(tmp_path),
        dst_credentials=key,
        src_bucket=near.bucket("stage", "US"),
    )
    changed.restore(dst_credentials=key)

    assert {call.caller for call in sandbox.writes} == {writer.member}
    assert f"--dst-credentials {key}" in result.undo
    assert contents(near) == before


def test_a_table_that_is_planned_again_is_backed_up_once(changed, near, sandbox):
    before = contents(near)
    near.sql("DELETE `{src}.t` WHERE day = '2024-01-01'")
    # The partition has rows again just before it is to be deleted.
    once(
        sandbox.before_call,
        lambda call: call.method == "tables.patch" and call.resource.startswith(changed.dataset),
        lambda: sandbox.append_rows(f"{near.src}.t", daily_rows(1) * 2),
    )

    assert bqsync.sync(near.spec()).ok

    near.assert_same_rows()
    assert len(changed.clones()) == 1
    changed.restore()
    changed.assert_restored(before)


def test_a_default_key_of_the_backup_dataset_is_not_restored(changed, near):
    default = {"kmsKeyName": kms_key("us")}
    patch_dataset(near, changed.dataset, defaultEncryptionConfiguration=default)
    before = contents(near)

    near.sync()
    changed.restore()

    changed.assert_restored(before)
