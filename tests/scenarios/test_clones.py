"""`--clone` makes and refreshes tables as clones, as safely as a rebuild, or says why not."""

import pytest

import bqsync
from bqsync import State
from bqsync.sandbox import Fault
from tests.scenarios.test_data_editor import as_editor
from tests.scenarios.test_kills import kill
from tests.support.backups import Backups, contents
from tests.support.changed_source import ChangedSource, days, sample
from tests.support.moving_source import MovingSource, at_call
from tests.support.site import LEDGER, outcome
from tests.support.tables import BY_DAY, encrypted, kms_key, patch_dataset, tag, tagged

SCHEMA = "id:INT64,day:DATE"
EVERYONE = "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"


@pytest.fixture
def ci(near):
    near.options["clone"] = True
    return near


def seed(site, schema=SCHEMA, count=3, **resource):
    rows = days(*range(1, count + 1))
    site.sandbox.create_table(f"{site.src}.t", schema, rows, timePartitioning=BY_DAY, **resource)


def base(site, table="t"):
    """The name of the table of which the copy is a clone, or None."""
    clone = site.sandbox.table(f"{site.dst}.{table}").get("cloneDefinition")
    return clone and clone["baseTableReference"]["tableId"]


def test_a_table_is_made_and_refreshed_without_moving_a_byte(ci, sandbox):
    keys = {"primaryKey": {"columns": ["id"]}}
    seed(ci, labels={"team": "a"}, description="Days.", tableConstraints=keys)
    changes = (
        "SELECT 1",
        "INSERT `{src}.t` VALUES (9, '2024-01-02')",
        "UPDATE `{dst}.t` SET id = 7 WHERE id = 1",
        "ALTER TABLE `{src}.t` ADD COLUMN note STRING; DELETE `{src}.t` WHERE id IN (1, 9)",
        "ALTER TABLE `{src}.t` DROP COLUMN note",
    )
    for change in changes:
        ci.sql(change)

        result = ci.sync(allow_overwrite="{dst}" in change)

        assert (outcome(result, "t").route, base(ci)) == ("zero-copy clone", "t")
        assert (sandbox.usage.bytes_moved, result.cost.bytes_moved) == (0, 0)
        ci.assert_same_rows()
        ci.assert_converged()
    copy = sandbox.table(f"{ci.dst}.t")
    assert (copy["labels"]["team"], copy["description"]) == ("a", "Days.")
    assert copy["tableConstraints"] == keys
    assert not copy.keys() & {"expirationTime", "friendlyName"}
    assert ci.verify().verdict == "equal"


def test_a_refresh_keeps_protection_iam_kept_labels_and_materialized_views(ci, sandbox):
    fields = [{"name": "id", "type": "INT64", **tagged(tag("us"))}, {"name": "day", "type": "DATE"}]
    seed(ci, fields, **encrypted(kms_key("us")))
    ci.sql(f"CREATE ROW ACCESS POLICY everyone ON `{{src}}.t` {EVERYONE}")
    ci.sql("CREATE MATERIALIZED VIEW `{src}.m` AS SELECT day FROM `{src}.t`")
    ci.options["keep_labels"] = ["owner"]
    ci.sync()
    ci.patch("{dst}.t", labels={"owner": "ci"})
    ci.sql("GRANT `roles/bigquery.dataViewer` ON TABLE `{dst}.t` TO 'user:a@example.com'")
    sandbox.append_rows(f"{ci.src}.t", days(4))

    result = ci.assert_synced()

    assert (base(ci), ci.get("{dst}.t").labels["owner"]) == ("t", "ci")
    assert outcome(result, "m").state is State.REPLACED
    assert ci.bq.get_iam_policy(f"{ci.dst}.t").bindings[0]["members"] == {"user:a@example.com"}
    assert ci.verify().verdict == "equal"


