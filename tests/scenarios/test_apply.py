"""`apply` does what a saved plan holds, leaves what has arisen since, and refuses what changed."""

import json
from datetime import date

import pytest

import bqsync
from bqsync import State
from bqsync.model.plan import PartitionState
from bqsync.report.sync.summary import not_in_plan
from tests.support.changes import partitions
from tests.support.moving_source import mid_run
from tests.support.saved_plans import Review
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAYS, daily_rows, patch_dataset


def day(number, row=99):
    return [{"id": row, "day": f"2024-01-{number:02}"}]


@pytest.fixture
def review(near, tmp_path):
    """`t` has four days and is synced, beside three views. Its second day has since grown."""
    near.sandbox.create_table(f"{near.src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    for name in "abc":
        near.sandbox.create_view(f"{near.src}.{name}", "SELECT 1 AS one")
    near.sync()
    near.sandbox.append_rows(f"{near.src}.t", day(2))
    return Review(near, tmp_path)


def test_work_that_has_arisen_since_is_counted_and_left_for_the_next_sync(review, near, sandbox):
    review.save()
    sandbox.append_rows(f"{near.src}.t", [*day(2, 100), *day(5)])
    near.sql("UPDATE `{src}.t` SET id = 33 WHERE id = 3")
    near.sql("DELETE `{src}.t` WHERE id = 4")
    sandbox.append_rows(f"{near.src}.t", day(2, 101))
    near.sql("DROP VIEW `{src}.a`")
    near.sql("CREATE OR REPLACE VIEW `{src}.b` AS SELECT 2 AS two")
    sandbox.create_table(f"{near.src}.new", DAYS, day(1))

    result = review.apply()

    assert result.ok
    assert review.written() == {"t$20240102"}
    assert review.ids("t") == [1, 2, 3, 4, 99, 100, 101]
    assert not_in_plan(result.outcomes) == {"objects": 3, "partitions": 3, "access_lists": 0}
    assert outcome(near.assert_synced(), "t").loss.edits == 0


def test_a_new_table_gets_only_the_partitions_that_were_reviewed(site, sandbox, tmp_path):
    sandbox.create_table(f"{site.src}.t", DAYS, daily_rows(2), timePartitioning=BY_DAY)
    review = Review(site, tmp_path)
    review.save()
    sandbox.append_rows(f"{site.src}.t", [*day(2), *day(3, 100)])

    assert partitions(review.apply(), PartitionState.DEFERRED) == ["20240103"]

    assert review.ids("t") == [1, 2, 99]
    site.assert_synced()


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ("UPDATE `{dst}.t` SET id = 7 WHERE id = 2", "destination-changed", "partition 20240102"),
        ("DELETE `{dst}.t` WHERE id = 4", "destination-changed", "partition 20240104"),
        ("ALTER TABLE `{dst}.t` SET OPTIONS (description = 'x')", "destination-changed", "descr"),
        ("DROP TABLE `{dst}.t`", "destination-changed", "it was dropped"),
        ("ALTER TABLE `{src}.t` ADD COLUMN note STRING", "definition-changed", "its schema"),
        ("DROP TABLE `{src}.t`", "definition-changed", "would now be removed"),
        ("DELETE `{src}.t` WHERE id IN (2, 99)", "greater-loss", "1 row of partition 20240102"),
    ],
)
def test_a_table_that_is_not_as_reviewed_is_refused(review, near, change, code, words):
    review.save()
    near.sql(change)

    result = review.apply()

    refused = outcome(result, "t")
    assert (result.ok, refused.state, refused.code) == (False, State.REFUSED, code)
    assert words in refused.reason
    assert review.written() == set()


def test_only_the_reviewed_sql_and_removals_are_applied(review, near, sandbox):
    sandbox.create_table(f"{near.dst}.stray", DAYS, day(1))
    sandbox.create_view(f"{near.src}.brief", "SELECT 1 AS one")
    near.sql("DROP VIEW `{src}.a`")
    near.sql("CREATE OR REPLACE VIEW `{src}.b` AS SELECT 2 AS two")
    assert outcome(review.save(allow_overwrite=True), "stray").reason == "only at the destination"
    near.sql("CREATE OR REPLACE VIEW `{src}.b` AS SELECT 3 AS three")
    near.sql("DROP VIEW `{src}.brief`")
    sandbox.append_rows(f"{near.dst}.stray", day(2))

    result = review.apply()

    codes = [outcome(result, name).code for name in ("a", "b", "brief", "stray", "t")]
    assert codes == ["", "definition-changed", "gone", "destination-changed", ""]
    assert review.written() == {"a", "t$20240102"}


def test_planning_again_in_mid_run_stays_within_the_saved_plan(review, near, sandbox):
    review.save()
    mid_run(sandbox, lambda: sandbox.query(f"DELETE `{near.src}.t` WHERE id > 1", project="old-p"))

    assert outcome(review.apply(), "t").code == "greater-loss"
    assert review.ids("t") == [1, 2, 3, 4]


def test_a_plan_that_was_applied_does_nothing_more(review, near, sandbox):
    review.save(scan=False)
    assert review.apply().ok
    assert review.apply().ok
    assert sandbox.writes == []

    sandbox.append_rows(f"{near.src}.t", day(2, 100))
    assert outcome(review.apply(), "t").code == "destination-changed"


