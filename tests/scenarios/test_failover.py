"""An outage, a failover and a failback, and the backups of the week before."""

import pytest

import bqsync
from bqsync import State, UsageError, Verdict
from bqsync.config.reversal import reversed_spec
from bqsync.config.settings import check
from bqsync.gcp.connection import today
from bqsync.model.plan import Loss
from tests.support.backups import changed_by_a_run, contents
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows, tag, tagged, tags_of

BACKUPS = "new-p.backups"


def restore_spec(site, run=None, **options):
    return bqsync.RestoreSpec(run=run, backup_dataset=BACKUPS, endpoint=site.sandbox.url, **options)


def test_a_recovery_point_moves_only_with_a_complete_copy(near, sandbox, clock):
    for name in ("held", "t"):
        near.table(f"{{src}}.{name}", DAYS, daily_rows(2), timePartitioning=BY_DAY)
    first = near.sync()
    clock.sleep(3600)
    near.sql("UPDATE `{dst}.held` SET id = 7 WHERE TRUE")
    for name in ("held", "t"):
        near.load(f"{{src}}.{name}", daily_rows(1))
    second = near.try_sync()
    near.bq.delete_dataset(near.src, delete_contents=True)

    (dataset,) = bqsync.status(near.spec()).datasets

    held, copied = (each.recovery_point for each in dataset.objects)
    assert abs((held - first.started).total_seconds()) < 2
    assert abs((copied - second.started).total_seconds()) < 2
    assert dataset.recovery_point == held
    assert bqsync.detach(near.spec()).ok


def test_a_failback_carries_every_edit_and_keeps_the_old_protection(far, sandbox):
    far.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    far.table("{src}.people", [{"name": "id", "type": "INT64"} | tagged(tag("us"))], [{"id": 1}])
    saved = {"on_unmapped_tag": "strip", "access": "mirror", "backup_dataset": BACKUPS}
    far.sync(**saved)
    saved |= {"check_depth": -2, "days_before_latest_day": 1, "pairs": ["old-p.*=new-p.*_eu"]}
    far.dataset("new-p", "unrelated_eu", "EU")
    access = sandbox.dataset(far.src)["access"]
    bqsync.detach(far.spec())
    far.sql("UPDATE `{dst}.t` SET id = 77 WHERE id = 1")
    far.load("{dst}.people", [{"id": 2}])

    assert bqsync.cutover(far.spec(**saved, reverse=True), rehearse=True).obstacles == ()

    far.assert_same_rows()
    assert far.sql("SELECT id FROM `{src}.t` WHERE id = 77")
    assert tags_of(far, "{src}.people") == {"id": tag("us")}
    assert sandbox.dataset(far.src)["access"] == access
    assert sandbox.dataset("old-p.unrelated") is None
    assert sandbox.tables("old-p.backups_failback")


def test_reverse_swaps_each_sided_option():
    spec = bqsync.Spec(
        pairs=["a.x=b.y"],
        refs=["a.r=b.s"],
        only=["a.x.t"],
        src_bucket="one",
        dst_location="EU",
        src_impersonate_service_account="reader@a.iam.gserviceaccount.com",
        policy_tags={tag("us"): tag("eu")},
    )

    assert reversed_spec(spec, check(spec, today())[0]) == bqsync.Spec(
        pairs=["b.y=a.x"],
        refs=["b.s=a.r"],
        only=["b.y.t"],
        dst_bucket="one",
        src_location="EU",
        dst_impersonate_service_account="reader@a.iam.gserviceaccount.com",
        policy_tags={tag("eu"): tag("us")},
    )


def test_a_refusal_advises_first_what_overwrites_nothing(near):
    near.table("{src}.t", DAYS, daily_rows(2))
    near.sync()
    near.load("{dst}.t", daily_rows(1))
    near.load("{src}.t", daily_rows(2))

    edited = outcome(near.try_sync(), "t").reason
    bqsync.detach(near.spec())
    (refused,) = bqsync.sync(near.spec(reverse=True)).outcomes

    assert edited.index("bqsync detach") < edited.index("--allow-overwrite")
    assert refused.reason.index("bqsync verify") < refused.reason.index("--allow-reverse")
    assert "swap" not in refused.reason


def test_a_loss_is_listed_and_put_beside_the_current_state(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(4), timePartitioning=BY_DAY)
    near.sync(backup_dataset=BACKUPS)
    before = near.rows("{dst}.t")
    near.sql("DELETE `{src}.t` WHERE id = 1")
    near.sync(backup_dataset=BACKUPS)

    losses = [run.loss for run in bqsync.list_backups(restore_spec(near))]
    beside = restore_spec(near, "last", to="new-p.before")
    assert bqsync.plan_restore(beside).ok
    assert [bqsync.restore(beside).ok for _ in range(2)] == [True, True]

    assert losses == [Loss(), Loss(rows=1, partitions=1)]
    assert near.rows("new-p.before.t") == before
    assert near.verify().verdict is Verdict.EQUAL
    for dataset in (BACKUPS, "new-p.before"):
        assert {entry["role"] for entry in sandbox.dataset(dataset)["access"]} == {"OWNER"}
    sandbox.query("UPDATE `new-p.before.t` SET id = 9 WHERE TRUE")
    assert outcome(bqsync.restore(beside), "t").state is State.REFUSED
    with pytest.raises(UsageError, match="name another dataset"):
        bqsync.restore(restore_spec(near, "last", to=near.dst))


def test_every_kind_of_backup_can_be_put_beside_the_current_state(near):
    backups, _ = changed_by_a_run(near)
    current = contents(near)

    backups.restore(to="new-p.before")

    assert near.names("new-p.before") == ["days", "dropped", "m", "retyped", "v"]
    assert contents(near) == current


def test_nothing_changes_if_the_backup_dataset_cannot_be_created(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows(1))
    sandbox.deny("bigquery.datasets.create")

    with pytest.raises(bqsync.BqsyncError, match=f"{BACKUPS} could not be created"):
        near.sync(backup_dataset=BACKUPS)

    assert near.names("{dst}") == []
