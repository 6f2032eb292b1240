"""A restore gives back what a run changed, and leaves everything else alone."""

import pytest

import bqsync
from bqsync import BqsyncError, State, UsageError
from bqsync.model.plan import PartitionState
from tests.support.backups import Backups, changed_by_a_run, contents
from tests.support.changed_source import sample
from tests.support.site import outcome
from tests.support.tables import (
    BY_DAY,
    DAY_MS,
    DAYS,
    daily_rows,
    encrypted,
    kms_key,
    patch_dataset,
    recreate,
    tag,
    tagged,
)

VIEWER = {"role": "roles/bigquery.dataViewer", "members": {"user:a@example.com"}}


@pytest.fixture
def one_table(near):
    """A run has overwritten one partition of `t`. Returns the backups and the state before."""
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    near.sync()
    backups, before = Backups(near), contents(near)
    near.sql("UPDATE `{src}.t` SET id = 7 WHERE id = 1")
    near.sync()
    return backups, before


@pytest.mark.parametrize("crosses", sample([False, True], 1))
def test_a_restore_undoes_a_run_and_can_be_undone(make_site, crosses):
    site = make_site(crosses=crosses)
    backups, before = changed_by_a_run(site)
    synced = contents(site)

    result = backups.restore()

    backups.assert_restored(before)
    assert outcome(result, "fresh").code == "created-since"
    assert [warning for each in result.outcomes for warning in each.warnings] == []
    assert contents(site)["fresh"] == synced["fresh"]
    assert result.undo.split()[2] == result.run
    undone = backups.restore(result.run)
    backups.assert_restored(synced, result.run)
    assert outcome(undone, "dropped").code == "created-since"


def test_the_next_sync_copies_again_what_was_restored(near, sandbox, monkeypatch):
    monkeypatch.setattr("bqsync.read.unchanged.MANY_OBJECTS", 2)
    for number in range(2):
        sandbox.create_table(f"{near.src}.t{number}", "id:INT64,updated_at:DATE", [{"id": 1}])
    near.sync()
    backups = Backups(near)
    near.sql("UPDATE `{src}.t0` SET id = 2 WHERE TRUE")
    near.sync(check_depth="all")
    near.sync()

    backups.restore()

    assert sandbox.rows(f"{near.dst}.t0")[0]["id"] == 1
    near.assert_synced()


def test_a_swapped_pair_is_undone_and_the_right_one_works_again(one_table, near, sandbox):
    backups, _ = one_table
    near.load("{src}.t", daily_rows(1))
    rows = near.rows("{src}.t")
    bqsync.sync(near.spec(pairs=[f"{near.dst}={near.src}"], allow_reverse=True))
    assert near.rows("{src}.t") != rows

    backups.restore()

    assert near.rows("{src}.t") == rows
    assert "labels" not in sandbox.table(f"{near.src}.t")
    near.assert_synced()


def test_only_partitions_written_since_the_backup_are_scanned(one_table, sandbox):
    backups, before = one_table

    backups.restore()

    assert sandbox.usage.table_bytes_scanned == 2 * 16
    backups.assert_restored(before)


def test_only_what_no_sync_wrote_counts_as_an_edit(one_table, near):
    near.sql("UPDATE `{dst}.t` SET id = 8 WHERE id = 2")

    planned = outcome(bqsync.plan_restore(one_table[0].spec()), "t")

    assert (planned.count(PartitionState.COPIED), planned.loss.edits) == (2, 1)


def test_a_dry_run_writes_nothing(one_table, sandbox):
    sandbox.reset_usage()

    plan = bqsync.plan_restore(one_table[0].spec())

    assert outcome(plan, "t").state is State.COPIED
    assert sandbox.writes == []


def test_only_restores_what_it_names_and_keeps_materialized_views_working(near):
    backups, before = changed_by_a_run(near)
    synced = contents(near)

    backups.restore(only=[f"{near.dst}.retyped", f"{near.dst}.f"])

    changed = {name for name, found in contents(near).items() if found != synced[name]}
    assert changed == {"retyped", "f()", "m"}
    assert contents(near)["retyped"] == before["retyped"]
    assert near.sql("SELECT * FROM `{dst}.m`") == [{"id": 1}]
    with pytest.raises(UsageError, match=r"has no backup of new-p\.sales_eu\.fresh"):
        backups.restore(only=[f"{near.dst}.fresh"])