def test_only_the_reviewed_grants_are_made(review, near, sandbox):
    def grant(*users):
        entries = [{"role": "READER", "userByEmail": user} for user in users]
        patch_dataset(near, "{src}", access=[*sandbox.dataset(near.src)["access"], *entries])

    grant("ann@example.com")
    review.save()
    grant("bob@example.com")

    result = review.apply()

    access = json.dumps(sandbox.dataset(near.dst)["access"])
    assert ("ann@" in access, "bob@" in access) == (True, False)
    assert not_in_plan(result.outcomes)["access_lists"] == 1


def test_what_a_guard_refused_in_the_plan_stays_refused(review, near):
    near.sql("DROP VIEW `{src}.a`")
    near.sql("DROP VIEW `{src}.b`")
    assert not review.save(max_delete=1).ok
    near.sql("CREATE VIEW `{src}.b` AS SELECT 1 AS one")

    assert outcome(review.apply(), "a").state is State.REFUSED
    assert "a" in near.names("{dst}")


def test_a_changed_salt_is_refused_and_no_salt_is_saved(near, sandbox, tmp_path, monkeypatch):
    sandbox.create_table(f"{near.src}.t", "id:INT64,email:STRING", [{"id": 1, "email": "a@b"}])
    review = Review(near, tmp_path)
    monkeypatch.setenv("BQSYNC_MASK_SALT", "the first of two long salts")
    review.save(rules=[{"tables": "t", "mask": {"email": "hash"}}, {"tables": ".", "keep": ["*"]}])
    assert (
        bqsync.config.rules.read_salt({"BQSYNC_MASK_SALT": "the first of two long salts"})[:12]
        not in review.file.read_text()
    )

    monkeypatch.setenv("BQSYNC_MASK_SALT", "the second of two long salts")
    assert "salt" in outcome(review.apply(), "t").reason

    monkeypatch.setenv("BQSYNC_MASK_SALT", "the first of two long salts")
    assert review.apply().ok
    assert [row["email"] != "a@b" for row in sandbox.rows(f"{near.dst}.t")] == [True]


def test_relative_settings_are_saved_as_resolved(review, near, sandbox):
    plan = review.save(pairs=["old-p.sal*=new-p.sal*_eu"], days_before_latest_day=9999, as_of="now")
    sandbox.append_rows(f"{near.src}.t", day(2, 100))

    settings = json.loads(review.file.read_text())["settings"]
    assert settings["pairs"] == [f"{near.src}={near.dst}"]
    assert date.fromisoformat(settings["latest_date"]).year > 2024
    assert review.apply().as_of == plan.as_of
    assert review.ids("t") == [1, 2, 3, 4, 99]


def test_backups_are_kept_as_the_plan_says(review, near):
    review.save(backup_dataset=near.dataset("new-p", "backups", "US"))

    assert review.apply().undo.startswith("bqsync restore")


@pytest.mark.parametrize("scan", [True, False])
def test_a_table_is_cloned_as_reviewed(review, near, scan):
    near.sql("UPDATE `{src}.t` SET id = 7 WHERE id = 1")
    review.save(scan, clone=True, check_depth="all", do_day_partition_deep_check=True)

    assert outcome(review.apply(), "t").state is State.REPLACED
    assert review.ids("t") == [2, 3, 4, 7, 99]


def test_a_recorded_fingerprint_spares_an_apply_the_same_scan_as_its_plan(far, sandbox, tmp_path):
    far.options["price_per_tib"] = 0
    sandbox.create_table(f"{far.src}.t", DAYS, daily_rows(), timePartitioning=BY_DAY)
    for _ in range(2):
        far.sync()
        far.sql("CREATE OR REPLACE TABLE `{src}.t` PARTITION BY day AS SELECT * FROM `{src}.t`")
    review = Review(far, tmp_path)
    sandbox.reset_usage()
    review.save()
    planned = sandbox.usage.table_bytes_scanned

    assert review.apply().ok
    assert sandbox.usage.table_bytes_scanned == planned == far.get("{src}.t").num_bytes


def test_a_damaged_access_entry_is_named(review, near):
    near.sql("GRANT `roles/bigquery.dataViewer` ON SCHEMA `{src}` TO 'user:ann@example.com'")
    review.save()
    review.file.write_text(review.file.read_text().replace('"ann@example.com"', "7"))

    with pytest.raises(bqsync.UsageError, match="a userByEmail in grant is not a text"):
        review.apply()


def test_pruning_is_applied_as_reviewed(review, near, sandbox):
    for shard in ("s_20240101", "s_20240103"):
        sandbox.create_table(f"{near.src}.{shard}", DAYS, day(1))
    near.sync()
    window = {"latest_date": "2024-01-04", "days_before_latest_day": 2, "window_shards": True}
    review.save(prune_outside_window=True, **window)

    assert review.apply().ok
    assert review.ids("t") == [2, 3, 4, 99]
    assert near.names("{dst}") == ["a", "b", "c", "s_20240103", "t"]


def test_a_grant_on_a_table_that_was_not_reviewed_is_refused(review, near):
    review.save(table_access=True)
    policy = near.bq.get_iam_policy(f"{near.src}.t")
    policy.bindings.append({"role": "roles/bigquery.dataViewer", "members": ["user:a@example.com"]})
    near.bq.set_iam_policy(f"{near.src}.t", policy)

    assert "its grants" in outcome(review.apply(), "t").reason
    assert review.written() == set()
