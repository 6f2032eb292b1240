import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from bqsync.sandbox import Fault


def test_plan_sync_verify(on_sandbox, sandbox, shop):
    assert on_sandbox("plan", shop).code == 0
    assert on_sandbox("plan", shop, "--exit-code").code == 3
    assert on_sandbox("verify", shop).code == 3
    assert sandbox.writes == []

    ran = on_sandbox("sync", shop, "--report", "sync.html")
    assert ran.code == 0, ran
    assert sandbox.row_count("dr.shop.orders") == 2
    assert "orders" in Path("sync.html").read_text(encoding="utf-8")

    assert on_sandbox("plan", shop, "--exit-code").code == 0
    ran = on_sandbox("verify", shop, "--json", "--report", "proof.html")
    assert (ran.code, ran.document["verdict"]) == (0, "equal")
    assert "orders" in Path("proof.html").read_text(encoding="utf-8")


def test_previews_are_the_commands_that_they_stand_for(on_sandbox, sandbox, shop):
    assert on_sandbox("sync", shop, "--dry-run").out == on_sandbox("plan", shop).out
    sql = on_sandbox("render-sql", shop).out
    assert on_sandbox("sync", shop, "--sql-only").out == sql
    assert on_sandbox("render-sql", shop, "--json").document["sql"] == sql
    assert "CREATE" in sql
    assert sandbox.writes == []


def test_no_scan_reads_no_table_data(on_sandbox, sandbox, shop):
    on_sandbox("sync", shop)
    sandbox.query("UPDATE us.shop.orders SET id = 9 WHERE id = 1")
    sandbox.reset_usage()
    deep = (shop, "--do-day-partition-deep-check", "--check-depth=all")
    assert on_sandbox("sync", *deep, "--dry-run", "--no-scan").code == 0
    assert on_sandbox("plan", *deep, "--no-scan", "--exit-code").code == 3
    assert sandbox.usage.table_bytes_scanned == 0
    on_sandbox("plan", *deep)
    assert sandbox.usage.table_bytes_scanned > 0


def test_plan_formats(on_sandbox, shop):
    assert on_sandbox("plan", shop, "--format", "markdown").out.startswith("#")
    assert on_sandbox("plan", shop, "--format", "JSON").document["has_changes"] is True


def test_rendered_sql_is_held_as_golden_files(on_sandbox, sandbox, shop):
    check = ("render-sql", shop, "--check", "golden")
    assert on_sandbox("render-sql", shop, "--out", "golden").code == 0
    assert on_sandbox(*check).code == 0
    sandbox.create_view("us.shop.added", "SELECT 1 AS one")
    ran = on_sandbox(*check, "--json")
    assert (ran.code, [found["status"] for found in ran.document["differences"]]) == (
        3,
        ["missing"],
    )
    assert on_sandbox(*check, "--update").code == 0
    assert on_sandbox(*check).code == 0


def test_a_failed_object_exits_1(on_sandbox, sandbox, shop):
    sandbox.inject(Fault("job_error", job_kind="copy", reason="invalid"))
    ran = on_sandbox("sync", shop, "--json")
    assert (ran.code, ran.document["ok"]) == (1, False)


@pytest.mark.parametrize("command", ["sync", "plan", "verify", "render-sql", "dbt-sources"])
@pytest.mark.parametrize(
    ("argument", "code", "kind"),
    [("--unknown", 2, "usage"), ("no-pair", 2, "usage"), ("us.absent=dr.absent", 1, "failure")],
)
def test_a_failure_is_one_message_and_one_document(on_sandbox, command, argument, code, kind):
    ran = on_sandbox(command, argument, "--json")
    assert (ran.code, ran.document["version"], ran.document["command"]) == (code, 1, command)
    assert (ran.document["ok"], ran.document["error"]["kind"]) == (False, kind)
    assert ran.err.count("error: ") == 1
    assert ran.document["error"]["message"] in ran.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["sync", "--no-scan"],
        ["sync", "--sql-only", "--report", "r.html"],
        ["sync", "--report", "absent/r.html"],
        ["verify", "--report", "."],
        ["plan", "--json", "--format", "markdown"],
        ["render-sql", "--update"],
    ],
)
def test_options_that_cannot_work_are_refused_before_any_call(on_sandbox, sandbox, shop, arguments):
    assert (on_sandbox(*arguments, shop).code, sandbox.calls) == (2, [])


def test_a_pipe_gets_plain_log_lines(on_sandbox, shop):
    ran = on_sandbox("sync", shop)
    assert "Writing" in ran.err
    assert all(re.match(r"[\d-]+T[\d:]+Z [A-Z]+ ", line) for line in ran.err.splitlines())
    assert "\x1b" not in ran.out + ran.err
    assert on_sandbox("sync", shop, "--log-level", "error").err == ""


