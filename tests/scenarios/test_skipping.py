"""The ledger lets a run skip unchanged tables, and must never hide a change."""

import pytest

from bqsync.model.objects import key_of
from bqsync.model.plan import State
from bqsync.read.unchanged import MANY_OBJECTS
from bqsync.sandbox import Fault
from tests.support.protection import set_tag
from tests.support.site import outcome
from tests.support.skipping import (
    EDIT,
    EVERYTHING,
    ROWS,
    SCHEMA,
    assert_held,
    assert_nothing_read_or_written,
    fill,
    read_in_full,
    run,
)
from tests.support.tables import encrypted, kms_key, resource, tag, tags_of

MIB = 2**20
POLICY = (
    "CREATE ROW ACCESS POLICY everyone ON `{side}.plain` "
    "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
)


@pytest.fixture
def shop(near, monkeypatch):
    return fill(near, monkeypatch)


@pytest.fixture
def synced(shop):
    shop.sync()
    return shop


def columns(table):
    return [field["name"] for field in table["schema"]["fields"]]


def after_the_copy(site, change):
    """Make a change after the rows of `plain` have landed, and before the run ends."""

    def hook(job):
        if (
            job["configuration"].get("copy", {}).get("destinationTable", {}).get("tableId")
            == "plain"
        ):
            site.sandbox.after_job.remove(hook)
            change()

    site.sandbox.after_job.append(hook)


def just_before_the_results(site, change):
    def hook(call):
        if "PARTITIONS" in call.body.get("query", "") and site.sandbox.usage.jobs["copy"]:
            site.sandbox.before_call.remove(hook)
            change()

    site.sandbox.before_call.append(hook)


def test_a_run_with_no_changes_reads_no_table_and_bills_two_metadata_queries(synced, sandbox):
    result = assert_nothing_read_or_written(synced)
    assert [o.state for o in result.outcomes] == [State.UNCHANGED] * 4
    assert sandbox.usage.table_bytes_scanned == 0
    assert result.cost.bytes_billed == sandbox.usage.bytes_billed == 2 * 10 * MIB


def test_the_cost_of_a_first_copy_includes_its_metadata_queries(shop, sandbox):
    assert shop.sync().cost.bytes_billed == sandbox.usage.bytes_billed >= 2 * 10 * MIB


def test_calls_do_not_grow_with_the_tables(far, sandbox):
    calls = []
    for numbers in (range(MANY_OBJECTS), range(MANY_OBJECTS, 30)):
        for number in numbers:
            sandbox.create_table(f"{far.src}.t{number}", SCHEMA, ROWS if number % 9 == 0 else ())
        far.sync()
        assert_nothing_read_or_written(far)
        calls.append(len(sandbox.calls))
    assert calls[0] == calls[1] < MANY_OBJECTS


def test_a_small_dataset_is_read_in_full(near, sandbox):
    sandbox.create_table(f"{near.src}.plain", SCHEMA, ROWS)
    near.sync()
    assert_nothing_read_or_written(near, but={"plain"})


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
@pytest.mark.parametrize(
    ("name", "sql"),
    [
        ("plain", EDIT),
        ("daily", "DELETE FROM `{side}.daily` WHERE day = '2024-01-01'"),
        ("plain", "ALTER TABLE `{side}.plain` ADD COLUMN note STRING"),
        ("plain", "ALTER TABLE `{side}.plain` SET OPTIONS (description = 'New')"),
        ("totals", "CREATE OR REPLACE VIEW `{side}.totals` AS SELECT 1 AS ids"),
    ],
    ids=["update", "delete", "schema", "description", "view"],
)
def test_a_change_on_either_side_is_noticed(synced, sandbox, side, name, sql):
    run(synced, sql, side)
    is_edit = side == "{dst}" and "description" not in sql and "DELETE" not in sql
    if is_edit:
        assert_held(synced, name)
    result = synced.sync(allow_overwrite=is_edit)
    assert outcome(result, name).state.is_change
    assert read_in_full(synced) == {name}
    source, destination = (
        sandbox.table(f"{dataset}.{name}") for dataset in (synced.src, synced.dst)
    )
    assert columns(destination) == columns(source)
    assert destination.get("description") == source.get("description")
    if name == "totals":
        assert (
            destination["view"]["query"].replace(synced.dst, synced.src) == source["view"]["query"]
        )
    else:
        synced.assert_same_rows(name)
    assert_nothing_read_or_written(synced)


def test_a_row_policy_is_followed_from_its_creation_to_its_removal(synced, sandbox):
    run(synced, POLICY)
    synced.sync()
    assert len(sandbox.row_policies(f"{synced.dst}.plain")) == 1
    assert_nothing_read_or_written(synced, but={"plain"})

    run(synced, "DROP ALL ROW ACCESS POLICIES ON `{dst}.plain`")
    synced.sync()
    assert len(sandbox.row_policies(f"{synced.dst}.plain")) == 1

    run(synced, "DROP ALL ROW ACCESS POLICIES ON `{src}.plain`")
    assert "keeps row policies" in outcome(synced.sync(), "plain").warnings[0]


