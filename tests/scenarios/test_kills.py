"""A run is killed at each of its writes in turn. `make faults` tries every one."""

from contextlib import suppress

import pytest

from bqsync import BqsyncError, State
from bqsync.model.plan import EDITED
from bqsync.sandbox import Fault
from tests.support.changed_source import BY_DAY, ChangedSource, days, lease_of, leftovers, sample
from tests.support.changes import copied
from tests.support.identities import Account
from tests.support.site import LEDGER, outcome

# With a latency above the lease's life, a dead run's jobs outlast the wait for its lease.
MOST_WRITES = {0: 56, 75: 78}
KILLS = [
    (effect, nth, latency)
    for latency, most in MOST_WRITES.items()
    for nth in range(1, most + 1)
    for effect in ("kill", "kill_after")
]
# The same for the smaller run of `TwoTables`, by whether it crosses locations.
MOST_SMALL_WRITES = {False: 12, True: 30}
SMALL_KILLS = [
    (crosses, effect, nth)
    for crosses, most in MOST_SMALL_WRITES.items()
    for nth in range(1, most + 1)
    for effect in ("kill", "kill_after")
]


def kill(site, fault, **options):
    site.sandbox.inject(fault)
    with suppress(BqsyncError):
        site.try_sync(**options)
    site.sandbox.clear_faults()
    return fault.hits


def change_account(site):
    """Make the next runs those of an account that can read only its own jobs."""
    account = Account(site.sandbox, "other").grant("storage.admin", "gs://*")
    account.grant("bigquery.dataOwner", site.src, site.dst)
    site.credentials = account.grant("bigquery.jobUser", site.destination_project).credentials


def record_writes(site):
    """Return a list that grows by each of the user's tables or partitions that a job fills."""
    landed = []

    def note(job):
        settings = job["configuration"].get("copy") or job["configuration"].get("load")
        if settings and "errorResult" not in job["status"]:
            landed.append(settings["destinationTable"]["tableId"])
            if landed[-1].startswith("_bqsync"):
                landed.pop()

    site.sandbox.after_job.append(note)
    return landed


@pytest.mark.parametrize("latency", sample(MOST_WRITES, 1))
def test_the_kills_cover_every_write_and_none_leaves_a_mix(far, sandbox, latency):
    work = ChangedSource(far)
    sandbox.job_latency = latency
    sandbox.after_job.append(work.assert_old_or_new)
    sandbox.after_call.append(lambda call: call.mutates and work.assert_old_or_new())

    far.sync()

    assert MOST_WRITES[latency] - 12 <= len(sandbox.writes) <= MOST_WRITES[latency]
    assert sum(call.resource == f"{far.dst}.{LEDGER}" for call in sandbox.writes) >= 2
    work.assert_finished()


@pytest.mark.parametrize(("effect", "nth", "latency"), sample(KILLS, 3))
def test_one_rerun_finishes_what_a_kill_left(far, sandbox, effect, nth, latency):
    work = ChangedSource(far)
    landed = record_writes(far)
    sandbox.job_latency = latency

    kill(far, Fault(effect, mutating=True, nth=nth))
    work.assert_old_or_new()

    sandbox.job_latency = min(latency, 1)
    sandbox.after_job.append(work.assert_old_or_new)
    far.sync()

    sandbox.finish_jobs()
    assert sorted(landed) == sorted(set(landed))
    work.assert_finished()


@pytest.mark.parametrize(("effect", "nth", "latency"), sample(KILLS, 1))
def test_no_object_is_held_when_the_source_moves_on_after_a_kill(
    far, sandbox, effect, nth, latency
):
    ChangedSource(far)
    sandbox.job_latency = latency
    kill(far, Fault(effect, mutating=True, nth=nth))
    sandbox.job_latency = min(latency, 1)
    added = {
        "orders": days(2, 7),
        "salaries": [{"id": 3}],
        "prices": [{"id": "2024-01-02"}],
        "shops": [{"city": "Bonn"}],
    }
    for name, rows in added.items():
        sandbox.append_rows(f"{far.src}.{name}", rows)
    for name in ("recent", "cities"):
        sandbox.query(f"CREATE OR REPLACE VIEW `{far.src}.{name}` AS SELECT 1 AS one")

    far.assert_synced()


@pytest.mark.parametrize(("effect", "nth", "latency"), sample(KILLS, 1))
def test_another_account_finishes_every_kind_of_change(far, sandbox, effect, nth, latency):
    work = ChangedSource(far)
    sandbox.job_latency = latency
    kill(far, Fault(effect, mutating=True, nth=nth))
    sandbox.job_latency = min(latency, 1)
    sandbox.finish_jobs()
    change_account(far)

    far.sync()

    work.assert_finished()


