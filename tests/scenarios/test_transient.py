"""Calls and jobs that fail for a while, replies that are lost, and connections that hang."""

import pytest

from bqsync import State
from bqsync.cli import main
from bqsync.sandbox import Fault
from tests.support.changed_source import ChangedSource, is_job, lease_of, leftovers, sample
from tests.support.site import outcome

CALL_FAILURES = [
    {"effect": "error", "reason": "backendError"},
    {"effect": "error", "reason": "internalError"},
    {"effect": "error", "reason": "rateLimitExceeded"},
    {"effect": "error", "status": 429},
    {"effect": "error", "status": 502},
    {"effect": "error", "status": 504},
    {"effect": "hang", "seconds": 0},
    {"effect": "lost_reply"},
    {"effect": "lost_reply", "reason": "backendError"},
]
JOB_FAILURES = ["jobBackendError", "jobInternalError", "jobRateLimitExceeded", "rateLimitExceeded"]


def fault_probability(kinds):
    """The probability for each fault, so that 20% of calls meet at least one of them."""
    return 1 - 0.8 ** (1 / len(kinds))


@pytest.fixture
def shops(far, sandbox):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}, {"id": 2}])
    return far


def job_ids(sandbox, kind):
    jobs = (job for job in sandbox.jobs() if kind in job["configuration"])
    return [job["jobReference"]["jobId"] for job in jobs]


@pytest.mark.parametrize("seed", sample(range(50), 1))
def test_a_fifth_of_all_calls_and_jobs_fail(far, sandbox, seed):
    work = ChangedSource(far)
    sandbox.seed_faults(seed)
    sandbox.job_latency = seed % 2
    sandbox.after_job.append(work.assert_old_or_new)
    chance = fault_probability(CALL_FAILURES)
    faults = [sandbox.inject(Fault(**kind, probability=chance)) for kind in CALL_FAILURES]
    for reason in JOB_FAILURES:
        sandbox.inject(
            Fault("job_error", reason=reason, probability=fault_probability(JOB_FAILURES))
        )

    result = far.sync()

    assert sum(fault.hits for fault in faults) > len(sandbox.calls) / 10
    assert result.warnings == ()
    sandbox.clear_faults()
    work.assert_finished()


def test_a_lost_reply_attaches_to_the_job_and_never_writes_twice(shops, sandbox):
    sandbox.inject(Fault("lost_reply", "jobs.insert", job_kind="load", times=2))

    shops.assert_synced()

    assert len(job_ids(sandbox, "load")) == 1


def test_a_job_is_found_although_the_retry_of_its_insert_is_refused(shops, sandbox):
    sandbox.inject(Fault("lost_reply", "jobs.insert", job_kind="load", nth=1))
    sandbox.inject(Fault("error", "jobs.insert", job_kind="load", reason="quotaExceeded"))

    shops.assert_synced()


def test_a_job_that_ends_with_a_rate_limit_gets_a_new_id_after_a_wait(shops, sandbox):
    sandbox.inject(Fault("job_error", job_kind="load", reason="rateLimitExceeded", times=1))

    shops.assert_synced()

    first, second = (job for job in sandbox.jobs() if "load" in job["configuration"])
    assert first["jobReference"] != second["jobReference"]
    assert int(second["statistics"]["creationTime"]) - int(first["statistics"]["endTime"]) > 500


@pytest.mark.parametrize(("reason", "jobs"), [("jobBackendError", 8), ("invalid", 1)])
def test_a_job_is_retried_within_a_bound_and_only_if_that_can_help(shops, sandbox, reason, jobs):
    sandbox.inject(Fault("job_error", job_kind="load", reason=reason))

    result = shops.try_sync()

    assert outcome(result, "shops").state is State.FAILED
    assert len(job_ids(sandbox, "load")) == jobs
    assert leftovers(shops) == []


def test_a_slow_metadata_query_that_fails_is_run_again(shops, sandbox):
    sandbox.job_latency = 30
    fault = sandbox.inject(Fault("job_error", "jobs.query", times=1))

    shops.assert_synced()

    assert fault.hits == 1


def test_hung_connections_time_out_and_are_tried_again(shops, sandbox, monkeypatch):
    monkeypatch.setattr("bqsync.gcp.failures.TIMEOUT_SECONDS", 1)
    faults = [sandbox.inject(Fault("hang", m, times=1)) for m in ("jobs.insert", "objects.delete")]

    shops.sync()

    assert [fault.hits for fault in faults] == [1, 1]
    shops.assert_same_rows()


def test_a_job_survives_several_failed_polls(shops, sandbox):
    sandbox.inject(Fault("error", "jobs.get", times=15))

    shops.assert_synced()

    assert len(job_ids(sandbox, "extract")) == 1


def test_a_job_that_cannot_be_polled_keeps_its_files_until_the_next_run(shops, sandbox):
    def blind(call):
        if is_job(call, "load"):
            sandbox.inject(Fault("error", "jobs.get"))
            sandbox.inject(Fault("error", "jobs.cancel"))

    sandbox.inject(Fault("slow_job", job_kind="load", seconds=1200))
    sandbox.after_call.append(blind)

    result = shops.try_sync()

    assert "could not be watched" in outcome(result, "shops").reason
    assert leftovers(shops)
    assert lease_of(shops).endswith("-0")
    sandbox.clear_faults()
    shops.assert_synced()
    assert len(job_ids(sandbox, "load")) == 1


def test_every_poll_carries_the_jobs_location(near, sandbox):
    source, copy = (near.dataset("old-p", name, "europe-west2") for name in ("a", "b"))
    sandbox.create_table(f"{source}.shops", "id:INT64", [{"id": 1}])
    sandbox.job_latency = 1

    near.sync(pairs=[f"{source}={copy}"])

    polls = (call for call in sandbox.calls if call.method.startswith("jobs.get"))
    assert {call.params.get("location") for call in polls} == {"europe-west2"}


def test_a_table_that_no_job_can_copy_arrives_by_query(near):
    near.table("{src}.shops", "id:INT64,old:STRING", [{"id": 1, "old": "x"}])
    near.sql("ALTER TABLE `{src}.shops` DROP COLUMN old")

    near.assert_synced()


def test_a_failure_that_only_names_a_merge_starts_no_billed_query(near, sandbox):
    sandbox.create_table(f"{near.src}.merge", "id:INT64", [{"id": 1}])
    sandbox.inject(Fault("job_error", job_kind="copy", reason="invalid", message="Bad table merge"))

    assert outcome(near.try_sync(), "merge").reason == "Bad table merge"


@pytest.mark.parametrize("method", ["datasets.get", "datasets.patch", "jobs.insert"])
def test_an_outage_is_reported_without_a_traceback_or_a_row(near, sandbox, capsys, method):
    sandbox.create_table(f"{near.src}.shops", "owner:STRING", [{"owner": "Ann Secret"}])
    sandbox.inject(Fault("hang", method, f"{near.dst}*", seconds=0))

    code = main(["sync", f"{near.src}={near.dst}", "--endpoint", sandbox.url, "--log-level=debug"])

    said = " ".join("".join(capsys.readouterr()).split())
    assert code == 1
    assert near.dst in said
    assert "check the network" in said
    assert "Traceback" not in said
    assert "Secret" not in said
