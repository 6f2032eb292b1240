"""What lives around the tables: schedules, files, indexes, snapshots and dataset settings."""

import os
from contextlib import suppress

import pytest
from google.cloud import bigquery

import bqsync
from bqsync import State, UsageError, Verdict
from bqsync.sandbox import Fault
from tests.support.estate import (
    ICEBERG,
    TEMPLATE,
    edit_schedule,
    indexes,
    schedule,
    schedules,
    seed_estate,
    transfers,
)
from tests.support.site import outcome

SCHEDULES = {"copy_types": ["TABLE", "SCHEDULEDQUERY"]}
SNAPSHOTS = {"copy_types": ["TABLE", "SNAPSHOT"]}
NOTES = "id:INT64,text:STRING"


def describe(site, side, **changes):
    site.bq.update_dataset(
        bigquery.Dataset.from_api_repr(site.sandbox.dataset(site.name(side)) | changes), [*changes]
    )


def test_one_of_each_kind_crosses_locations(far):
    seed_estate(far)

    result = far.sync()

    assert {o.state for o in result.outcomes} == {State.CREATED}
    assert far.names("{dst}") == far.names("{src}")
    assert far.get("{dst}.year_end").table_type == "SNAPSHOT"
    assert far.get("{dst}.year_end").expires is None
    assert far.rows("{dst}.year_end") == far.rows("{src}.year_end")
    assert far.sandbox.rows(far.name("{dst}.ice")) == [{"id": 1}, {"id": 2}]
    assert "biglakeConfiguration" not in far.sandbox.table(far.name("{dst}.ice"))
    assert far.get("{dst}.raw").external_data_configuration.source_uris == [
        "gs://new-lake/raw/*.csv"
    ]
    remote = far.bq.get_routine(far.name("{dst}.score")).remote_function_options
    assert remote.connection == "projects/new-p/locations/eu/connections/c"
    assert indexes(far) == {"words": f"CREATE SEARCH INDEX `words` ON `{far.dst}.notes`(text)"}
    (copy,) = schedules(far)
    assert (copy["disabled"], copy["schedule"]) == (True, "every 24 hours")
    assert "scheduleOptions" not in copy
    assert copy["destinationDatasetId"] == "sales_eu"
    assert copy["params"]["destination_table_name_template"] == TEMPLATE
    assert f"`{far.dst}.orders` WHERE day = @run_date" in copy["params"]["query"]
    # The second run records the Iceberg table's fingerprint.
    assert {o.state for o in far.sync().outcomes} == {State.UNCHANGED}
    far.assert_converged()
    proof = far.verify()
    assert [(o.source, o.reasons) for o in proof.objects if o.verdict is not Verdict.EQUAL] == []
    assert (len(proof.objects), proof.out_of_scope) == (11, ())


def test_what_is_left_behind_is_named_with_its_option(far):
    plain = dict(far.options)
    seed_estate(far)
    far.options = plain
    far.sql("CREATE PROPERTY GRAPH `{src}.web` NODE TABLES (`{src}.notes`)")

    result = far.sync()

    ways = {"ice": "ICEBERG", "year_end": "SNAPSHOT", "raw": "--uri gs://us-lake="}
    ways |= {"score": "--connection old-p.us.c=", "web": "property graphs are not synced"}
    for name, way in ways.items():
        assert outcome(result, name).state is State.SKIPPED
        assert way in outcome(result, name).reason
    assert not [call for call in far.sandbox.calls if call.method.startswith("transferConfigs")]


def test_a_later_sync_updates_a_schedule_but_never_starts_stops_or_drops_an_enabled_one(near):
    near.options |= SCHEDULES
    near.table("{src}.t", NOTES)
    old = schedule(near, "v1.2 `purge`", "DELETE FROM sales.t WHERE id = 1")
    schedule(near, "unrelated", "SELECT 1")
    near.sync()
    edit_schedule(near, schedules(near)[0], disabled=False)
    edit_schedule(near, old, params={"query": "DELETE FROM sales.t WHERE id = 2"})
    edit_schedule(near, old, disabled=True, scheduleOptions={"disableAutoScheduling": True})

    assert near.verify().verdict is Verdict.DIFFERENT
    near.assert_synced()
    (copy,) = schedules(near)
    assert "sales_eu" in copy["params"]["query"] and "id = 2" in copy["params"]["query"]
    assert not copy.keys() & {"disabled", "scheduleOptions"}

    transfers(near, "DELETE", old["name"])
    near.sync()
    assert schedules(near) == [copy]
    edit_schedule(near, copy, disabled=True)
    near.sync()
    assert schedules(near) == []