def test_a_row_policy_added_at_the_destination_is_reported(synced):
    run(synced, POLICY, "{dst}")
    assert "keeps row policies" in outcome(synced.sync(), "plain").warnings[0]


def test_an_older_table_renamed_into_place_at_the_source_is_copied(shop, sandbox):
    shop.options["table_or_views_to_exclude"] = ["spare"]
    sandbox.create_table(f"{shop.src}.spare", SCHEMA, [{"id": 8}, {"id": 9}])
    sandbox.create_table(f"{shop.src}.newest", SCHEMA)
    shop.sync()
    run(shop, "DROP TABLE `{src}.plain`; ALTER TABLE `{src}.spare` RENAME TO plain")
    shop.sync()
    shop.assert_same_rows("plain")


def test_an_earlier_copy_renamed_back_into_place_is_noticed(shop):
    shop.options["table_or_views_to_exclude"] = ["spare"]
    shop.sync()
    run(shop, "ALTER TABLE `{dst}.plain` RENAME TO spare")
    run(shop, EDIT)
    shop.sync()
    run(shop, "DROP TABLE `{dst}.plain`; ALTER TABLE `{dst}.spare` RENAME TO plain")
    assert_held(shop, "plain")
    shop.sync(allow_overwrite=True)
    shop.assert_same_rows("plain")


def test_tables_that_come_and_go_leave_the_rest_unread(synced, sandbox):
    run(synced, "DROP TABLE `{src}.plain`")
    sandbox.create_table(f"{synced.src}.fresh", SCHEMA, ROWS)
    synced.sync()
    # The dropped table is looked for once more, just before its copy is deleted.
    assert read_in_full(synced) == {"fresh", "plain"}
    assert synced.names("{dst}") == synced.names("{src}")
    assert_nothing_read_or_written(synced)


def test_the_destinations_own_tables_may_change_freely(shop, sandbox):
    shop.options["remove_deleted_tables"] = False
    sandbox.create_table(f"{shop.dst}.notes", SCHEMA, ROWS)
    shop.sync()
    sandbox.append_rows(f"{shop.dst}.notes", ROWS)
    assert_nothing_read_or_written(shop)


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
@pytest.mark.parametrize("when", [after_the_copy, just_before_the_results])
def test_an_edit_during_the_run_is_found_by_the_next(shop, side, when):
    when(shop, lambda: run(shop, EDIT, side))
    shop.sync()
    assert shop.rows("{src}.plain") != shop.rows("{dst}.plain")
    if side == "{dst}":
        assert_held(shop, "plain")
    shop.sync(allow_overwrite=side == "{dst}")
    assert read_in_full(shop) == {"plain"}
    shop.assert_same_rows("plain")
    assert_nothing_read_or_written(shop)


def test_an_edit_during_the_run_to_a_table_that_it_did_not_read(synced):
    run(synced, EDIT)
    describe = "ALTER TABLE `{dst}.other` SET OPTIONS (description = 'Mine')"
    just_before_the_results(synced, lambda: run(synced, describe))
    synced.sync()
    assert outcome(synced.sync(), "other").state is State.UPDATED


def test_a_default_run_finds_what_a_shallow_one_passed(synced):
    run(synced, "UPDATE `{src}.daily` SET id = 7 WHERE day = '2024-01-01'")
    synced.sync(check_depth=-1)
    assert_nothing_read_or_written(synced, check_depth=-1)
    assert synced.rows("{src}.daily") != synced.rows("{dst}.daily")
    synced.sync()
    synced.assert_same_rows("daily")
    assert_nothing_read_or_written(synced)


