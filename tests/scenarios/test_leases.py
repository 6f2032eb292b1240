"""Runs that overlap on one destination."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from google.cloud import bigquery

import bqsync
from bqsync import State
from bqsync.sandbox import Fault
from tests.support.changed_source import ChangedSource, is_job, lease_of, leftovers
from tests.support.site import LEDGER, outcome

OTHER_RUN = "1700000000r0000abcd"


@pytest.fixture
def shops(near, sandbox):
    sandbox.create_table(f"{near.src}.shops", "id:INT64", [{"id": 1}])
    return near


def label(site, labels, dataset=None):
    resource = bigquery.Dataset(dataset or site.dst)
    resource.labels = labels
    site.bq.update_dataset(resource, ["labels"])


def give_lease(site, expires, dataset=None):
    label(site, {"bqsync-lease": f"v1-{OTHER_RUN}-{int(expires)}"}, dataset)


def staging_table(site, started):
    name = f"{site.dst}._bqsync_{int(started)}r0000abcd_{'0' * 16}"
    site.sandbox.create_table(name, "id:INT64")
    return name


def test_two_runs_that_plan_at_once_write_one_after_the_other(far, sandbox, clock, monkeypatch):
    work = ChangedSource(far)
    sandbox.after_job.append(work.assert_old_or_new)
    sandbox.reset_usage()
    both_planned = Barrier(2)
    # The clock is shared, so the waiting run must not sleep until the other's lease expires.
    monkeypatch.setattr("bqsync.session.leases._LONGEST_WAIT_MINUTES", 10**6)
    monkeypatch.setattr("bqsync.session.leases.LEASE_SECONDS", 10**6)

    def run():
        waits = [both_planned]

        def meet(progress):
            if progress.phase == "writing" and waits:
                waits.pop().wait(60)

        return bqsync.sync(far.spec(), on_progress=meet)

    with ThreadPoolExecutor() as pool:
        results = [future.result() for future in [pool.submit(run), pool.submit(run)]]

    assert all(result.ok for result in results)
    assert sorted(result.count(State.REPLACED) for result in results) == [0, 1]
    work.assert_finished()


def test_a_lease_is_renewed_while_a_long_job_runs_and_then_removed(shops, sandbox, clock):
    sandbox.inject(Fault("slow_job", job_kind="copy", seconds=200))
    left = []

    def note(call):
        if call.method == "jobs.get":
            left.append(int(lease_of(shops).rpartition("-")[2]) - clock.now())

    sandbox.after_call.append(note)

    shops.sync()

    assert 30 < min(left) <= max(left) <= 60
    assert lease_of(shops) is None


def test_a_dead_runs_lease_is_waited_out_and_its_leftovers_removed(shops, sandbox, clock, caplog):
    expires = int(clock.now()) + 50
    give_lease(shops, expires)
    staging_table(shops, clock.now())
    times = []
    sandbox.before_call.append(lambda call: call.mutates and times.append(clock.now()))

    shops.sync()

    assert expires <= min(times) < expires + 10
    assert (leftovers(shops), lease_of(shops)) == ([], None)
    assert caplog.text.count(f"{OTHER_RUN} holds the lease on {shops.dst}") == 1


def test_a_lease_from_a_clock_that_runs_ahead_expires_too(shops, clock):
    began = clock.now()
    give_lease(shops, began + 24 * 3600)

    shops.sync()

    assert 60 < clock.now() - began < 90


def test_a_second_run_stops_waiting_for_a_live_run_and_touches_nothing(shops, sandbox, clock):
    def renew(_progress=None):
        if int(clock.now()) >= renew.due:
            renew.due = int(clock.now()) + 40
            give_lease(shops, clock.now() + 60)

    renew.due = 0
    renew()
    in_use = staging_table(shops, clock.now())

    with pytest.raises(bqsync.BqsyncError, match=f"another run is still writing to {shops.dst}"):
        bqsync.sync(shops.spec(), on_progress=renew)

    assert sandbox.tables(shops.dst) == [in_use]
    assert OTHER_RUN in lease_of(shops)


def test_a_run_that_loses_its_lease_writes_no_more(shops, sandbox, clock):
    sandbox.create_table(f"{shops.src}.towns", "id:INT64", [{"id": 1}])

    def pause_and_lose(progress):
        if progress.objects_done and progress.bytes_done and OTHER_RUN not in lease_of(shops):
            clock.sleep(90)
            give_lease(shops, clock.now() + 60)
            sandbox.reset_usage()

    result = bqsync.sync(shops.spec(concurrency=1), on_progress=pause_and_lose)

    assert not result.ok
    assert "another run has taken the lease" in outcome(result, "towns").reason
    assert sandbox.writes == []
    assert OTHER_RUN in lease_of(shops)


def test_a_run_that_was_paused_renews_its_lease_before_it_writes(far, sandbox, clock):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    left = []

    def pause(call):
        if is_job(call, "load"):
            left.append(int(lease_of(far).rpartition("-")[2]) - clock.now())
            clock.sleep(90)

    sandbox.before_call.append(pause)
    sandbox.inject(Fault("error", "jobs.insert", job_kind="load", times=1))

    far.sync()

    assert len(left) == 2
    assert min(left) > 0


def test_without_permission_for_a_lease_a_run_warns_and_keeps_recent_leftovers(
    shops, sandbox, clock
):
    sandbox.deny("bigquery.datasets.update")
    recent = staging_table(shops, clock.now() - 3600)
    staging_table(shops, clock.now() - 2 * 24 * 3600)

    result = shops.sync()

    shops.assert_same_rows()
    assert any(f"no lease was taken on {shops.dst}" in warning for warning in result.warnings)
    assert leftovers(shops) == [recent]


def test_without_a_lease_a_dead_runs_job_is_still_waited_for(shops, sandbox):
    sandbox.deny("bigquery.datasets.update")
    sandbox.inject(Fault("slow_job", job_kind="copy", seconds=120))
    sandbox.inject(Fault("kill", "jobs.get"))
    assert not shops.try_sync().ok
    sandbox.clear_faults()

    shops.sync()

    shops.assert_same_rows()
    assert sandbox.usage.jobs["copy"] == 0


@pytest.mark.parametrize(("failures", "ok"), [(20, True), (None, False)])
def test_a_run_survives_a_short_outage_of_renewals_only(shops, sandbox, failures, ok):
    sandbox.inject(Fault("slow_job", job_kind="copy", seconds=500))
    sandbox.inject(Fault("error", "datasets.patch", nth=2, onward=True, times=failures))

    result = shops.try_sync()

    assert result.ok is ok
    assert any("could not be renewed" in warning for warning in result.warnings) is not ok


def test_without_room_for_a_lease_a_run_warns_and_goes_on(shops):
    label(shops, {f"label{n}": "x" for n in range(64)})

    assert "no room for another label" in shops.sync().warnings[0]


@pytest.mark.parametrize("lapsed", [False, True])
def test_only_the_destinations_that_are_written_to_are_leased(shops, sandbox, lapsed):
    source, unchanged = (shops.dataset("old-p", name, "US") for name in ("a", "b"))
    shops.sync(pairs=[f"{source}={unchanged}"])
    if lapsed:
        give_lease(shops, 0)

    shops.sync(pairs=[f"{source}={unchanged}", f"{shops.src}={shops.dst}"])

    assert {c.resource for c in sandbox.writes if c.method == "datasets.patch"} == {shops.dst}


def test_a_run_that_only_compares_takes_no_lease(shops, sandbox):
    shops.sync()
    # The first deep check records its fingerprints.
    shops.sync(do_day_partition_deep_check=True, check_depth="all")
    assert {call.resource for call in sandbox.writes} == {shops.dst, f"{shops.dst}.{LEDGER}"}

    shops.sync(do_day_partition_deep_check=True, check_depth="all")

    assert sandbox.usage.table_bytes_scanned
    assert sandbox.writes == []


def test_a_created_destination_survives_a_lost_reply(shops, sandbox):
    shops.bq.delete_dataset(shops.dst)
    sandbox.inject(Fault("lost_reply", "datasets.insert", times=1))

    shops.assert_synced(dst_location="US")
