"""These keys are public: a test here may gain keys, but never lose or rename one."""

import json
from dataclasses import replace

from bqsync import __version__
from bqsync.model.fingerprints import Fingerprint
from bqsync.model.proof import Verdict
from bqsync.report.sync.documents import plan_document, proof_document, sync_document
from tests.unit.report import samples

NO_LOSS = {"rows": 0, "partitions": 0, "objects": 0, "edits": 0}
SUMMARY = {
    "copied": 2,
    "unchanged": 1,
    "removed": 1,
    "failed": 0,
    "refused": 1,
    "blocked": 0,
    "skipped": 1,
    "undecided": 0,
    "shallow_partitions": 2,
    "destructive": 0,
    "emptied": 0,
    "loss": NO_LOSS,
}
COMMON = {
    "version": 1,
    "bqsync_version": __version__,
    "ok": False,
    "pairs": [{"source": "us.sales", "destination": "eu.sales"}],
}
LOCATIONS = {"source_location": "US", "destination_location": "EU"}


def as_read(document):
    return json.loads(json.dumps(document, allow_nan=False))


def cost(*values):
    keys = ("jobs", "bytes_scanned", "bytes_billed", "bytes_moved", "dollars")
    return dict(zip(keys, values, strict=True))


def test_plan():
    document = as_read(plan_document(samples.busy_plan()))
    steps, objects = document.pop("steps"), document.pop("objects")
    assert document == COMMON | LOCATIONS | {
        "command": "plan",
        "has_changes": True,
        "as_of": None,
        "summary": SUMMARY,
        "estimate": cost(6, 0, 0, 6 * 2**20, 0.000293),
        "cost": cost(2, 2**20, 20 * 2**20, 0, 0.0001),
        "warnings": ["eu-stage has no default key"],
    }
    assert objects[2] == {
        "kind": "view",
        "source": "us.sales.recent",
        "destination": "eu.sales.recent",
        "state": "updated",
        "reason": "its query changed",
        "code": None,
        "route": None,
        "destructive": False,
        "emptied": False,
        "loss": NO_LOSS,
        "shallow": False,
        "size_bytes": 0,
        "partitions": [],
        "sql": {
            "before": "SELECT id\nFROM sales.orders",
            "after": "SELECT id, day\nFROM sales.orders",
        },
        "warnings": [],
    }
    assert steps[0] == {
        "kind": "table",
        "destination": "eu.sales.orders",
        "action": "copy",
        "description": "copy partition 19900125",
        "details": [],
        "reason": "rows differ",
        "risk": "add",
        "loss": NO_LOSS,
        "conditional": False,
        "partitions": ["19900125"],
        "bytes_billed": 0,
        "bytes_moved": 2**20,
        "sql": None,
    }
    assert [s["action"] for s in steps[6:]] == ["remove-files", "update", "drop", "change-access"]


def test_sync():
    document = as_read(sync_document(samples.result(samples.busy_outcomes(), warnings=("w",))))
    objects = document.pop("objects")
    assert document == COMMON | LOCATIONS | {
        "command": "sync",
        "interrupted": False,
        "as_of": None,
        "undo": None,
        "run": "1740794400r0a1b2c3d",
        "started": "2025-03-01T02:00:00.000Z",
        "ended": "2025-03-01T02:01:23.000Z",
        "summary": SUMMARY,
        "cost": cost(9, 3 * 2**20, 30 * 2**20, 5 * 2**30, 0.25),
        "warnings": ["w"],
    }
    assert objects[1]["partitions"][-1] == {"id": "19900130", "state": "copied"}
    assert objects[3]["partitions"] == [{"id": None, "state": "same"}]
    assert objects[-1]["code"] == "unsafe"


def test_proof():
    document = as_read(proof_document(samples.busy_proof()))
    orders = document.pop("objects")[1]
    assert document == COMMON | {
        "command": "verify",
        "verdict": "not checked",
        "started": "2025-03-01T02:00:00.000Z",
        "ended": "2025-03-01T02:00:04.000Z",
        "check_depth": "all",
        "window": None,
        "as_of": None,
        "summary": {"equal": 1, "different": 1, "not_checked": 1, "out_of_scope": 1},
        "cost": cost(4, 2**30, 2**30, 0, 0.006),
        "warnings": [],
        "out_of_scope": [{"kind": "table", "name": "us.sales.tmp", "reason": "not selected"}],
    }
    partitions = orders.pop("partitions")
    assert partitions[3]["differing_columns"] == ["total", "lines.sku"]
    assert partitions[20] == {
        "checked": None,
        "id": "19900121",
        "verdict": "different",
        "source": {"rows": 5, "sums": [str(-(2**70) - 1)], "average": 0.5, "deviation": None},
        "destination": None,
        "differing_columns": [],
    }
    query = {"table": "us.sales.orders", "project": "eu", "location": "US", "job_id": "job_1"}
    assert orders == {
        "kind": "table",
        "source": "us.sales.orders",
        "destination": "eu.sales.orders",
        "verdict": "different",
        "reasons": ["2 partitions differ"],
        "queries": [query | {"sql": "SELECT 1"}],
    }


def test_a_float_that_json_cannot_hold_is_null():
    odd = replace(samples.partition(""), source=Fingerprint(1, (1,), float("inf"), float("nan")))
    proof = samples.proof([samples.checked("t", Verdict.EQUAL, partitions=(odd,))])
    source = as_read(proof_document(proof))["objects"][0]["partitions"][0]["source"]
    assert (source["average"], source["deviation"]) == (None, None)
