"""A run that is asked to stop: through the library's event, and by real signals."""

import json
import signal
import subprocess
import sys
from threading import Event

import pytest

import bqsync
from bqsync import State
from bqsync.sandbox import Fault
from tests.support.changed_source import ChangedSource, is_job, lease_of, leftovers, sample
from tests.support.site import outcome


def stop_at(site, is_the_moment, **options):
    """Sync, and ask the run to stop as the sandbox answers a certain call."""
    stop = Event()
    site.sandbox.reset_usage()
    site.sandbox.after_call.append(lambda call: is_the_moment(call) and stop.set())
    try:
        return bqsync.sync(site.spec(**options), stop=stop)
    finally:
        site.sandbox.after_call.pop()


@pytest.fixture
def shops(far, sandbox):
    sandbox.create_table(f"{far.src}.shops", "id:INT64", [{"id": 1}])
    return far


@pytest.mark.parametrize("nth", sample(range(1, 45), 2))
def test_a_stop_at_any_write_leaves_every_table_in_place(far, sandbox, nth):
    work = ChangedSource(far)

    result = stop_at(far, lambda _: len(sandbox.writes) >= nth)

    assert result.interrupted
    assert not result.count(State.FAILED)
    work.assert_old_or_new()
    assert f"{far.dst}.prices" in sandbox.tables()
    assert all("bqsync-ready" in sandbox.table(name)["labels"] for name in leftovers(far))
    far.sync()
    work.assert_finished()


@pytest.mark.parametrize("method", ["datasets.get", "tables.list", "jobs.query"])
def test_a_stop_while_reading_is_reported_and_writes_nothing(shops, sandbox, method):
    result = stop_at(shops, lambda call: call.method == method)

    assert (result.interrupted, result.ok) == (True, False)
    assert outcome(result, "sales_eu").code == "stopped"
    assert sandbox.writes == []


@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_a_stop_never_comes_between_a_drop_and_its_replacement(near, sandbox, kind):
    near.sql(f"CREATE {kind} `{{src}}.prices` AS SELECT DATE '2024-01-01' AS id")
    sandbox.create_table(f"{near.dst}.prices", "id:INT64", [{"id": 1}])
    near.options |= {"allow_mass_delete": True, "allow_overwrite": True}
    sandbox.job_latency = 3
    dropped = ("tables.delete", f"{near.dst}.prices")

    assert stop_at(near, lambda call: (call.method, call.resource) == dropped).interrupted

    assert sandbox.table(f"{near.dst}.prices")["schema"]["fields"][0]["type"] == "DATE"


def test_a_stop_costs_the_next_run_nothing_for_tables_that_finished_early(near, sandbox):
    for number in range(14):
        sandbox.create_table(f"{near.src}.t{number:02}", "id:INT64", [{"id": 1}])

    result = stop_at(near, lambda call: call.resource == f"{near.dst}.t13", concurrency=1)

    finished = {each.subject for each in result.outcomes if each.state is State.CREATED}
    assert len(finished) >= 10
    following = near.assert_synced()
    assert {o.state for o in following.outcomes if o.subject in finished} == {State.UNCHANGED}
    assert following.cost.bytes_scanned == 0


def test_a_keyboard_interrupt_in_a_script_leaves_a_record_for_the_next_run(shops):
    def interrupt(progress):
        if progress.bytes_done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bqsync.sync(shops.spec(), on_progress=interrupt)

    assert lease_of(shops).endswith("-0")
    shops.assert_synced()


def test_a_stop_cuts_retries_short(shops, sandbox):
    fault = sandbox.inject(Fault("error", "objects.rewrite"))

    stop_at(shops, lambda call: call.method == "objects.rewrite")

    assert fault.hits == 3
    assert leftovers(shops) == []


def test_a_job_that_cannot_be_cancelled_is_left_to_the_next_run(near, sandbox):
    sandbox.create_table(f"{near.src}.shops", "id:INT64", [{"id": 1}])
    sandbox.inject(Fault("slow_job", job_kind="copy", seconds=120))

    result = stop_at(near, lambda call: is_job(call, "copy"))

    assert "may still be running" in outcome(result, "shops").reason
    near.assert_synced()
    assert sum("copy" in job["configuration"] for job in sandbox.jobs()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_stops_the_command_cleanly(shops, sandbox, tmp_path, name):
    loading = Event()
    sandbox.inject(Fault("slow_job", job_kind="load", seconds=3600))
    sandbox.after_call.append(lambda call: is_job(call, "load") and loading.set())
    command = [sys.executable, "-m", "bqsync", "sync", f"{shops.src}={shops.dst}", "--json"]
    command += ["--endpoint", sandbox.url, "--src-bucket", "us-stage", "--dst-bucket", "eu-stage"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            assert loading.wait(120)
            process.send_signal(getattr(signal, name))
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()

    assert (process.returncode, json.loads(out)["interrupted"]) == (1, True)
    assert "Traceback" not in err
    assert sandbox.usage.calls["jobs.cancel"] == 1
    assert leftovers(shops) == []
    assert lease_of(shops).endswith("-0")
    sandbox.clear_faults()
    shops.assert_synced()