class TwoTables:
    """A synced copy whose source has since changed: days 2 and 7 of `daily`, and all of `plain`."""

    NAMES = ("daily", "plain")

    def __init__(self, site):
        self.site, self.sandbox = site, site.sandbox
        schema = "id:INT64,day:DATE"
        self.sandbox.create_table(
            f"{site.src}.daily", schema, days(*range(1, 7)), timePartitioning=BY_DAY
        )
        self.sandbox.create_table(f"{site.src}.plain", schema, days(2))
        site.sync()
        self.add_rows()

    def add_rows(self):
        for name in self.NAMES:
            self.sandbox.append_rows(f"{self.site.src}.{name}", days(2, 7))

    def kill(self, effect, nth):
        """Kill a run at its nth write. With no `nth`, kill it between its rows and their record."""
        fault = Fault(effect, mutating=True, nth=nth)
        if nth is None:
            fault = Fault(effect, resource=f"*.{LEDGER}", mutating=True, nth=2)
        hits = kill(self.site, fault)
        self.sandbox.finish_jobs()
        if nth is None:
            assert hits
            self.site.assert_same_rows()

    def rows(self):
        return {name: self.site.rows(f"{{dst}}.{name}") for name in self.NAMES}


def small_kills():
    return pytest.mark.parametrize(
        ("crosses", "effect", "nth"), [(False, "kill", None), *sample(SMALL_KILLS, 2)]
    )


@pytest.mark.parametrize("crosses", MOST_SMALL_WRITES)
def test_the_small_kills_cover_every_write(make_site, sandbox, crosses):
    site = TwoTables(make_site(crosses)).site

    site.sync()

    assert MOST_SMALL_WRITES[crosses] - 6 <= len(sandbox.writes) <= MOST_SMALL_WRITES[crosses]
    assert sum(call.resource == f"{site.dst}.{LEDGER}" for call in sandbox.writes) == 2


@small_kills()
def test_what_a_killed_run_wrote_is_replaced_once_the_source_moves_on(
    make_site, crosses, effect, nth
):
    work = TwoTables(make_site(crosses))
    work.kill(effect, nth)
    work.add_rows()

    assert copied(work.site.assert_synced(), "daily") == ["20240102", "20240107"]


@small_kills()
def test_an_edit_to_what_a_killed_run_wrote_is_held(make_site, crosses, effect, nth):
    work = TwoTables(site := make_site(crosses))
    work.kill(effect, nth)
    for name in work.NAMES:
        site.sql(f"UPDATE `{{dst}}.{name}` SET id = -1 WHERE day = '2024-01-02'")
    edited = work.rows()

    for _ in range(2):
        result = site.try_sync()
        assert [outcome(result, name).code for name in work.NAMES] == [EDITED] * 2
        assert work.rows() == edited
    site.assert_synced(allow_overwrite=True)


@small_kills()
def test_an_account_that_cannot_read_the_killed_runs_jobs_finishes_it(
    make_site, crosses, effect, nth
):
    work = TwoTables(make_site(crosses))
    work.kill(effect, nth)
    change_account(work.site)

    work.site.assert_synced()

    work.add_rows()
    work.site.assert_synced()


@pytest.mark.parametrize("side", ["{src}", "{dst}"])
def test_without_the_jobs_rows_that_differ_from_the_source_are_held(near, side):
    work = TwoTables(near)
    work.kill("kill", None)
    near.sql(f"UPDATE `{side}.daily` SET id = -1 WHERE day = '2024-01-02'")
    before = work.rows()
    change_account(near)

    result = near.try_sync()

    assert [outcome(result, name).code for name in work.NAMES] == [EDITED, ""]
    assert work.rows() == before


def test_a_dead_runs_job_is_waited_for_and_not_repeated(far, sandbox):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    landed = record_writes(far)
    sandbox.inject(Fault("slow_job", job_kind="load", seconds=300))
    assert kill(far, Fault("kill", "datasets.patch", nth=2))
    assert leftovers(far)
    assert not landed

    far.assert_synced()

    assert landed == ["shops"]


def retype(site):
    """Make the next run rebuild `prices`."""
    site.sandbox.create_table(f"{site.src}.prices", "id:INT64", [{"id": 1}])
    site.sync()
    site.sandbox.query(site.name("DROP TABLE `{src}.prices`"), project="old-p")
    site.sandbox.create_table(f"{site.src}.prices", "id:DATE", [{"id": "2024-01-01"}])


