"""`bqsync scan`, its `--write`, and variables in the config file."""

import tomllib
from pathlib import Path

import pytest

CONFIG = """# Ours.
pairs = ["p.d=q.d"]
dst_location = "US"

[[rules]]  # decided
dataset = "d"
tables = "^t$"
mask = { id = "hash" }

[targets.other]
clone = true
"""
TAG = "projects/p/locations/us/taxonomies/1/policyTags/2"


@pytest.fixture
def source(sandbox, monkeypatch):
    monkeypatch.setenv("BQSYNC_MASK_SALT", "a secret of sixteen characters")
    sandbox.create_dataset("p.d")
    lines = [{"name": "x", "type": "STRING"}]
    fields = [
        {"name": "id", "type": "INT64"},
        {"name": "sku", "type": "STRING", "mode": "REQUIRED"},
        {"name": "email", "type": "STRING"},
        {"name": "n", "type": "INT64", "mode": "REQUIRED"},
        {"name": "doc", "type": "JSON", "mode": "REQUIRED"},
        {"name": "lines", "type": "RECORD", "mode": "REPEATED", "fields": lines},
    ]
    row = {"id": 1, "sku": "ann@corp.com", "email": "yes", "n": 4111111111111111}
    row |= {"doc": '{"to": "ann@corp.com"}', "lines": [{"x": "GB82 WEST 1234 5698 7654 32"}]}
    sandbox.create_table("p.d.t", fields, [row])


def kinds(ran):
    return {f"{c['table'][4:]}.{c['column']}": c["kind"] for c in ran.document["columns"]}


def test_values_and_lineage_decide_and_no_value_is_printed(source, sandbox, on_sandbox):
    sandbox.create_view("p.d.v", "SELECT SUBSTR(sku, 1, 2) AS part, LENGTH(sku) AS k FROM p.d.t")

    ran = on_sandbox("scan", "p.d", "--json")

    assert {name: kind for name, kind in kinds(ran).items() if kind} == {
        "t.sku": "email",
        "t.n": "card",
        "t.doc": "email",
        "t.lines.x": "iban",
        "v.part": "email",
    }
    assert ran.code == 0 and "ann@" not in ran.out + ran.err


def test_what_the_cap_leaves_unread_is_unknown_and_is_not_kept(source, on_sandbox):
    ran = on_sandbox("scan", "p.d", "--json", "--write", "--max-bytes-billed", "1")

    assert ran.code == 1 and None not in kinds(ran).values()
    assert "keep" not in Path("bqsync.toml").read_text()


def test_write_adds_only_what_is_new_and_the_next_sync_runs(source, sandbox, on_sandbox):
    file = Path("bqsync.toml")
    file.write_text(CONFIG)
    sandbox.create_table("p.d.e_20240101", "a:STRING", [{"a": "bo@corp.com"}])
    sandbox.create_table("p.d.e_20240102", "a:STRING,b:STRING", [{"b": "203.0.113.9"}])
    assert on_sandbox("scan", "--write").code == 0
    before = file.read_text()
    sandbox.query("ALTER TABLE p.d.t ADD COLUMN phone STRING, ADD COLUMN size INT64")
    sandbox.query("ALTER TABLE p.d.e_20240101 ADD COLUMN ssn STRING")

    assert on_sandbox("scan", "--write").code == 0

    old, new = (tomllib.loads(text)["rules"] for text in (before, file.read_text()))
    assert "# Ours." in before and "# decided" in file.read_text()
    assert new[0]["mask"] == old[0]["mask"] | {"phone": "phone"}
    assert new[0]["keep"] == ["email", "size"]
    synced = on_sandbox("sync")
    assert synced.code == 0, synced.out + synced.err
    assert "corp.com" not in str([sandbox.rows(table) for table in sandbox.tables("q.d")])


def test_a_variable_stays_text(spec_of, monkeypatch):
    Path("bqsync.toml").write_text("""
        pairs = ["p.d=q.pr_${N}"]
        rules = [{ tables = "^a${TEXT}$", where = "c = '${TEXT}' AND n = ${N} AND d = '$${N}'" }]
        targets.unused.pairs = ["${UNSET}"]
    """)
    monkeypatch.setenv("N", "7")
    monkeypatch.setenv("TEXT", "x'.")

    spec = spec_of("sync")

    assert [*spec.pairs] == ["p.d=q.pr_7"]
    where = r"c = 'x\x27.' AND n = 7 AND d = '${N}'"
    assert spec.rules == [{"tables": r"^ax'\.$", "where": where}]


@pytest.mark.parametrize(("value", "message"), [("", "is not set"), ("1,a.b=c.d", "holds ','")])
def test_a_bad_variable_is_an_error(bqsync, monkeypatch, value, message):
    Path("bqsync.toml").write_text('pairs = ["p.d=q.pr_${N}"]')
    monkeypatch.setenv("N", value)

    ran = bqsync("destroy", "--yes")

    assert ran.code == 2 and f"${{N}} {message}" in ran.err
