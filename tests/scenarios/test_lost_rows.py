"""With no option given, a run destroys only what it wrote, and an ordinary night is never held."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core.exceptions import GoogleAPICallError

import bqsync
from bqsync import BqsyncError, State
from bqsync.sandbox import Fault
from bqsync.sandbox.history.seeding import table_named
from tests.support import scripts
from tests.support.backups import Backups
from tests.support.changed_source import sample
from tests.support.saved_plans import Review
from tests.support.site import outcome
from tests.support.tables import BY_DAY, DAY_MS, DAYS, daily_rows, recreate

DAY = DAY_MS / 1000


def sql(site, *statements):
    for statement in statements:
        site.sandbox.query(site.name(statement), project=site.source_project)


def table(site, name, ids=(1,), **resource):
    site.sandbox.create_table(site.name(name), "id:INT64", [{"id": n} for n in ids], **resource)


def days(site, name, rows):
    site.sandbox.create_table(site.name(name), DAYS, rows, timePartitioning=BY_DAY)


def ids(site, name):
    return sorted(row["id"] for row in site.sandbox.rows(site.name(name)))


def contents(site, dataset):
    """Return the rows or the SQL of each of the user's objects."""
    sandbox, dataset, found = site.sandbox, site.name(dataset), {}
    for name in sandbox.tables(dataset):
        resource = sandbox.table(name)
        rows = sorted(map(repr, sandbox.rows(name))) if resource["type"] == "TABLE" else None
        found[name.rpartition(".")[2]] = resource.get("view", {}).get("query") or rows
    for routine in site.bq.list_routines(dataset):
        found[routine.routine_id] = site.bq.get_routine(routine.reference).body
    return {name: held for name, held in found.items() if not name.startswith("_bqsync")}


def verdict(result, name):
    found = outcome(result, name)
    return found.state, found.code


def sync_back(site, **options):
    return bqsync.sync(site.spec(pairs=[f"{site.dst}={site.src}"], **options))


def kill(site, fault, **options):
    site.sandbox.inject(fault)
    with suppress(BqsyncError):
        site.try_sync(**options)
    site.sandbox.clear_faults()
    site.sandbox.finish_jobs()
    return fault.hits


def assert_equal(site):
    assert contents(site, "{dst}") == contents(site, "{src}")


def assert_held(site, name, code, **options):
    """The object is refused and stays as it is, however often the run is repeated."""
    before = contents(site, "{dst}")[name]
    for _ in range(2):
        result = site.try_sync(**options)
        assert contents(site, "{dst}").get(name) == before
        assert not result.ok
        assert outcome(result, name).state is State.REFUSED
        assert code in (None, outcome(result, name).code)
    return result


def shop(site):
    """Sync a partitioned table, an unpartitioned one, a view and a function."""
    days(site, "{src}.days", daily_rows() * 2)
    table(site, "{src}.plain", [1, 2])
    sql(site, "CREATE VIEW `{src}.v` AS SELECT 1 AS n", "CREATE FUNCTION `{src}.f`() AS (1)")
    site.sync()


# Other people's objects

THEIRS = {
    "table": "CREATE TABLE `{dst}.%s` AS SELECT 7 AS id",
    "view": "CREATE VIEW `{dst}.%s` AS SELECT 7 AS id",
    "routine": "CREATE FUNCTION `{dst}.%s`() AS (7)",
}


@pytest.mark.parametrize("kind", THEIRS)
def test_other_peoples_objects_are_kept_and_named_on_every_run(near, kind):
    for name in "abc":
        table(near, f"{{src}}.{name}")
    sql(near, THEIRS[kind] % "x", THEIRS[kind] % "y")
    theirs = contents(near, "{dst}")

    results = [near.try_sync(), near.try_sync()]

    assert contents(near, "{dst}") == contents(near, "{src}") | theirs
    for result in results:
        assert result.ok
        assert {verdict(result, name) for name in theirs} == {(State.SKIPPED, "not-ours")}
    assert near.sandbox.writes == []
    near.sync(allow_overwrite=True)
    assert_equal(near)


