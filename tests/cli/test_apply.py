"""`plan --out` and `apply` at the command line, and the file between them."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

from bqsync import UsageError, apply
from bqsync.demo.warehouse import Shop
from bqsync.planning.saved.file import read_plan, write_plan

ROOT = Path(__file__).resolve().parents[2]
# Written by the first release with saved plans. Never record it again.
VERSION_1 = ROOT / "tests/fixtures/saved-plan-v1.json"
PLAN = Path("plan.json")


def edited(change):
    document = json.loads(VERSION_1.read_text())
    change(document)
    return json.dumps(document)


def test_a_plan_is_saved_reported_and_applied(on_sandbox, sandbox, shop, monkeypatch):
    planned = on_sandbox("plan", shop, "--out", PLAN, "--report", "plan.html")
    assert (planned.code, sandbox.writes) == (0, [])
    assert "  + create table dr.shop.orders (32 B): missing at the destination\n  +" in planned.out
    assert '<section class="work" id="to-create">' in Path("plan.html").read_text()
    assert sandbox.url not in PLAN.read_text()
    sandbox.create_table("us.shop.later", "id:INT64")
    monkeypatch.setenv("BQSYNC_PAIRS", "dr.shop=us.shop")
    PLAN.write_text(PLAN.read_text(), encoding="utf-16", newline="\r\n")

    applied = on_sandbox("apply", PLAN)

    assert applied.code == 0
    assert "left for the next: changes to 1 object" in applied.out
    assert sorted(sandbox.tables("dr.shop")) == [
        "dr.shop._bqsync_ledger",
        "dr.shop.orders",
        "dr.shop.recent",
    ]
    again = on_sandbox("apply", PLAN, "--json").document
    assert (again["command"], again["summary"]["not_in_plan"]["objects"]) == ("apply", 1)


def test_a_version_1_file_opens_whole_and_is_applied(on_sandbox, sandbox, shop):
    write_plan(PLAN, read_plan(VERSION_1))
    old, new = (json.loads(path.read_text()) for path in (VERSION_1, PLAN))
    for entry in old["objects"]:
        # The ledger now says what an earlier apply wrote, so this time is no longer needed.
        entry.pop("source_modified_ms", None)
    assert new["objects"] == old["objects"]
    assert old["settings"].items() <= new["settings"].items()

    ran = on_sandbox("apply", VERSION_1, "--json")

    # The file also changes `prices`, `stray` and `total`, none of which this warehouse has.
    assert ran.document["summary"]["copied"] == 2
    assert sandbox.row_count("dr.shop.orders") == 2


@pytest.mark.parametrize("flag", ["--allow-mass-delete", "--no-copy-data", "--only=us.shop.x"])
def test_an_option_that_would_change_the_plan_is_refused(on_sandbox, sandbox, flag):
    ran = on_sandbox("apply", VERSION_1, flag)

    assert (ran.code, sandbox.calls) == (2, [])
    assert "would change what was reviewed" in ran.err


def test_python_refuses_those_options_too(sandbox):
    with pytest.raises(UsageError, match="allow_mass_delete would change what was reviewed"):
        apply(VERSION_1, endpoint=sandbox.url, allow_mass_delete=True)


def test_a_plan_for_an_endpoint_needs_one(bqsync, monkeypatch):
    monkeypatch.delattr("bqsync.run.opening.connect")

    assert "was planned with --endpoint" in bqsync("apply", VERSION_1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("", "it is not JSON"),
        ('{"format": "bqsync-plan", "vers', "it is not JSON"),
        ('{"version": 1, "command": "plan"}', "is no saved plan"),
        (lambda d: d.update(version=2), "it has version 2"),
        (lambda d: d.pop("objects"), "objects is missing"),
        (lambda d: d["settings"].update(endpoint="elsewhere"), "it sets endpoint"),
        (lambda d: d["settings"].update(dst_credentials="key.json"), "it sets dst_credentials"),
        (lambda d: d["settings"].update(novelty=1), "unknown setting 'novelty'"),
        (lambda d: d["settings"].update(max_delete="many"), "max_delete: is not a whole number"),
        (lambda d: d["settings"]["pairs"].append("dr.shop=us.shop"), "never writes to a source"),
        (lambda d: d["objects"][1].update(destination="us.shop.orders"), "none of the plan's"),
        (lambda d: d["objects"][1].update(copy_partitions=7), "copy_partitions is not a list"),
    ],
)
def test_a_damaged_or_edited_file_is_refused(on_sandbox, sandbox, shop, change, message):
    PLAN.write_text(change if isinstance(change, str) else edited(change))

    ran = on_sandbox("apply", PLAN)

    assert (ran.code, sandbox.writes) == (2, [])
    assert message in ran.err


def test_the_commands_of_the_guides_workflow_run(on_sandbox, sandbox):
    guide = (ROOT / "docs/guides/pull-requests.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```$", guide, re.MULTILINE | re.DOTALL))
    Shop(sandbox.url).open()
    Path("bqsync.toml").write_text(blocks["toml"])
    jobs = yaml.safe_load(blocks["yaml"])["jobs"].values()
    lines = [step.get("run", "").partition(" > ")[0] for job in jobs for step in job["steps"]]

    planned, applied = (on_sandbox(*shlex.split(c)[1:]) for c in lines if c.startswith("bqsync "))

    assert (planned.code, applied.code) == (0, 0)
    assert planned.out.startswith("### bqsync: Plan: ")
    assert on_sandbox("plan", "--target", "dr", "--exit-code").code == 0


def test_the_report_does_not_overwrite_the_plan(on_sandbox):
    PLAN.write_text(VERSION_1.read_text())

    assert on_sandbox("apply", PLAN, "--report", PLAN.resolve()).code == 2
    assert PLAN.read_text() == VERSION_1.read_text()