def test_a_ready_table_goes_into_place_even_if_the_filters_leave_it_out(near, sandbox):
    retype(near)
    assert kill(near, Fault("kill_after", "tables.delete", f"{near.dst}.prices"))
    assert f"{near.dst}.prices" not in sandbox.tables()

    near.sync(table_or_views_to_exclude=["prices"])

    near.assert_same_rows("prices")
    assert leftovers(near) == []


def test_of_two_ready_tables_the_newer_wins(near, sandbox):
    for started in (1700000000, 1600000000):
        name = f"{near.dst}._bqsync_{started}r00000000_{'0' * 16}"
        ready = {"friendlyName": "prices", "labels": {"bqsync-ready": "true"}}
        sandbox.create_table(name, "id:INT64", [{"id": started}], **ready)

    near.sync(table_or_views_to_exclude=["prices"])

    assert sandbox.rows(f"{near.dst}.prices") == [{"id": 1700000000}]
    assert leftovers(near) == []


def refuse_renames(site, times=None):
    def refuse(call):
        if (call.method, call.resource) == ("tables.delete", f"{site.dst}.prices"):
            site.sandbox.inject(fault)

    fault = Fault(
        "job_error",
        "jobs.insert",
        "*._bqsync_[0-9]*",
        job_kind="query",
        reason="invalid",
        times=times,
    )
    site.sandbox.after_call.append(refuse)
    return fault


def refuse_copies(site):
    table = f"{site.dst}.prices"
    site.sandbox.inject(Fault("job_error", resource=table, job_kind="copy", reason="invalid"))


def test_a_table_that_cannot_be_renamed_is_copied_into_place_with_its_grants(near, sandbox):
    retype(near)
    policy = near.bq.get_iam_policy(f"{near.dst}.prices")
    policy.bindings = [{"role": "roles/bigquery.dataViewer", "members": {"user:a@example.com"}}]
    near.bq.set_iam_policy(f"{near.dst}.prices", policy)
    fault = refuse_renames(near)

    near.assert_synced()

    assert fault.hits == 1
    assert near.bq.get_iam_policy(f"{near.dst}.prices").bindings == policy.bindings


def test_a_swap_that_fails_once_is_finished_in_the_same_run(near, sandbox):
    retype(near)
    fault = refuse_renames(near, times=1)
    refuse_copies(near)

    result = near.assert_synced()

    assert fault.hits == 1
    assert outcome(result, "prices").state is State.REPLACED


@pytest.mark.parametrize("protected", [False, True])
def test_a_swap_that_keeps_failing_says_where_the_rows_are(near, sandbox, protected):
    retype(near)
    if protected:
        near.sql(
            "CREATE ROW ACCESS POLICY everyone ON `{src}.prices` "
            "GRANT TO ('allAuthenticatedUsers') FILTER USING (TRUE)"
        )
    else:
        refuse_copies(near)
    fault = refuse_renames(near)

    result = near.try_sync()

    (ready,) = leftovers(near)
    assert (result.ok, fault.hits) == (False, 2)
    assert f"its rows are safe in {ready}" in outcome(result, "prices").reason
    sandbox.clear_faults()
    near.assert_synced()


def test_only_what_bqsync_made_for_this_destination_is_cleaned_up(far, sandbox):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    assert kill(far, Fault("kill", "jobs.insert", job_kind="load"))
    others = [f"bqsync/{'0' * 12}/1600000000r00000000/part", "bqsync/notes.txt", "report.csv"]
    for name in others:
        far.gcs.bucket("eu-stage").blob(name).upload_from_string("mine")
    sandbox.create_table(f"{far.dst}._bqsync_notes", "id:INT64")

    far.sync(remove_deleted_tables=False)

    assert sorted(leftovers(far)) == [*others[:2], f"{far.dst}._bqsync_notes", others[2]]
    assert lease_of(far) is None


@pytest.mark.parametrize("method", ["tables.delete", "tables.insert"])
def test_a_replaced_view_keeps_its_iam_through_a_kill(near, sandbox, method):
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sql("CREATE MATERIALIZED VIEW `{src}.v` AS SELECT COUNT(*) AS n FROM `{src}.t`")
    near.sync()
    policy = near.bq.get_iam_policy(f"{near.dst}.v")
    policy["roles/bigquery.dataViewer"] = {"user:ann@example.com"}
    near.bq.set_iam_policy(f"{near.dst}.v", policy)
    near.sql("DROP MATERIALIZED VIEW `{src}.v`")
    near.sql("CREATE MATERIALIZED VIEW `{src}.v` AS SELECT SUM(id) AS n FROM `{src}.t`")
    assert kill(near, Fault("kill_after", method, f"{near.dst}.v"))

    near.assert_synced()

    viewers = near.bq.get_iam_policy(f"{near.dst}.v")["roles/bigquery.dataViewer"]
    assert viewers == {"user:ann@example.com"}