@pytest.mark.parametrize(
    ("options", "why"),
    sample(
        [
            ({"rules": [{"tables": "t", "where": "id > 1"}]}, "it has rules"),
            ({"latest_date": "2024-01-02"}, "partitions are to be left out"),
            ({"kms_keys": {kms_key("us"): f"{kms_key('us')}2"}}, "its key"),
            ({"on_unmapped_tag": "strip"}, "its policy tags"),
        ],
        2,
    ),
)
def test_a_table_that_is_to_differ_takes_its_ordinary_route(ci, options, why):
    fields = [{"name": "id", "type": "INT64", **tagged(tag("us"))}, {"name": "day", "type": "DATE"}]
    seed(ci, fields, **encrypted(kms_key("us")))

    route = outcome(ci.sync(**options), "t").route

    assert why in route.partition("; not a clone: ")[2]
    assert (base(ci), ci.verify(**options).verdict) == (None, "equal")


def test_across_locations_rows_travel_as_usual(far):
    seed(far)

    route = outcome(far.assert_synced(clone=True), "t").route

    assert route.endswith("not a clone: the destination is in another location")


def test_the_destinations_own_row_policy_is_not_lost_to_a_clone(ci, sandbox):
    seed(ci)
    ci.sync()
    ci.sql(f"CREATE ROW ACCESS POLICY own ON `{{dst}}.t` {EVERYONE}")
    sandbox.append_rows(f"{ci.src}.t", days(4))

    found = outcome(ci.assert_synced(), "t")

    assert found.route.endswith("not a clone: its row policies are not the source's")
    assert len(found.warnings) == len(sandbox.row_policies(f"{ci.dst}.t")) == 1


def test_a_clone_that_bigquery_refuses_is_copied_for_free_in_the_same_run(ci, sandbox):
    seed(ci)
    sandbox.move_project(ci.destination_project, "elsewhere")

    result = ci.assert_synced()

    found = outcome(result, "t")
    assert (found.state, base(ci)) == (State.CREATED, None)
    assert found.route.startswith("copy job") and found.route.endswith("another organization")
    assert any("is not a clone" in warning for warning in result.warnings)


def test_a_clone_that_lacks_protection_is_not_published(ci, sandbox):
    seed(ci)
    ci.sql(f"CREATE ROW ACCESS POLICY everyone ON `{{src}}.t` {EVERYONE}")

    def strip():
        (clone,) = (name for name in sandbox.tables(ci.dst) if LEDGER not in name)
        sandbox.query(f"DROP ALL ROW ACCESS POLICIES ON `{clone}`", project="new-p")

    def reads_clone(call):
        is_staging = "_bqsync" in call.resource and LEDGER not in call.resource
        return call.method == "tables.get" and is_staging

    at_call(sandbox, reads_clone, strip)

    assert outcome(ci.sync(), "t").route.endswith("its clone did not keep its row policies")
    assert base(ci) is None and sandbox.row_policies(f"{ci.dst}.t")


def test_a_clone_does_not_get_past_the_guards(ci, sandbox):
    seed(ci, count=12)
    ci.sync()
    ci.sql("DELETE `{src}.t` WHERE id > 2")
    sandbox.append_rows(f"{ci.src}.t", days(20))

    assert outcome(ci.try_sync(), "t").code == "mass-delete"
    assert len(sandbox.rows(f"{ci.dst}.t")) == 13


def test_only_tables_unchanged_since_the_instant_are_cloned(ci, sandbox, clock):
    seed(ci)
    sandbox.create_table(f"{ci.src}.still", SCHEMA, days(1))
    clock.sleep(60)
    (now,) = ci.sql("SELECT CURRENT_TIMESTAMP() AS at_")
    clock.sleep(60)
    sandbox.append_rows(f"{ci.src}.t", days(4))

    ci.sync(as_of=now["at_"])

    assert (base(ci), base(ci, "still"), len(sandbox.rows(f"{ci.dst}.t"))) == (None, "still", 3)


def test_a_masked_table_is_not_overwritten_by_a_clone(ci):
    seed(ci)
    ci.sync(rules=[{"tables": "t", "mask": {"id": "null"}, "keep": ["*"]}])

    assert (outcome(ci.try_sync(), "t").code, base(ci)) == ("unmasked", None)
    ci.assert_synced(allow_unmasked=True)
    assert base(ci) == "t"