def test_sql_is_restored_as_it_was_written(near):
    near.table("{src}.t", DAYS, daily_rows())
    near.sync()
    query = f"SELECT t.id -- {'é' * 3000}\nFROM sales_eu.t JOIN `{near.src}.t` s USING (id)"
    near.sql(f"CREATE VIEW `{{dst}}.v` AS {query}")
    backups = Backups(near)
    near.sync(allow_overwrite=True)

    backups.restore()

    assert near.get("{dst}.v").view_query == query


def test_a_dropped_view_regains_its_authorization_and_iam_policy(near, sandbox):
    raw = [near.dataset(project, "raw", "US") for project in ("old-p", "new-p")]
    near.options["pairs"].append("=".join(raw))
    near.table("{src}.t", DAYS, daily_rows())
    near.sql("CREATE VIEW `{src}.v` AS SELECT 1 AS n")
    near.sync()
    access = sandbox.dataset(raw[1])["access"]
    entry = {"view": {"projectId": "new-p", "datasetId": "sales_eu", "tableId": "v"}}
    patch_dataset(near, raw[1], access=[*access, entry])
    policy = near.bq.get_iam_policy(f"{near.dst}.v")
    policy.bindings = [VIEWER]
    near.bq.set_iam_policy(f"{near.dst}.v", policy)
    backups, before = Backups(near), contents(near)
    near.sql("DROP VIEW `{src}.v`")
    near.sync()
    patch_dataset(near, raw[1], access=access)

    assert backups.restore().plan.notes == ()

    assert sandbox.dataset(raw[1])["access"] == [*access, entry]
    assert near.bq.get_iam_policy(f"{near.dst}.v").bindings == [VIEWER]
    backups.assert_restored(before)


def test_a_grant_that_the_run_gave_stays_and_is_named(near):
    near.table("{src}.t", DAYS, daily_rows())
    near.sync()
    backups, policy = Backups(near), near.bq.get_iam_policy(f"{near.src}.t")
    policy.bindings = [VIEWER]
    near.bq.set_iam_policy(f"{near.src}.t", policy)
    near.sync(table_access=True)

    (warning,) = outcome(backups.restore(), "t").warnings

    assert "user:a@example.com is newer than its backup" in warning
    assert near.bq.get_iam_policy(f"{near.dst}.t").bindings == [VIEWER]


def test_a_detached_dataset_is_restored_only_after_the_undo(one_table, near, sandbox):
    backups, before = one_table
    bqsync.detach(near.spec())

    (refused,) = backups.try_restore().outcomes

    assert (refused.code, sandbox.writes) == ("detached", [])
    assert f"`bqsync detach SOURCE={near.dst} --undo`" in refused.reason
    bqsync.detach(near.spec(), undo=True)
    backups.restore()
    backups.assert_restored(before)


def test_odd_tables_are_restored(near):
    near.table("{dst}.full", DAYS, daily_rows(), labels={f"l{n}": "x" for n in range(64)})
    near.table("{dst}.no columns", [])
    near.table("{dst}.ingested", "id:INT64", timePartitioning={"type": "DAY"})
    near.load("{dst}.ingested$20240101", [{"id": 1}])
    near.table("{dst}.tagged", DAYS, daily_rows(1), resourceTags={"1/env": "prod"})
    files = {"sourceUris": ["gs://b/*.csv"], "sourceFormat": "CSV"}
    near.table("{dst}.external", DAYS, externalDataConfiguration=files)
    near.sql("CREATE VIEW `{dst}.named` (a, b) AS SELECT * FROM `{dst}.full`")
    near.table("{src}.full", DAYS, daily_rows(3))
    backups, before = Backups(near), contents(near)
    near.sync(allow_mass_delete=True, allow_overwrite=True)

    backups.restore()

    backups.assert_restored(before)
    assert near.sandbox.table(f"{near.dst}.tagged")["resourceTags"] == {"1/env": "prod"}
    assert [field.name for field in near.get("{dst}.named").schema] == ["a", "b"]