def test_a_lost_reply_makes_no_second_schedule(near, sandbox):
    schedule(near, "nightly", "SELECT * FROM sales.t")
    sandbox.inject(Fault(method="transferConfigs.create", effect="lost_reply", status=503, nth=1))

    near.sync(**SCHEDULES)

    assert [copy["disabled"] for copy in schedules(near)] == [True]


@pytest.mark.parametrize(
    ("sql", "fields"),
    [
        ("INSERT INTO other.t SELECT * FROM sales.t", {}),
        ("SELECT * FROM sales.t", {"destinationDatasetId": "other"}),
        ("EXECUTE IMMEDIATE 'DELETE FROM sales.t WHERE TRUE'; SELECT * FROM sales.t", {}),
    ],
)
def test_a_schedule_that_would_write_to_the_source_side_is_refused(near, sql, fields):
    near.dataset("old-p", "other", "US")
    schedule(near, "risky", sql, **fields)

    assert outcome(near.try_sync(**SCHEDULES), "risky").code == "unsafe-routine"
    assert schedules(near) == []


@pytest.mark.parametrize("sql", ["SELECT 2 FROM sales_eu.t", "SELECT 2"])
def test_an_edited_schedule_is_neither_overwritten_nor_duplicated(near, sql):
    schedule(near, "nightly", "SELECT 1 FROM sales.t")
    near.sync(**SCHEDULES)
    edited = edit_schedule(near, schedules(near)[0], params={"query": sql})

    for _ in range(2):
        assert not near.try_sync(**SCHEDULES).ok
    assert schedules(near) == [edited]


def test_schedules_with_one_name_are_refused(near):
    for number in (1, 2):
        schedule(near, "twin", f"SELECT {number} FROM sales.t")

    assert outcome(near.try_sync(**SCHEDULES), "twin").code == "name-taken"
    assert schedules(near) == []


def test_indexes_come_back_after_a_swap_and_follow_their_source(near):
    near.options["clone"] = True
    for name in ("t", "own"):
        near.table(f"{{src}}.{name}", NOTES, [{"id": 1}])
    near.sql("CREATE SEARCH INDEX words ON `{src}.t`(text)")
    near.sync()
    near.sql("CREATE SEARCH INDEX mine ON `{dst}.own`(ALL COLUMNS)")
    before = indexes(near)
    for name in ("t", "own"):
        near.load(f"{{src}}.{name}", [{"id": 2}])

    assert outcome(near.assert_synced(), "t").state is State.REPLACED
    assert indexes(near) == before and len(before) == 2

    near.sql(
        "DROP SEARCH INDEX words ON `{src}.t`; CREATE SEARCH INDEX w ON `{src}.t`(ALL COLUMNS)"
    )
    near.sync()
    assert sorted(indexes(near)) == ["mine", "w"]
    near.sql("DROP SEARCH INDEX w ON `{src}.t`")
    near.sync()
    assert sorted(indexes(near)) == ["mine"]


def test_an_index_that_the_caller_may_not_create_is_skipped_until_it_may(near, sandbox):
    near.table("{src}.t", NOTES, [{"id": 1}])
    near.sql("CREATE SEARCH INDEX words ON `{src}.t`(text)")
    sandbox.deny("bigquery.tables.createIndex", near.dst)

    skipped = outcome(near.sync(), "t:search")

    assert skipped.state is State.SKIPPED and "createIndex" in skipped.reason
    sandbox.allow_all()
    near.sync()
    assert [*indexes(near)] == ["words"]


def test_a_table_is_copied_although_its_indexes_cannot_be_listed(near, sandbox):
    near.table("{src}.t", NOTES, [{"id": 1}])

    def deny_listing(call):
        if "SEARCH_INDEXES" in call.body.get("query", ""):
            sandbox.inject(Fault("error", "jobs.query", reason="accessDenied", times=1))

    sandbox.before_call.append(deny_listing)
    result = near.assert_synced()

    assert [w for w in result.warnings if "the indexes of" in w and near.src in w]


