"""The self-test's checks all hold, and the manual lists the same assumptions.

On the sandbox they show only that it shares each assumption. `pytest --live` runs them on BigQuery.
"""

import re
from pathlib import Path

import pytest

import bqsync
from bqsync.diagnosis.assumptions import ASSUMPTIONS
from bqsync.diagnosis.assumptions.reference import reference
from tests.support.analyser import start_analyser

MANUAL = Path(__file__).parents[2] / "docs/reference/assumptions.md"
KEY = "projects/k/locations/us/keyRings/r/cryptoKeys/a"
TAG = "projects/t/locations/us/taxonomies/1/policyTags/2"
CONNECTIONS = {"old-p.us.lake": "new-p.eu.lake"}


@pytest.mark.xdist_group("zetasql")
def test_every_assumption_that_can_be_tried_holds(far, request):
    given = request.config.getoption
    spec = bqsync.SelfTestSpec(
        project=far.source_project,
        dst_location="EU",
        test_key=KEY if far.sandbox else given("--live-key"),
        test_tag=TAG if far.sandbox else given("--live-tag"),
        connections=CONNECTIONS if far.sandbox else {},
        assumptions=given("--assumption"),
        **{name: value for name, value in far.options.items() if name != "pairs"},
    )
    previews = []

    test = bqsync.self_test(spec, on_start=previews.append)

    faults = [
        (t.id, t.reason, t.detail) for t in test.trials if t.result == "failed" or t.prevented
    ]
    assert faults == []
    assert test.ok
    assert far.files() == []
    if far.sandbox and not spec.assumptions:
        held = [trial.id for trial in test.trials if trial.result == "held"]
        assert held == [id for id, each in ASSUMPTIONS.items() if each.check]
        assert [dataset.dataset_id for dataset in far.bq.list_datasets("old-p")] == ["sales"]
        assert far.sandbox.usage.bytes_billed <= previews[0].estimate.bytes_billed
        made = [call for call in far.sandbox.writes if call.method == "datasets.insert"]
        assert len(made) <= previews[0].datasets
        jobs = (call.body for call in far.sandbox.calls if call.job_kind == "query")
        for sql in {job.get("configuration", {}).get("query", job)["query"] for job in jobs}:
            start_analyser().parse(sql)


def test_the_manual_is_current_and_lists_each_assumption():
    manual = MANUAL.read_text(encoding="utf-8")

    assert manual == reference(), "run `make reference`"
    assert re.findall(r"^\| `([a-z-]+)` \|", manual, re.MULTILINE) == list(ASSUMPTIONS)


def test_each_assumption_has_a_check_or_a_reason_to_have_none():
    for id, each in ASSUMPTIONS.items():
        assert re.fullmatch("[a-z]+(-[a-z]+)*", id)
        assert bool(each.check) != bool(each.needs), id
        assert each.claim != id and each.if_wrong, id