def test_a_table_made_under_the_name_of_a_dropped_copy_is_kept(near):
    shop(near)
    sql(near, "DROP TABLE `{src}.plain`")
    near.sync()
    table(near, "{dst}.plain", [1, 2])

    result = near.sync()

    assert "plain" in contents(near, "{dst}")
    assert verdict(result, "plain") == (State.SKIPPED, "not-ours")


@pytest.mark.parametrize("kind", THEIRS)
def test_an_object_that_the_pair_never_wrote_is_not_replaced(near, kind):
    shop(near)
    sql(near, THEIRS[kind] % "x", THEIRS[kind].replace("dst", "src").replace("7", "8") % "x")

    refused = outcome(assert_held(near, "x", "not-ours"), "x")

    assert "--allow-overwrite" in refused.reason
    assert "--only" in refused.reason
    near.sync(allow_overwrite=True, only=[f"{near.src}.x"])
    assert_equal(near)


def test_what_another_pair_wrote_is_not_this_pairs(near):
    shop(near)
    other = near.dataset("old-p", "other", "US")
    for name in ("plain", *"abcde"):
        table(near, f"{other}.{name}", [8, 9])
    before = contents(near, "{dst}")

    assert_held(near, "plain", "not-ours", pairs=[f"{other}={near.dst}"])

    assert before.items() <= contents(near, "{dst}").items()


@pytest.mark.parametrize("rows", [[1, 2], []], ids=["equal", "empty"])
def test_a_table_that_has_nothing_to_lose_is_adopted(near, rows):
    table(near, "{src}.t", [1, 2])
    table(near, "{dst}.t", rows)

    near.sync()
    sql(near, "UPDATE `{src}.t` SET id = 3 WHERE id = 1")
    near.sync()

    assert ids(near, "{dst}.t") == [2, 3]


# Edits at the destination