def test_a_snapshot_follows_its_source_and_someone_elses_stays(near):
    near.options |= SNAPSHOTS
    near.table("{src}.t", NOTES, [{"id": 1}])
    near.table("{dst}.mine", NOTES, [{"id": 9}])
    for name, base in (("{src}.s", "{src}.t"), ("{src}.x", "{src}.t"), ("{dst}.x", "{dst}.mine")):
        near.sql(f"CREATE SNAPSHOT TABLE `{name}` CLONE `{base}`")
    assert outcome(near.try_sync(), "x").state is State.REFUSED
    near.sql("UPDATE `{src}.t` SET id = 2 WHERE TRUE; DROP SNAPSHOT TABLE `{src}.s`")
    near.sql("CREATE SNAPSHOT TABLE `{src}.s` CLONE `{src}.t`; DROP SNAPSHOT TABLE `{src}.x`")

    assert outcome(near.sync(), "s").state is State.REPLACED
    assert near.rows("{dst}.s") == near.rows("{src}.t")
    assert near.rows("{dst}.x") == near.rows("{dst}.mine")
    near.assert_converged()


def test_a_run_with_rules_copies_no_snapshot(near):
    near.table("{src}.t", NOTES, [{"id": 1, "text": "secret"}])
    near.sql("CREATE SNAPSHOT TABLE `{src}.s` CLONE `{src}.t`")

    result = near.try_sync(**SNAPSHOTS, rules=[{"tables": "t", "where": "id = 2"}])

    assert outcome(result, "s").code == "unmasked"
    assert near.names("{dst}") == ["t"]


def test_an_iceberg_table_is_compared_by_its_rows(near):
    near.options["copy_types"] = ["TABLE", "ICEBERG"]
    near.table("{src}.ice", "id:INT64", biglakeConfiguration=ICEBERG)
    near.sql("INSERT INTO `{src}.ice` VALUES (1)")
    near.sync()
    near.sql("UPDATE `{src}.ice` SET id = 2 WHERE TRUE")

    assert near.verify().verdict is Verdict.DIFFERENT
    near.sync()
    assert near.sandbox.rows(near.name("{dst}.ice")) == [{"id": 2}]
    back = bqsync.sync(near.spec(pairs=[f"{near.dst}={near.src}"]))
    assert back.ok and outcome(back, "ice").state is State.SKIPPED


def test_status_calls_an_iceberg_table_behind_only_when_it_shows_a_change(near, clock):
    near.options["copy_types"] = ["TABLE", "ICEBERG"]
    near.table("{src}.ice", "id:INT64", biglakeConfiguration=ICEBERG)
    near.sql("INSERT INTO `{src}.ice` VALUES (1)")

    def next_day():
        clock.sleep(86_400)
        status = bqsync.status(near.spec(max_lag="1h"))
        (ice,) = (each for each in status.objects if each.subject.kind == "table")
        assert status.ok and ("cannot rule one out" in ice.reason) is (ice.state == "skipped")
        return ice.state, status.is_late

    near.sync()
    assert next_day() == ("skipped", False)
    # The second update changes only the table's time.
    for _ in range(2):
        near.sql("UPDATE `{src}.ice` SET id = 2 WHERE TRUE")
        assert next_day() == ("behind", True)
        near.sync()
        assert next_day() == ("skipped", False)
    near.sql("UPDATE `{dst}.ice` SET id = 3 WHERE TRUE")
    assert next_day()[0] == "edited"


def test_verify_reports_the_settings_of_a_dataset_that_a_sync_would_change(near):
    near.options["keep_labels"] = ["^env$"]
    near.table("{src}.t", NOTES)
    near.sync()

    def reasons():
        return [reason for each in near.verify().objects for reason in each.reasons]

    describe(near, "{dst}", friendlyName="Ours", labels={"env": "dr"})
    assert reasons() == []
    describe(near, "{src}", description="Sales", labels={"a": "b"}, defaultCollation="und:ci")
    assert reasons() == ["the dataset's default collation, description, labels changed"]
    near.sync()
    assert reasons() == []
    describe(near, "{src}", description=None)
    assert near.verify().verdict is Verdict.DIFFERENT
    bqsync.detach(near.spec())
    assert reasons() == []


