"""No personal value leaves the source unmasked, on any route and at any moment."""

import io
import json
import logging
from contextlib import suppress

import fastavro
import pytest

import bqsync
from bqsync import State
from bqsync.model.schema import without
from bqsync.report.sync.documents import plan_document
from bqsync.sandbox import Fault
from tests.support.changed_source import sample
from tests.support.edge_values import field, record
from tests.support.site import outcome
from tests.support.tables import BY_DAY, recreate

SALT = "a long secret text"
SCHEMA = [
    field("id", "INT64"),
    field("day", "DATE"),
    field("email"),
    field("name"),
    record("address", field("city"), field("phone")),
    record("contacts", field("kind"), field("email")) | {"mode": "REPEATED"},
    field("aliases") | {"mode": "REPEATED"},
]
MASKS = {
    "email": "hash",
    "name": "sql:CONCAT('user ', CAST(id AS STRING)) -- not their name",
    "address.phone": "null",
    "contacts.email": "hash",
    "aliases": "null",
}


@pytest.fixture(autouse=True)
def salt(monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", SALT)


def people(*numbers):
    return [
        {
            "id": n,
            "day": f"2024-01-{n:02}",
            "email": f"PLANTED{n}@example.com",
            "name": "PLANTED",
            "address": {"city": "Köln", "phone": "PLANTED"} if n > 1 else None,
            "contacts": [{"kind": "own", "email": f"PLANTED{n}@example.com"}, {"kind": "none"}],
            "aliases": ["PLANTED"],
        }
        for n in numbers
    ]


def masking(mask, tables="^t$"):
    return {"tables": tables, "mask": mask, "keep": ["*"]}


def arrange(site):
    site.sandbox.create_table(f"{site.src}.t", SCHEMA, people(1, 2, 3), timePartitioning=BY_DAY)
    site.options["rules"] = [masking(MASKS)]


class LeakWatch:
    """After every call and job, looks for a planted value in each file and each other table."""

    def __init__(self, site):
        self._site, self.leaks, self.seen = site, [], set()
        site.sandbox.after_call.append(self._look)
        site.sandbox.after_job.append(self._look)

    def _look(self, _moment):
        sandbox, found = self._site.sandbox, {}
        for name in sandbox.tables():
            if not name.startswith(f"{self._site.src}."):
                found[name] = sandbox.rows(name)
        for bucket in self._site.buckets:
            for name in sandbox.objects(bucket):
                found[name] = [*fastavro.reader(io.BytesIO(sandbox.object(bucket, name)))]
        self.seen |= {name for name, rows in found.items() if rows}
        self.leaks += [name for name, rows in found.items() if "PLANTED" in repr(rows)]


def test_masks_reach_nested_and_repeated_fields(site, sandbox):
    arrange(site)

    site.sync()

    first, second, _ = sorted(sandbox.rows(f"{site.dst}.t"), key=lambda row: row["id"])
    assert (first["name"], first["address"], first["aliases"]) == ("user 1", None, [])
    assert second["address"] == {"city": "Köln", "phone": None}
    assert len(first["email"]) == 64 and first["email"] != second["email"]
    assert first["contacts"] == [
        {"kind": "own", "email": first["email"]},
        {"kind": "none", "email": None},
    ]
    assert site.verify().verdict == "equal"
    site.assert_converged()


@pytest.mark.parametrize("nth", sample(range(2, 30), 1))
def test_nothing_planted_leaves_through_copy_update_rebuild_or_kill(site, sandbox, nth):
    arrange(site)
    watch = LeakWatch(site)
    wider = [field("first", "BOOL"), *SCHEMA]
    changes = {
        State.CREATED: lambda: None,
        State.COPIED: lambda: sandbox.append_rows(f"{site.src}.t", people(2, 4)),
        State.REPLACED: lambda: recreate(site, "{src}.t", wider, people(5)),
    }

    for state, change in changes.items():
        change()
        assert outcome(site.plan(), "t").state is state
        sandbox.inject(Fault("kill_after", mutating=True, nth=nth))
        with suppress(bqsync.BqsyncError):
            site.try_sync()
        sandbox.clear_faults()
        site.sync()

    assert site.verify().verdict == "equal"
    assert watch.leaks == []
    assert len(watch.seen) > (6 if site.crosses else 3)


def test_a_hash_keeps_its_type_and_joins(near, sandbox):
    values = {
        "STRING": "a",
        "BYTES": "YQ==",
        "INT64": 1,
        "NUMERIC": "1.5",
        "BIGNUMERIC": "1.5",
        "FLOAT64": 1.5,
        "DATE": "2024-01-01",
        "DATETIME": "2024-01-01T00:00:00",
        "TIME": "01:02:03",
        "TIMESTAMP": "2024-01-01T00:00:00Z",
    }
    fields = [field(f"a_{kind}", kind) for kind in values]
    fields += [field("short") | {"maxLength": "5"}]
    fields += [field("small", "NUMERIC") | {"precision": "6", "scale": "2"}]
    row = {f"a_{kind}": value for kind, value in values.items()} | {"short": "a", "small": "1"}
    for name in ("t", "u"):
        sandbox.create_table(f"{near.src}.{name}", fields, [row])

    near.sync(rules=[{"tables": ".", "mask": dict.fromkeys(row, "hash")}])

    (plain,), (hashed,) = sandbox.rows(f"{near.src}.t"), sandbox.rows(f"{near.dst}.t")
    assert all(type(hashed[k]) is type(v) and hashed[k] != v for k, v in plain.items())
    assert sandbox.rows(f"{near.dst}.u") == [hashed]


def test_a_table_partitioned_by_ingestion_keeps_its_partitions(site, sandbox):
    sandbox.create_table(f"{site.src}.t", "email:STRING", timePartitioning={"type": "DAY"})
    sandbox.append_rows(f"{site.src}.t$20240102", [{"email": "PLANTED"}])
    site.options["rules"] = [{"tables": "t", "mask": {"email": "hash"}}]

    site.sync()

    assert sandbox.partitions(f"{site.dst}.t") == {"20240102": 1}
    assert site.verify().verdict == "equal"


def test_the_salt_is_in_no_request_label_plan_or_log(near, sandbox, caplog):
    arrange(near)
    caplog.set_level(logging.DEBUG)
    plan, script = near.plan(), bqsync.render_sql(near.spec())

    result = near.sync()

    sent = [call.body for call in sandbox.calls]
    queries = [body.get("configuration", {}).get("query", {}) for body in sent]
    (digest,) = {
        p["parameterValue"]["value"] for q in queries for p in q.get("queryParameters", ())
    }
    kept = [plan, script, result, json.dumps(plan_document(plan)), caplog.text]
    kept += [sandbox.table(f"{near.dst}.t"), *(query.get("query") for query in queries)]
    assert SALT not in repr([*kept, sent]) and digest not in repr(kept)
    assert "email as hash" in outcome(plan, "t").route


def salted_projects(sandbox):
    """The projects of the requests that carried the salt, dry runs among them."""
    sent = (call.body for call in sandbox.calls if "queryParameters" in repr(call.body))
    return {body["jobReference"]["projectId"] for body in sent}


def test_jobs_that_carry_the_salt_run_in_the_sources_project(site, sandbox):
    arrange(site)
    site.options["max_bytes_billed"] = 10**12

    site.sync()
    assert site.verify().verdict == "equal"

    assert salted_projects(sandbox) == {"old-p"}
    listed = [job.to_api_repr() for job in site.bq.list_jobs(project="new-p")]
    assert listed and "bqsync_salt" not in repr(listed)


@pytest.mark.parametrize("option", ["analysis_project", "src_analysis_project"])
def test_the_user_may_name_the_project_that_sees_the_salt(near, sandbox, option):
    arrange(near)

    near.sync(**{option: "jobs-p"})

    assert salted_projects(sandbox) == {"jobs-p"}


@pytest.mark.parametrize("short", ["", "a", "fifteen letters", " " * 20 + "a"])
def test_a_short_salt_is_refused(near, monkeypatch, short):
    arrange(near)
    monkeypatch.setenv("BQSYNC_MASK_SALT", short)

    with pytest.raises(bqsync.UsageError, match="at least 16 characters"):
        near.sync()

    assert near.names("{dst}") == []


@pytest.mark.parametrize(
    "rule",
    [
        masking({"id": "sql:CAST(email AS INT64)"}),
        masking({"name": "sql:IF(id > 0, ERROR(email), '')"}),
        {"tables": "^t$", "where": "IF(id > 0, ERROR(email), TRUE)"},
    ],
    ids=["cast", "error", "where"],
)
def test_sql_that_fails_on_a_value_names_its_job_and_not_the_value(site, sandbox, caplog, rule):
    arrange(site)
    site.sync(rules=[])
    caplog.set_level(logging.DEBUG)

    proof, result = site.verify(rules=[rule]), site.try_sync(rules=[rule])

    failed = [job for job in sandbox.jobs() if "PLANTED" in repr(job["status"])]
    assert failed[-1]["jobReference"]["jobId"] in outcome(result, "t").reason
    assert (result.ok, proof.verdict) == (False, bqsync.Verdict.NOT_CHECKED)
    assert "PLANTED" not in repr([proof, result, caplog.text])


def test_another_salt_copies_the_table_again_with_a_warning(near, sandbox, monkeypatch):
    arrange(near)
    near.sync()
    before = {row["email"] for row in sandbox.rows(f"{near.dst}.t")}
    monkeypatch.setenv("BQSYNC_MASK_SALT", "another long secret")
    assert "another salt" in near.verify().warnings[0]

    found = outcome(near.sync(), "t")

    assert (found.state, found.reason) == (State.REPLACED, "its rules changed")
    assert "time travel" in found.warnings[0]
    assert before.isdisjoint(row["email"] for row in sandbox.rows(f"{near.dst}.t"))


@pytest.mark.parametrize("rules", [[], [{"tables": "t", "where": "id > 0"}]])
def test_a_run_with_no_mask_does_not_overwrite_a_masked_table(near, sandbox, rules):
    arrange(near)
    near.sync()

    assert outcome(near.try_sync(rules=rules), "t").code == "unmasked"

    assert "PLANTED" not in repr(sandbox.rows(f"{near.dst}.t"))
    near.assert_synced(rules=rules, allow_unmasked=True)
    near.assert_converged(rules=rules)


@pytest.mark.parametrize(("lost", "gained"), [("name", {}), ("address.phone", {"id": "hash"})])
def test_a_run_that_lacks_one_mask_does_not_unmask_its_column(near, sandbox, lost, gained):
    arrange(near)
    near.sync()
    rules = [masking(without(MASKS, lost) | gained)]

    refused = outcome(near.try_sync(rules=rules), "t")

    assert refused.code == "unmasked"
    assert refused.reason.startswith(f"{lost} was masked")
    assert "PLANTED" not in repr(sandbox.rows(f"{near.dst}.t"))
    near.sync(rules=rules, allow_unmasked=True)


def test_a_mask_may_widen_to_its_record_or_go_with_its_column(near, sandbox):
    arrange(near)
    near.sync()
    near.sql("ALTER TABLE `{src}.t` DROP COLUMN name")
    mask = without(MASKS, "name", "address.phone") | {"address": "null"}

    near.sync(rules=[masking(mask)])

    assert [row["address"] for row in sandbox.rows(f"{near.dst}.t")] == [None] * 3


def test_a_masked_copy_does_not_overwrite_its_source(near, sandbox):
    arrange(near)
    near.sync()
    before = near.rows("{src}.t")

    result = near.try_sync(pairs=[f"{near.dst}={near.src}"], rules=[])

    assert [found.code for found in result.outcomes] == ["reversed"]
    assert near.rows("{src}.t") == before