EDITS = {
    "new partition": ("days", "INSERT `{dst}.days` VALUES (9, '2024-01-09')"),
    "new row": ("plain", "INSERT `{dst}.plain` VALUES (9)"),
    "update": ("days", "UPDATE `{dst}.days` SET id = 9 WHERE id = 2"),
    "rebuild": ("plain", "CREATE OR REPLACE TABLE `{dst}.plain` AS SELECT 9 AS id"),
    "column": (
        "plain",
        "ALTER TABLE `{dst}.plain` ADD COLUMN note STRING",
        "UPDATE `{dst}.plain` SET note = 'mine' WHERE TRUE",
    ),
    "view": ("v", "CREATE OR REPLACE VIEW `{dst}.v` AS SELECT 9 AS n"),
    "routine": ("f", "CREATE OR REPLACE FUNCTION `{dst}.f`() AS (9)"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_was_written_after_a_failover_is_held_and_the_rest_syncs(near, edit):
    name, *statements = EDITS[edit]
    shop(near)
    sql(near, *statements)
    table(near, "{src}.new")

    assert_held(near, name, None if edit == "rebuild" else "edited")

    assert ids(near, "{dst}.new") == [1]
    near.sync(allow_overwrite=True)
    assert_equal(near)


def test_an_edited_table_is_held_across_locations(far):
    shop(far)
    sql(far, "INSERT `{dst}.days` VALUES (9, '2024-01-02')")
    sql(far, "INSERT `{src}.days` VALUES (5, '2024-01-05')", "INSERT `{src}.plain` VALUES (3)")

    assert_held(far, "days", "edited")

    assert ids(far, "{dst}.plain") == [1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [{"clone": True}, {"as_of": "now"}, {"rules": [{"tables": "days", "where": "id > 1"}]}],
    ids=["clone", "as of", "new rule"],
)
def test_no_route_overwrites_an_edit(near, options):
    shop(near)
    sql(near, EDITS["update"][1], "INSERT `{src}.days` VALUES (5, '2024-01-02')")

    assert_held(near, "days", "edited", **options)


@pytest.mark.parametrize("edit", ["new row", "view"])
def test_an_edited_copy_is_not_dropped_with_its_source(near, edit):
    name, statement = EDITS[edit]
    shop(near)
    sql(near, statement)
    near.bq.delete_table(f"{near.src}.{name}")

    assert_held(near, name, "edited")


def test_a_saved_plan_does_not_overwrite_an_edit(near, tmp_path):
    shop(near)
    sql(near, EDITS["new row"][1])
    review = Review(near, tmp_path)
    review.save()

    result = review.apply()

    assert ids(near, "{dst}.plain") == [1, 2, 9]
    assert not result.ok


@pytest.mark.parametrize("moment", ["before rendering", "after rendering"])
def test_a_script_does_not_overwrite_an_edit(near, moment):
    shop(near)
    sql(near, "INSERT `{src}.plain` VALUES (3)")
    if moment == "before rendering":
        sql(near, EDITS["new row"][1])
    script = scripts.render(near)
    if moment == "after rendering":
        sql(near, EDITS["new row"][1])

    try:
        scripts.run(near, script)
    except GoogleAPICallError as error:
        assert moment == "after rendering", error

    assert ids(near, "{dst}.plain") == [1, 2, 9]
    assert script.ok == (moment == "after rendering")


# Swapped pairs

LEFT_OUT = {
    "iceberg": {
        "biglakeConfiguration": {
            "connectionId": "old-p.us.lake",
            "storageUri": "gs://lake/x",
            "fileFormat": "PARQUET",
            "tableFormat": "ICEBERG",
        }
    },
    "filtered": {},
}


@pytest.mark.parametrize("why", LEFT_OUT)
def test_a_failback_keeps_a_table_that_was_never_copied(near, why):
    table(near, "{src}.x", [7], **LEFT_OUT[why])
    for name in "abc":
        table(near, f"{{src}}.{name}")
    near.try_sync(table_or_views_to_exclude=["^x$"] * (why == "filtered"))
    assert "x" not in contents(near, "{dst}")

    for _ in range(2):
        sync_back(near)
        assert contents(near, "{src}").get("x") == ["{'id': 7}"]


def test_a_failback_keeps_an_external_table_that_could_not_cross(far):
    files = {"sourceUris": ["gs://us-stage/lake/*"], "sourceFormat": "PARQUET"}
    far.table("{src}.x", DAYS, externalDataConfiguration=files)
    for name in "abc":
        table(far, f"{{src}}.{name}")
    far.try_sync()
    assert "x" not in contents(far, "{dst}")

    sync_back(far, src_bucket="eu-stage", dst_bucket="us-stage")

    assert "x" in contents(far, "{src}")


@pytest.mark.parametrize("now", [[1, 2, 3, 4], [1, 2, 3], [1, 9]], ids=str)
def test_another_tools_old_copy_does_not_replace_its_source(near, now):
    for name in "abc":
        table(near, f"{{src}}.{name}", now if name == "a" else [1, 2])
        table(near, f"{{dst}}.{name}", [1, 2])

    for _ in range(2):
        result = sync_back(near)
        assert ids(near, "{src}.a") == now
        assert (result.ok, verdict(result, "a")) == (False, (State.REFUSED, "not-ours"))


@pytest.mark.parametrize("how", ["script", "detached and attached"])
@pytest.mark.parametrize(
    "rule", [{"mask": {"email": "hash"}}, {"where": "id = 1"}], ids=["mask", "where"]
)
def test_a_copy_made_by_rules_never_replaces_its_source(near, monkeypatch, how, rule):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "9f2c41d7b8e35a60c1f4d29e7b3a8c55")
    people = [{"id": n, "email": f"person{n}@example.com"} for n in (1, 2)]
    near.table("{src}.people", "id:INT64,email:STRING", people)
    for name in "ab":
        table(near, f"{{src}}.{name}")
    before = contents(near, "{src}")
    keep = {"tables": ".", "keep": ["*"]}
    if how == "script":
        # A script has no salt unless it is given one as a parameter.
        hashed = {"mask": {"email": "sql:TO_HEX(SHA256(email))"}}
        rule = hashed if "mask" in rule else rule
        scripts.run(near, scripts.render(near, rules=[{"tables": "people"} | rule, keep]))
    else:
        near.sync(rules=[{"tables": "people"} | rule, keep])
        assert bqsync.detach(near.spec()).ok
        assert bqsync.detach(near.spec(), undo=True).ok

    for _ in range(2):
        result = sync_back(near)
        assert contents(near, "{src}") == before
        assert (result.ok, verdict(result, "sales")) == (False, (State.REFUSED, "reversed"))


def test_a_failback_needs_no_flag_and_the_roles_can_change_again(near):
    shop(near)
    sql(near, EDITS["update"][1], EDITS["new row"][1], EDITS["view"][1])

    assert sync_back(near).ok
    assert ids(near, "{src}.plain") == [1, 2, 9]
    sql(near, "DELETE `{src}.plain` WHERE id = 1")
    near.sync()

    assert ids(near, "{dst}.plain") == [2, 9]
    assert_equal(near)


# Accidents at the source


def month(number, count=12):
    return [{"id": n, "day": f"2024-{number:02}-{n:02}"} for n in range(1, count + 1)]


@pytest.mark.parametrize("new_days", [12, 28])
def test_a_retry_does_not_get_a_mass_deletion_of_partitions_through(near, new_days):
    days(near, "{src}.t", month(1))
    near.sync()
    january = near.rows("{dst}.t")
    sql(near, "DELETE `{src}.t` WHERE TRUE")
    near.load("{src}.t", month(2, new_days))

    for _ in range(3):
        result = near.try_sync()
        assert near.rows("{dst}.t") >= january
        assert (result.ok, verdict(result, "t")) == (False, (State.REFUSED, "mass-delete"))

    near.sync(allow_mass_delete=True)
    assert_equal(near)


def test_a_retry_does_not_get_a_mass_deletion_of_tables_through(near):
    for name in "ab":
        table(near, f"{{src}}.{name}")
    near.sync()
    sql(near, "DROP TABLE `{src}.a`", "DROP TABLE `{src}.b`")
    for name in "xyz":
        table(near, f"{{src}}.{name}")

    assert_held(near, "a", "mass-delete")

    near.sync(allow_mass_delete=True)
    assert_equal(near)


def test_a_retry_does_not_get_a_shrink_through(near):
    days(near, "{src}.t", month(1, 4))
    near.sync()
    sql(near, "DELETE `{src}.t` WHERE id > 1")
    near.load("{src}.t", month(2, 20))

    assert_held(near, "t", "shrink", max_shrink=50)


def large(site, rows=10_000):
    """Sync `t`, and two neighbours, with which emptying it is no mass deletion."""
    table(site, "{src}.t", range(rows))
    for name in "ab":
        table(site, f"{{src}}.{name}")
    site.sync()


ACCIDENTS = [
    "DELETE `{src}.t` WHERE id > 0",
    "TRUNCATE TABLE `{src}.t`",
    "CREATE OR REPLACE TABLE `{src}.t` AS SELECT 1 AS id",
    "CREATE OR REPLACE TABLE `{src}.t` AS SELECT 'retyped' AS id",
]


@pytest.mark.parametrize("accident", ACCIDENTS)
def test_a_table_that_would_lose_nearly_all_its_rows_is_held(near, accident):
    large(near)
    sql(near, accident, "INSERT `{src}.a` VALUES (2)")

    assert_held(near, "t", "shrink")

    assert ids(near, "{dst}.a") == [1, 2]


@pytest.mark.parametrize(
    ("before", "after", "is_held"), [(100, 9, True), (100, 10, False), (99, 1, False)]
)
def test_the_default_holds_a_loss_of_over_90_percent_of_100_rows(near, before, after, is_held):
    large(near, before)
    sql(near, f"DELETE `{{src}}.t` WHERE id >= {after}")

    result = near.try_sync()

    assert len(ids(near, "{dst}.t")) == (before if is_held else after)
    assert result.ok != is_held


@pytest.mark.parametrize(
    ("options", "is_held"),
    [
        ({"allow_shrink": ["^t$"]}, False),
        ({"allow_shrink": ["^a$"]}, True),
        ({"allow_mass_delete": True}, False),
        ({"allow_overwrite": True}, True),
        ({"max_shrink": 99}, False),
        ({"max_shrink": 94}, True),
        ({"max_shrink": 94, "allow_mass_delete": True}, True),
    ],
    ids=str,
)
def test_the_options_that_let_a_table_shrink(near, options, is_held):
    large(near, 100)
    sql(near, "DELETE `{src}.t` WHERE id >= 5")

    result = near.try_sync(**options)

    assert len(ids(near, "{dst}.t")) == (100 if is_held else 5)
    assert result.ok != is_held


def test_an_ordinary_drop_is_no_shrink(near):
    large(near, 100)
    sql(near, "DROP TABLE `{src}.t`")

    near.sync()

    assert_equal(near)


def test_a_changed_rule_is_no_shrink(near):
    large(near, 200)

    near.sync(rules=[{"tables": "^t$", "where": "id < 100"}])
    near.sync(rules=[{"tables": "^t$", "where": "id < 2"}])

    assert ids(near, "{dst}.t") == [0, 1]


def test_routine_pruning_is_no_shrink(near):
    days(near, "{src}.t", daily_rows(1) * 200 + daily_rows(3)[1:])
    window = {"days_before_latest_day": 1, "prune_outside_window": True}

    near.sync(latest_date="2024-01-02", **window)
    near.sync(latest_date="2024-01-03", **window)

    assert ids(near, "{dst}.t") == [2, 3]


@pytest.mark.parametrize("views", ["abc", "ab"])
def test_tables_that_become_views_are_deletions(near, views):
    for name in "abc":
        table(near, f"{{src}}.{name}")
    near.sync()
    for name in views:
        sql(near, f"DROP TABLE `{{src}}.{name}`", f"CREATE VIEW `{{src}}.{name}` AS SELECT 1 AS id")

    assert_held(near, "a", "mass-delete")

    near.sync(allow_mass_delete=True)
    assert_equal(near)


def test_one_table_that_becomes_a_view_counts_against_max_delete(near):
    shop(near)
    sql(near, "DROP TABLE `{src}.plain`", "CREATE VIEW `{src}.plain` AS SELECT 1 AS id")

    assert_held(near, "plain", "mass-delete", max_delete=0)

    near.sync()
    assert_equal(near)


@pytest.mark.parametrize("name", ["plain", "v"])
def test_a_past_instant_drops_nothing_that_may_have_existed_then(near, sandbox, clock, name):
    shop(near)
    clock.sleep(3600)
    instant = datetime.fromtimestamp(clock.now(), UTC)
    clock.sleep(3600)
    near.bq.delete_table(f"{near.src}.{name}")

    near.try_sync(as_of=instant)
    assert name in contents(near, "{dst}")

    near.sync(as_of="now")
    assert_equal(near)


# Killed runs


@pytest.mark.parametrize("options", [{"max_delete": 0}, {}], ids=str)
@pytest.mark.parametrize("schema", ["id:INT64", "id:STRING"])
def test_a_table_made_by_hand_during_a_killed_swap_is_held(near, schema, options):
    shop(near)
    recreate(near, "{src}.plain", "id:STRING", [{"id": "a"}])
    assert kill(near, Fault("kill_after", "tables.delete", f"{near.dst}.plain"))
    near.table("{dst}.plain", schema, [{"id": "7"}, {"id": "8"}])

    assert_held(near, "plain", None, **options)


@pytest.mark.parametrize("name", ["days", "plain"])
def test_an_edit_after_a_killed_runs_write_is_held(near, sandbox, clock, name):
    shop(near)
    sql(near, f"UPDATE `{{src}}.{name}` SET id = 5 WHERE id = 2")

    def die_once_written(_event):
        if 5 in ids(near, f"{{dst}}.{name}"):
            sandbox.inject(Fault("kill"))

    sandbox.after_job.append(die_once_written)
    with suppress(BqsyncError):
        near.try_sync()
    sandbox.after_job.clear()
    sandbox.clear_faults()
    clock.sleep(3600)
    assert 5 in ids(near, f"{{dst}}.{name}")
    sql(near, f"UPDATE `{{dst}}.{name}` SET id = 9 WHERE id = 5")

    assert_held(near, name, "edited")


# Ordinary nights

NIGHTS = [
    (
        "UPDATE `{src}.days` SET id = id + 10 WHERE day = '2024-01-02'",
        f"INSERT `{{src}}.days` VALUES ({n}, '2024-01-0{n}')",
        f"CREATE OR REPLACE TABLE `{{src}}.plain` AS SELECT {n} AS id",
        f"CREATE OR REPLACE TABLE `{{src}}.new` AS SELECT {n} AS id",
        f"CREATE OR REPLACE VIEW `{{src}}.v` AS SELECT {n} AS n",
        f"CREATE OR REPLACE FUNCTION `{{src}}.f`() AS ({n})",
    )
    for n in (5, 6)
]


def assert_not_held(site, **options):
    """The source changes again, so that no copy can be excused by being equal to it."""
    sql(site, *NIGHTS[1])
    site.sync(**options)
    assert_equal(site)
    site.sync(**options)
    assert site.sandbox.writes == []


@pytest.mark.parametrize(
    ("effect", "nth"), sample([(e, n) for e in ("kill", "kill_after") for n in range(1, 31)], 2)
)
def test_a_killed_run_holds_nothing(near, clock, effect, nth):
    shop(near)
    sql(near, *NIGHTS[0])
    kill(near, Fault(effect, mutating=True, nth=nth))
    clock.sleep(DAY)

    assert_not_held(near)


def test_a_dbt_rebuild_holds_nothing(site, clock):
    shop(site)
    for change in ("id", "id + 1"):
        clock.sleep(DAY)
        sql(
            site,
            "CREATE OR REPLACE TABLE `{src}.days` PARTITION BY day AS "
            f"SELECT {change} AS id, day FROM `{{src}}.days`",
        )
        site.sync()
        assert_equal(site)


def test_labels_and_descriptions_set_at_the_destination_hold_nothing(near):
    shop(near)
    for name in ("days", "plain", "v"):
        near.patch(f"{{dst}}.{name}", labels={"managed-by": "terraform"}, description="Ours")

    assert_not_held(near)


def test_an_expired_partition_holds_nothing(near, clock):
    today = datetime.fromtimestamp(clock.now(), UTC).date()
    rows = [{"id": n, "day": str(today - timedelta(n))} for n in (1, 2, *[3] * 200)]
    expiring = BY_DAY | {"expirationMs": str(4 * DAY_MS)}
    near.table("{src}.t", DAYS, rows, timePartitioning=expiring)
    near.sync()
    assert len(ids(near, "{dst}.t")) == 202
    clock.sleep(2 * DAY)
    sql(near, "UPDATE `{src}.t` SET id = 9 WHERE id = 1")

    near.sync()

    assert ids(near, "{dst}.t") == [2, 9]


@pytest.mark.parametrize("moved", ["partitions", "partitions and table"])
def test_a_time_that_moved_with_no_edit_holds_nothing(near, sandbox, clock, moved):
    shop(near)
    clock.sleep(DAY)
    for name in ("days", "plain"):
        stored = sandbox._cloud.warehouse.table(table_named(f"{near.dst}.{name}"))
        now_ms = sandbox._cloud.warehouse.tick() if moved == "partitions" else stored.touch()
        stored.partitions = {
            key: replace(partition, modified_ms=now_ms)
            for key, partition in stored.partitions.items()
        }

    assert_not_held(near)


def test_what_a_script_wrote_is_the_pairs_own(site):
    shop(site)
    sql(site, *NIGHTS[0])
    scripts.run(site, scripts.render(site))

    assert_not_held(site)


def test_what_a_restore_wrote_is_the_pairs_own(near):
    shop(near)
    backups = Backups(near)
    sql(near, *NIGHTS[0])
    near.sync()
    backups.restore()

    assert_not_held(near)


def test_a_table_with_no_room_for_labels_is_the_pairs_own_until_it_is_edited(near):
    table(near, "{src}.t", labels={f"label-{n}": "x" for n in range(64)})
    near.sync()
    sql(near, "UPDATE `{src}.t` SET id = 2 WHERE TRUE")
    near.sync()
    assert ids(near, "{dst}.t") == [2]

    sql(near, "UPDATE `{dst}.t` SET id = 9 WHERE TRUE")

    assert_held(near, "t", "edited")


def test_a_state_dataset_holds_the_ledger_in_place_of_the_destination(near, sandbox):
    near.options["state_dataset"] = near.dataset("new-p", "state", "US")
    shop(near)

    assert_not_held(near)

    assert f"{near.dst}._bqsync_ledger" not in sandbox.tables(near.dst)
    sql(near, EDITS["new row"][1])
    assert_held(near, "plain", "edited")
