"""The recipes of the guide to unattended runs work as printed, and so does --exclude-datasets."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import yaml

from tests.cli.test_docs import BLOCK, ROOT

RECIPES = dict(BLOCK.findall((ROOT / "docs/guides/unattended.md").read_text(encoding="utf-8")))


@pytest.fixture
def project(sandbox, monkeypatch):
    for dataset in ("sales", "dbt_ann", "sales_scratch"):
        sandbox.create_dataset(f"shop-us.{dataset}")
        sandbox.create_table(f"shop-us.{dataset}.t", "id:INT64", [{"id": 1}])
    Path("bqsync.toml").write_text(RECIPES["toml"])
    monkeypatch.setenv("BQSYNC_ENDPOINT", sandbox.url)


def installed_here(text):
    return text.replace("/etc/bqsync", str(Path.cwd())).replace("/opt/bqsync", str(Path.cwd()))


def test_cron_prints_only_after_a_failure(project, sandbox):
    Path("bin").mkdir()
    Path("bin/bqsync").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m bqsync "$@"')
    Path("bin/bqsync").chmod(0o755)
    crontab = installed_here(RECIPES["crontab"])
    variables = dict(re.findall(r"^(\w+)=(.*)", crontab, re.MULTILINE))
    variables |= {"PYTHONPATH": str(ROOT), "BQSYNC_ENDPOINT": os.environ["BQSYNC_ENDPOINT"]}
    sync, status = re.findall(r"^\d\S* (?:\S+ ){4}(.*)", crontab, re.MULTILINE)
    Path("home").mkdir()

    def mail(line):
        return subprocess.check_output(line, shell=True, env=variables, cwd="home", text=True)

    assert mail(sync) == ""
    assert sandbox.tables("shop-dr.sales") == ["shop-dr.sales._bqsync_ledger", "shop-dr.sales.t"]
    sandbox.deny("bigquery.tables.list")
    assert "not checked" in mail(status)


def test_the_cloud_run_job_logs_what_the_alerts_read(project, bqsync, clock):
    job = yaml.safe_load(RECIPES["yaml"])["spec"]["template"]["spec"]["template"]["spec"]
    sync = job["containers"][0]["args"]
    clock.sleep(27 * 3600)

    def totals(arguments):
        ran = bqsync(*arguments)
        return ran.code, yaml.safe_load(ran.err.splitlines()[-1])

    code, late = totals(["status", *sync[1:]])
    assert (code, late["summary"]["late"], late["summary"]["edited"]) == (3, True, 0)
    code, synced = totals(sync)
    assert (code, synced["command"], synced["ok"]) == (0, "sync", True)


def test_the_airflow_tasks_sync_all_but_the_excluded(project, bqsync, sandbox, monkeypatch):
    airflow = MagicMock()
    for module in re.findall(r"from (airflow\S+)", RECIPES["py"]):
        monkeypatch.setitem(sys.modules, module, airflow)
    exec(installed_here(RECIPES["py"]), {})
    commands = [call.kwargs["bash_command"] for call in airflow.BashOperator.call_args_list]

    assert [bqsync(*shlex.split(command)[1:]).code for command in commands] == [0, 0]
    assert [name for name in sandbox.tables() if "-dr" in name] == [
        "shop-dr.sales._bqsync_ledger",
        "shop-dr.sales.t",
    ]


def test_excluding_a_dataset_does_not_make_its_copy_a_source(project, bqsync, sandbox):
    sync = ("sync", "shop-us.*=shop-us.copy_*", "--dst-location", "US")
    assert bqsync(*sync).code == 0

    ran = bqsync(*sync, "--exclude-datasets", "^dbt_,scratch", "--json")

    assert [pair["source"] for pair in ran.document["pairs"]] == ["shop-us.sales"]
    assert ran.document["warnings"] == []
    assert sandbox.row_count("shop-us.copy_dbt_ann.t") == 1


def test_a_dataset_that_is_named_is_not_excluded(project, bqsync):
    ran = bqsync("status", "shop-us.dbt_ann=shop-dr.ann", "--exclude-datasets", "dbt", "--json")

    assert [each["source"] for each in ran.document["datasets"]] == ["shop-us.dbt_ann"]


@pytest.mark.parametrize(
    ("pattern", "code", "message"),
    [(".", 1, "leaves out every dataset"), ("(", 2, "--exclude-datasets: ")],
)
def test_an_exclusion_that_cannot_be_meant_stops_the_run(project, bqsync, pattern, code, message):
    ran = bqsync("sync", "--target", "dr", "--exclude-datasets", pattern)

    assert (ran.code, message in ran.err) == (code, True), ran.err