def test_a_datasets_settings_follow_its_source_and_expire_nothing(near, sandbox):
    near.options["keep_labels"] = ["^env$"]
    by_day = {"timePartitioning": {"type": "DAY", "field": "day"}}
    for name in ("t", "later"):
        near.table(f"{{src}}.{name}", "day:DATE", [{"day": "2020-01-01"}], **by_day)
    expiries = {"defaultTableExpirationMs": "7200000", "defaultPartitionExpirationMs": "7200000"}
    describe(near, "{src}", description="Sales", labels={"env": "prod", "team": "a"}, **expiries)
    describe(near, "{dst}", friendlyName="Ours", labels={"env": "dr", "old": "x"})

    near.sync(table_or_views_to_exclude=["later"])
    near.assert_synced()

    copy = sandbox.dataset(near.dst)
    assert copy["labels"] == {"env": "dr", "team": "a"}
    assert (expiries | {"description": "Sales"}).items() <= copy.items()
    for name in ("t", "later", "_bqsync_ledger"):
        assert near.get(f"{{dst}}.{name}").expires is None
    describe(near, "{src}", description=None, defaultTableExpirationMs=None)
    near.assert_synced()
    left = sandbox.dataset(near.dst).keys() & {"description", "friendlyName", *expiries}
    assert left == {"friendlyName", "defaultPartitionExpirationMs"}


def test_a_caller_who_may_not_describe_the_dataset_still_syncs(near, sandbox):
    near.table("{src}.t", NOTES, [{"id": 1}])
    describe(near, "{src}", description="Sales")
    sandbox.deny("bigquery.datasets.update", near.dst)

    assert "description could not be updated" in outcome(near.sync(), "sales_eu").reason
    near.assert_same_rows()


def test_doctor_gives_the_command_that_copies_missing_files(far):
    seed_estate(far)
    far.gcs.bucket("new-lake").blob("raw/1.csv").delete()

    fixes = [problem.fix for problem in bqsync.doctor(far.spec()).problems]

    assert fixes == ["gcloud storage rsync --recursive gs://us-lake/raw gs://new-lake/raw"]


def test_impact_names_schedules_and_has_the_edges_of_buckets_and_snapshots(far):
    seed_estate(far)

    history = bqsync.HistorySpec(datasets=[far.src], endpoint=far.sandbox.url)
    impact = bqsync.impact(history, pairs=far.options["pairs"])

    assert [b.name.name for b in impact.blockers if b.kind == "scheduled query"] == ["Daily totals"]
    edges = {(str(edge.source), edge.target.name) for edge in impact.lineage.edges}
    assert {("gs://us-lake", "raw"), (f"{far.src}.orders", "year_end")} <= edges


@pytest.mark.parametrize(
    "options", [{"uris": {"lake": "gs://b"}}, {"connections": {"us.c": "p.eu.c"}}]
)
def test_a_bad_mapping_is_a_usage_error(near, options):
    with pytest.raises(UsageError, match=r"is not (a connection|the start of a URI)"):
        near.sync(**options)


@pytest.mark.parametrize("nth", range(1, 23) if os.environ.get("ALL_FAULTS") else [9])
def test_a_run_that_is_killed_at_any_write_converges(near, sandbox, nth):
    near.options["copy_types"] = ["TABLE", "SNAPSHOT", "SCHEDULEDQUERY"]
    near.table("{src}.t", NOTES, [{"id": 1}])
    near.sql("CREATE SEARCH INDEX words ON `{src}.t`(text)")
    near.sql("CREATE SNAPSHOT TABLE `{src}.s` CLONE `{src}.t`")
    schedule(near, "nightly", "SELECT * FROM sales.t")
    describe(near, "{src}", description="Sales")
    sandbox.inject(Fault("kill_after", mutating=True, nth=nth))
    with suppress(bqsync.BqsyncError):
        near.try_sync()
    sandbox.clear_faults()

    near.sync()

    assert near.rows("{dst}.s") == near.rows("{src}.s") and near.get("{dst}.s").expires is None
    assert [*indexes(near)] == ["words"]
    assert [(c["disabled"], c.get("scheduleOptions")) for c in schedules(near)] == [(True, None)]
    assert sandbox.dataset(near.dst)["description"] == "Sales"
    near.assert_converged()