def protect(site, name, n):
    """Make a table with the key, tag and row policies that are numbered `n`."""
    columns = [{"name": "id", "type": "INT64"} | tagged(f"{tag('us')}{n}")]
    recreate(site, name, columns, [{"id": n}], **encrypted(f"{kms_key('us')}{n}"))
    for policy, rows in (("everything", "TRUE"), ("some", f"id = {n}"), (f"only{n}", "id < 0")):
        site.sql(
            f"CREATE ROW ACCESS POLICY `{policy}` ON `{name}` "
            f"GRANT TO ('user:sandbox@example.com') FILTER USING ({rows})"
        )


def test_a_key_tags_and_row_policies_that_were_removed_come_back(near):
    near.table("{src}.t", DAYS)
    protect(near, "{src}.t", 1)
    near.sync()
    backups, before = Backups(near), contents(near)
    recreate(near, "{src}.t", "id:INT64", [{"id": 2}])
    near.sync(access="mirror")
    near.sql("DROP ALL ROW ACCESS POLICIES ON `{dst}.t`")

    backups.restore()

    backups.assert_restored(before)


def test_a_table_keeps_its_first_row_policies(one_table, near):
    backups, before = one_table
    near.sql(
        "CREATE ROW ACCESS POLICY everything ON `{dst}.t` "
        "GRANT TO ('user:sandbox@example.com') FILTER USING (TRUE)"
    )

    assert "keeps row policies" in outcome(backups.restore(), "t").warnings[0]
    assert contents(near)["t"] == before["t"] | {"policies": ["TRUE"]}


def test_partitions_that_a_shorter_expiry_removed_come_back(near):
    century = BY_DAY | {"expirationMs": str(36500 * DAY_MS)}
    near.table("{src}.t", DAYS, daily_rows(), timePartitioning=century)
    near.sync()
    backups, before = Backups(near), contents(near)
    near.patch("{src}.t", timePartitioning=BY_DAY | {"expirationMs": str(DAY_MS)})
    near.sync(allow_mass_delete=True)
    assert not near.rows("{dst}.t")

    backups.restore()

    backups.assert_restored(before)


def test_a_table_whose_expiry_has_passed_is_restored_without_one(near, clock):
    near.table("{dst}.t", DAYS, daily_rows(), expirationTime=str(int(clock.now() * 1000) + DAY_MS))
    backups = Backups(near)
    near.sync(allow_mass_delete=True, allow_overwrite=True)
    clock.sleep(2 * DAY_MS / 1000)

    assert "has passed" in outcome(backups.restore(), "t").warnings[0]
    assert (near.get("{dst}.t").num_rows, near.get("{dst}.t").expires) == (4, None)


@pytest.mark.parametrize(
    ("damage", "words"),
    [("edited clone", "has changed it"), ("dropped clone", "deleted"), ("record", "damaged")],
)
def test_a_damaged_backup_is_reported_and_not_restored(one_table, near, damage, words):
    backups, _ = one_table
    synced, (clone,) = contents(near), backups.clones()
    if damage == "record":
        field = {"name": "part_1", "type": "STRING", "description": "AAAA"}
        record = clone.rpartition("_")[0]
        near.bq.delete_table(record)
        near.table(record, [field], friendlyName="t")
    else:
        near.sql(
            f"DELETE `{clone}` WHERE id = 2" if "edited" in damage else f"DROP TABLE `{clone}`"
        )

    failed = outcome(backups.try_restore(), "t")

    assert failed.state is State.FAILED and words in failed.reason
    assert contents(near) == synced


def test_a_run_that_is_unknown_expired_or_of_a_later_version_is_refused(one_table, near, clock):
    backups, _ = one_table
    with pytest.raises(BqsyncError, match="holds no backups of a run 'latest'"):
        backups.restore("latest")
    near.patch(min(backups.tables()), labels={"bqsync-backup": "v2-more"})
    with pytest.raises(BqsyncError, match="later bqsync"):
        backups.restore()
    clock.sleep(8 * DAY_MS / 1000)
    with pytest.raises(BqsyncError, match="may have expired"):
        backups.restore()


def test_last_is_the_last_run_even_if_it_only_created_objects(one_table, near):
    near.table("{src}.new", DAYS)
    near.sync()
    synced = contents(near)

    assert [o.code for o in one_table[0].restore().outcomes] == ["created-since"]
    assert contents(near) == synced