def test_a_failure_reaches_structured_logs_and_cloud_logging(on_sandbox, sandbox):
    ran = on_sandbox("sync", "us.absent=dr.x", "--structured-logging", "--gcp-logging-monitoring")
    last = json.loads(ran.err.splitlines()[-1])
    assert (last["severity"], "us.absent" in last["message"]) == ("ERROR", True)
    assert sandbox.log_entries[-1]["jsonPayload"]["message"] == last["message"]
    assert sandbox.log_entries[-1]["logName"] == "projects/dr/logs/bqsync"


def test_totals_reach_cloud_logging_at_any_level(on_sandbox, sandbox, shop):
    ran = on_sandbox("sync", shop, "--gcp-logging-monitoring", "--log-level=ERROR", "--json")
    [entry] = sandbox.log_entries
    assert (entry["jsonPayload"]["summary"], ran.err) == (ran.document["summary"], "")


def test_refused_logs_do_not_fail_the_sync(on_sandbox, sandbox, shop):
    sandbox.inject(Fault("error", method="entries.write", reason="accessDenied"))
    ran = on_sandbox("sync", shop, "--gcp-logging-monitoring")
    assert ran.code == 0
    assert "Logs are not reaching Cloud Logging" in ran.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_sync_and_it_is_reported(on_sandbox, shop, monkeypatch, number):
    def interrupt(_, progress):
        if progress.phase == "writing" and not sent:
            sent.append(number)
            signal.raise_signal(number)

    sent, before = [], signal.getsignal(number)
    monkeypatch.setattr("bqsync.cli.progress.Tracker.log", interrupt)
    ran = on_sandbox("sync", shop, "--json")
    assert (ran.code, ran.document["interrupted"]) == (1, True)
    assert signal.getsignal(number) is before


def test_a_second_signal_ends_the_process():
    script = """
import signal
from bqsync.cli.process import stop_on_signal
with stop_on_signal() as stop:
    for _ in range(2):
        signal.raise_signal(signal.SIGINT)
        print(stop.is_set(), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "True\n")


def test_the_sandbox_prints_its_url_first():
    command = [sys.executable, "-m", "bqsync", "sandbox", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
            assert requests.get(f"{url}/bigquery/v2/projects/p/datasets", timeout=30).ok
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_port_in_use_is_named(bqsync):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = bqsync("sandbox", "--port", taken.getsockname()[1])
    assert (ran.code, "cannot listen on port" in ran.err) == (1, True)


def test_a_missing_extra_is_named():
    script = "import sys; sys.modules['duckdb'] = None; import bqsync.cli as c; sys.exit(c.main())"
    done = subprocess.run([sys.executable, "-c", script, "sandbox"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith("pip install 'bqsync[sandbox]'\n")


def test_the_demo_moves_one_partition_and_then_nothing(bqsync, clock, monkeypatch):
    from bqsync.sandbox import Sandbox

    monkeypatch.setattr("bqsync.demo.tour.Sandbox", lambda: Sandbox(clock=clock.now))
    ran = bqsync("demo")
    assert (ran.code, ran.err) == (0, ""), ran.out
    assert ran.out.startswith("This is a simulation")
    assert "FROM `shop-eu.sales_eu.orders` AS sales" in ran.out
    assert "written to shop-eu.sales_eu.orders$20250614 only" in ran.out
    assert "saw 0 writes, and 0 table bytes read" in ran.out


def test_every_document_starts_with_the_same_keys(bqsync, on_sandbox, shop):
    Path("a.sql").write_text("SELECT 1 FROM us.shop.t, us.fx.t")
    rewritten = bqsync("rewrite", "a.sql", "--map", f"{shop},us.fx=dr.fx", "--json").document
    assert rewritten["files"][0]["sql"] == "SELECT 1 FROM dr.shop.t, dr.fx.t"
    runs = [(name, shop) for name in ("render-sql", "dbt-sources", "impact")]
    runs += [("lineage", "us.shop"), ("usage", "us.nothing")]
    documents = [rewritten, *(on_sandbox(*run, "--json").document for run in runs)]

    assert {(*each,)[:4] for each in documents} == {("version", "bqsync_version", "command", "ok")}
    assert [each["command"] for each in documents] == ["rewrite", *(name for name, _ in runs)]


@pytest.mark.parametrize("folder", ["", ".."])
def test_update_never_clears_out_the_working_folder(on_sandbox, shop, folder, monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    Path("model.sql").write_text("SELECT 1")

    assert on_sandbox("render-sql", shop, "--check", folder, "--update").code == 2
    assert Path("model.sql").exists()