@pytest.mark.parametrize(
    "options",
    [
        {"do_day_partition_deep_check": True},
        {"require_masks": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_deep_check_or_other_settings_read_everything(synced, options):
    synced.sync(**options)
    assert read_in_full(synced) == EVERYTHING


@pytest.mark.parametrize(
    "options",
    [
        {"access": "mirror"},
        {"keep_labels": ["owner"]},
        {"kms_keys": {kms_key("us"): kms_key("us", "b")}},
        {"on_unmapped_tag": "strip"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_option_that_bears_on_no_object_reads_none(synced, options):
    assert_nothing_read_or_written(synced, **options)


def test_a_new_mapping_reaches_the_tables_with_a_tag_or_a_key(shop):
    set_tag(shop, "{src}.plain", "id", tag("us"))
    shop.table("{src}.keyed", SCHEMA, ROWS, **encrypted(kms_key("us")))
    shop.sync()
    shop.sync(policy_tags={tag("us"): tag("us", 2)}, kms_keys={kms_key("us"): kms_key("us", "b")})
    assert read_in_full(shop) == {"plain", "keyed"}
    assert tags_of(shop, "{dst}.plain") == {"id": tag("us", 2)}
    assert key_of(resource(shop, "{dst}.keyed")) == kms_key("us", "b")


def test_mirror_reaches_a_tag_that_only_the_copy_has(synced):
    set_tag(synced, "{dst}.plain", "id", tag("us"))
    synced.sync()
    synced.sync(access="mirror")
    assert (read_in_full(synced), tags_of(synced, "{dst}.plain")) == ({"plain"}, {})


def test_a_label_that_is_no_longer_kept_goes(synced):
    synced.patch("{dst}.plain", labels={"owner": "us"})
    synced.sync(keep_labels=["owner"])
    assert_nothing_read_or_written(synced, keep_labels=["owner"])
    synced.sync()
    assert (read_in_full(synced), synced.get("{dst}.plain").labels) == ({"plain"}, {})


def test_another_ref_reads_the_views_again(synced):
    synced.dataset("old-p", "lookup", "US")
    synced.dataset("new-p", "lookup", "US")
    synced.sync(refs=["old-p.lookup=new-p.lookup"])
    assert read_in_full(synced) == {"totals"}


def test_settings_that_cannot_matter_read_nothing_again(synced):
    assert_nothing_read_or_written(synced, concurrency=3, price_per_tib=1.0, check_depth=-1)


def test_verify_skips_nothing(synced):
    synced.sandbox.reset_usage()
    synced.verify()
    assert read_in_full(synced) == EVERYTHING


def test_a_table_that_failed_is_tried_again(synced, sandbox):
    run(synced, EDIT)
    sandbox.append_rows(f"{synced.src}.other", ROWS)
    sandbox.inject(Fault("job_error", resource="*.plain", job_kind="copy", reason="invalid"))
    assert outcome(synced.try_sync(), "plain").state is State.FAILED
    sandbox.clear_faults()
    synced.sync()
    synced.assert_same_rows()
    assert_nothing_read_or_written(synced)


def test_a_refusal_is_repeated_and_leaves_the_rest_unread(shop, sandbox):
    shop.options["copy_types"] = ["TABLE"]
    sandbox.create_view(f"{shop.dst}.plain", "SELECT 1 AS id")
    for _ in range(2):
        assert outcome(shop.try_sync(), "plain").state is State.REFUSED
    assert read_in_full(shop) == {"plain"}


def test_a_streaming_table_is_reported_until_it_has_caught_up(shop, sandbox):
    assert not shop.bq.insert_rows_json(f"{shop.src}.plain", [{"id": 3}])
    shop.sync()
    assert (
        "behind"
        in outcome(assert_nothing_read_or_written(shop, but={"plain"}), "plain").warnings[0]
    )
    sandbox.flush_streaming_buffer()
    shop.sync()
    shop.assert_same_rows("plain")
    assert_nothing_read_or_written(shop)


def test_rows_streamed_after_a_sync_are_copied_once_stored(synced, sandbox):
    assert not synced.bq.insert_rows_json(f"{synced.src}.plain", [{"id": 3}])
    synced.sync()
    sandbox.flush_streaming_buffer()
    synced.sync()
    synced.assert_same_rows("plain")


def test_a_warning_is_given_on_every_run(shop, sandbox):
    sandbox.create_table(f"{shop.src}._raw", SCHEMA, ROWS)
    sandbox.create_view(f"{shop.src}.every", f"SELECT 1 AS n FROM `{shop.src}._*`")
    shop.sync()

    again = assert_nothing_read_or_written(shop, but={"every"})

    assert "--state-dataset" in outcome(again, "every").warnings[0]


def test_a_new_view_waits_for_the_table_under_an_unchanged_one(shop, sandbox):
    sandbox.create_view(f"{shop.src}.every", f"SELECT * FROM `{shop.src}.plain`")
    shop.sync()
    run(shop, "ALTER TABLE `{src}.plain` ADD COLUMN note STRING")
    sandbox.create_view(f"{shop.src}.notes", f"SELECT note FROM `{shop.src}.every`")
    steps = {step.id: step for step in shop.sync().plan.steps}
    (create,) = (step for step in steps.values() if str(step.subject).endswith(".notes"))
    # The dataset's step records the intent.
    needed = {str(steps[need].subject.name) for need in create.needs}
    assert needed == {shop.dst, f"{shop.dst}.plain"}


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
def test_without_access_to_the_times_everything_is_read(synced, sandbox, side):
    def refuse(call):
        if f"{synced.name(side)}.__TABLES__" in call.body.get("query", "").replace("`", ""):
            sandbox.inject(Fault("error", method="jobs.query", reason="accessDenied", times=1))

    sandbox.before_call.append(refuse)
    run(synced, EDIT)
    synced.sync()
    synced.assert_same_rows("plain")
    assert_nothing_read_or_written(synced, but=EVERYTHING)