def test_foreign_keys_point_at_the_copy_and_no_default_expiry_sticks(ci, sandbox):
    patch_dataset(ci, "{dst}", defaultTableExpirationMs="86400000")
    seed(ci, tableConstraints={"primaryKey": {"columns": ["id"]}})
    to_t = "REFERENCES `{src}.t` (id) NOT ENFORCED"
    ci.sql(f"CREATE TABLE `{{src}}.lines` (id INT64, FOREIGN KEY (id) {to_t})")
    for table, rows in (("lines", [{"id": 1}]), ("t", days(4))):
        sandbox.append_rows(f"{ci.src}.{table}", rows)

        ci.assert_synced()

        (key,) = sandbox.table(f"{ci.dst}.lines")["tableConstraints"]["foreignKeys"]
        assert key["referencedTable"]["datasetId"] == "sales_eu"
        assert (base(ci, table), ci.get(f"{{dst}}.{table}").expires) == (table, None)


def test_data_editor_can_clone_and_refresh(ci, sandbox):
    seed(ci)
    as_editor(ci)
    ci.sync()
    sandbox.append_rows(f"{ci.src}.t", days(4))

    assert outcome(ci.assert_synced(), "t").route == "zero-copy clone"


def test_a_refresh_can_be_undone(ci, sandbox):
    seed(ci)
    ci.sync()
    backups, before = Backups(ci), contents(ci)
    sandbox.append_rows(f"{ci.src}.t", days(1))
    ci.sync()

    backups.restore()

    backups.assert_restored(before)


@pytest.mark.parametrize("later", sample([[], [5]], 1))
def test_a_saved_plan_clones_no_more_than_it_showed(ci, sandbox, tmp_path, later):
    seed(ci)
    ci.sync()
    sandbox.append_rows(f"{ci.src}.t", days(4))
    bqsync.plan(ci.spec(), out=tmp_path / "plan.json")
    sandbox.append_rows(f"{ci.src}.t", days(*later))

    result = bqsync.apply(tmp_path / "plan.json", endpoint=sandbox.url)

    assert result.ok and (outcome(result, "t").route == "zero-copy clone") == (not later)
    assert sorted(row["id"] for row in sandbox.rows(f"{ci.dst}.t")) == [1, 2, 3, 4]
    ci.assert_synced()


KILLS = [(effect, nth) for effect in ("kill", "kill_after") for nth in range(1, 41)]


@pytest.mark.parametrize(("effect", "nth"), sample(KILLS, 1))
def test_one_rerun_finishes_what_a_kill_left(ci, sandbox, effect, nth):
    work = ChangedSource(ci)
    sandbox.after_job.append(work.assert_old_or_new)

    kill(ci, Fault(effect, mutating=True, nth=nth))
    work.assert_old_or_new()
    ci.sync()

    assert [base(ci, name) for name in ("orders", "shops")] == ["orders", "shops"]
    work.assert_finished()


MOVES = [
    (work, change, nth)
    for work in ("partitions", "first copy")
    for shift, change in enumerate(MovingSource.CHANGES)
    for nth in range(10 + shift % 3, 40, 3)
]


@pytest.mark.parametrize(("work", "change", "nth"), sample(MOVES, 1))
def test_a_moving_source_leaves_one_whole_state(ci, sandbox, work, change, nth):
    table = MovingSource(ci, work)
    old, planned = table.partitions(table.copy), table.partitions(table.source)
    at_call(sandbox, lambda call: call.number == nth, getattr(table, change))

    ci.try_sync()

    sandbox.before_call.clear()
    held, changed = table.partitions(table.copy), table.partitions(table.source)
    empties = change in ("truncate", "reload_one_day")
    assert held in ([old, planned] if empties and old else [old, planned, changed])
    if ci.try_sync().ok:
        assert table.partitions(table.copy) == changed
        ci.assert_converged()
    else:
        assert empties and table.partitions(table.copy) == held
    assert table.exposures == []
